"""Behavior that needs a process of its own: terminals, signals, memory and imports."""

import os
import re
import select
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import jaxsde as js
from benchmarks.timing import cost_of

ROOT = Path(__file__).parent.parent


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=os.environ | environment, cwd=cwd, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("n_paths", [1, 10**6])
def test_a_long_run_shows_progress_and_stops_at_ctrl_c(n_paths):
    import pty
    import termios

    code = f"""
        import signal, threading, jaxsde as js
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            js.simulate(js.catalog.OU(), 0, 1e9, 0.01, n_paths={n_paths}, key=0, record=js.Final())
        except KeyboardInterrupt:
            print("workers:", sum("jaxsde" in thread.name for thread in threading.enumerate()))
    """
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as process:
        try:
            shown = b""
            while b"path-steps/s" not in shown:
                assert select.select([screen], [], [], 120)[0], shown
                shown += os.read(screen, 1000)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == b"workers: 0\n"
        finally:
            process.kill()
            os.close(screen)
            os.close(terminal)


def test_progress_is_silent_off_a_terminal_unless_asked_for(capsys):
    js.simulate(js.catalog.OU(), 0, 1, 0.1, key=0)
    assert capsys.readouterr().err == ""
    js.simulate(js.catalog.OU(), 0, 1, 0.1, key=0, progress=True)
    assert "100%" in capsys.readouterr().err


def test_importing_changes_no_setting_and_loads_nothing_heavy():
    code = """
        import sys, jax
        before = dict(jax.config.values)
        import jaxsde
        assert dict(jax.config.values) == before
        print([name for name in ("matplotlib", "scipy.stats", "tqdm") if name in sys.modules])
    """
    assert python("-c", textwrap.dedent(code)) == "[]\n"


@pytest.mark.long
def test_the_example_runs(tmp_path):
    plot = tmp_path / "well.png"
    output = python("examples/double_well.py", "--paths", "4000", "--plot", plot)
    assert "0.85214" in output
    assert "path-steps" in output
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_long_paths_stream_in_under_a_gigabyte():
    assert cost_of("benchmarks.memory")["peak_bytes"] < 1e9


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("3_1", r"variance 0\.[45]"),
        ("3_2", r"20 of 20 paths failed, the first at t = 0\.03"),
        ("6_1", r"At x = -0\.5: drift 0\.[45]"),
        ("6_2", r"drift = \([23]\.\d+ ± [\d.]+\) x\n"),
        ("6_3", r"drift = \([01]\.\d+ ± [\d.]+\) x - \([12]\.\d+ ± [\d.]+\) x\^3\n"),
    ],
)
def test_the_exercises_run(name, expected, tmp_path):
    script = ROOT / "examples" / "exercises" / f"exercise_{name}.py"
    assert re.search(expected, python("-W", "error:::__main__", script, cwd=tmp_path))
    assert (tmp_path / f"exercise_{name}.png").exists()


@pytest.mark.long
def test_ensemble_density_and_closed_form_agree(tmp_path):
    output = python("examples/three_ways.py", "--plot", tmp_path / "law.png")
    rows = re.findall(r"E\[X\^\d\](.*)", output)
    assert len(rows) == 2
    for ensemble, stderr, density, exact in (map(float, row.split()) for row in rows):
        assert abs(ensemble - exact) < 4.5 * stderr
        assert abs(density - exact) < 1e-4
    assert float(re.search(r"closed form: (\S+)", output)[1]) < 2e-4
    assert (tmp_path / "law.png").exists()


@pytest.mark.long
def test_the_heston_example_matches_its_prices():
    output = python("examples/calibrate_heston.py")
    # The standard error of a simulated price is about 0.03.
    assert float(re.search(r"(\S+) at the end", output)[1]) < 0.1
    assert float(re.search(r"rho +\S+ +(\S+)", output)[1]) == pytest.approx(-0.7, abs=0.05)


@pytest.mark.long
def test_the_neural_example_recovers_the_drift(tmp_path):
    output = python("examples/neural_drift.py", "--plot", tmp_path / "drift.png")
    assert "Converged: True" in output
    # With p effective parameters the error is about sqrt(p g² / T), or 0.07 for ten.
    assert float(re.search(r"RMS error of the drift: (\S+)", output)[1]) < 0.15
    assert (tmp_path / "drift.png").exists()


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_fit_to_a_hundred_million_samples_takes_under_a_gigabyte():
    cost = cost_of("benchmarks.streaming", "fit")
    assert cost["increments"] == 10**8 - 1
    assert cost["peak_bytes"] < 1e9
