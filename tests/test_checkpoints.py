"""A run that is stopped at any moment resumes to the same result, and no other run does."""

import dataclasses
import itertools
import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsde as js
from jaxsde.ensemble import checkpoint, pace, plan, tiles, worker
from jaxsde.storage import archive

long = pytest.mark.long
WELL = js.SDE(lambda x, a: a * x - x**3, 0.5, {"a": 1.0})
STUDY = {
    "model": WELL,
    "x0": 0.0,
    "t_end": 1.0,
    "dt": 0.01,
    "n_paths": 192,
    "key": 0,
    "record": {"x": js.Paths(10), "m": js.Moments(20)},
}


class KilledError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Counter(js.Recorder):
    """Its state has a dtype that NumPy's files lack."""

    every: int = 10

    def init(self, x):
        return jnp.zeros(len(x), jnp.bfloat16)

    def update(self, state, t, x):
        return state + 1, state


def assert_identical(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def stop_and_go(monkeypatch):
    """Runs a study in many small tiles and segments, and kills it at every few of its writes."""
    calls, write = itertools.count(), archive.write_archive
    monkeypatch.setattr(tiles, "_CPU_TILE_ELEMENTS", 64)
    monkeypatch.setattr(tiles, "_LARGE_CPU_TILE_ELEMENTS", 64)
    monkeypatch.setattr(tiles, "_LEAST_THREADED_WORK", 0)
    monkeypatch.setattr(plan, "_BUFFERED_BLOCKS", (8, 8))
    monkeypatch.setattr(pace.Pace, "budget", lambda *_: 24)
    take_segment, n_segments = worker.Job._take_segment, itertools.count()

    def segment_then_pause(job):
        take_segment(job)
        if next(n_segments) % 2:
            job._pace.pause_after(0)

    def write_or_die(*arguments):
        if next(calls) % 4 == 3:
            raise KilledError
        write(*arguments)

    def run(folder, **study):
        with monkeypatch.context() as patch:
            patch.setattr(worker.Job, "_take_segment", segment_then_pause)
            patch.setattr(checkpoint, "write_archive", write_or_die)
            for n_kills in range(1000):
                try:
                    return js.simulate(checkpoint=folder, **study), n_kills
                except KilledError:
                    patch.setattr(tiles, "core_count", lambda n=n_kills: 1 + n % 3)
        raise AssertionError("The run makes no progress.")

    return run


@pytest.mark.parametrize(
    "changes",
    [
        {},
        *(
            pytest.param(each, marks=long)
            for each in [
                {"n_paths": None, "t_end": 100.0},
                {"devices": jax.devices("cpu")[:3], "n_paths": 400, "antithetic": True},
                {"sweep": {"a": np.linspace(0, 1, 65)}, "n_paths": 64},
                {"record": js.KramersMoyal(4, (-1, 1), lags=2), "keep_final": False, "t_end": 20.0},
                {"record": js.FirstPassage(above=0.5, stop=True), "t_end": 30.0},
                {"record": js.FirstPassage(above=0.5, stop=True), "sweep": {"a": [0.0, 1.0]}},
            ]
        ),
    ],
)
def test_a_run_resumes_to_the_same_bits(changes, stop_and_go, tmp_path):
    found, n_kills = stop_and_go(tmp_path, **STUDY | changes)
    assert n_kills > 0
    assert_identical(found, js.simulate(checkpoint=tmp_path, **STUDY | changes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "core_count", js.numerics.machine.core_count)
        assert_identical(found, js.simulate(**STUDY | changes))


@long
def test_a_recorders_own_state_is_saved(stop_and_go, tmp_path):
    run, _ = stop_and_go(tmp_path, **STUDY | {"record": Counter(), "n_paths": 8, "t_end": 3.0})
    np.testing.assert_array_equal(np.asarray(run.result.rows[:, 0], float), np.arange(31))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "not" / "there yet"
    return folder, js.simulate(checkpoint=str(folder), **STUDY)


def test_a_finished_run_is_only_read_on_any_devices(finished, monkeypatch):
    (folder, run), before = finished, contents(finished[0])
    monkeypatch.setattr(worker.Job, "advance", None)
    same = STUDY | {
        "model": js.SDE(lambda y, a: a * y - y**3, 0.5, {"a": 1}),
        "key": jax.random.key(0),
    }
    for devices in None, jax.devices("cpu"):
        assert_identical(js.simulate(checkpoint=folder, devices=devices, **same), run)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": js.SDE(lambda x, a: a * x - x**5, 0.5, {"a": 1.0})}, "model"),
        ({"model": js.SDE(WELL.drift, 0.6, {"a": 1.0})}, "model"),
        ({"model": js.with_colored_noise(WELL, 0.1)}, "parameters"),
        ({"model": WELL.with_params(a=1.1)}, "parameters"),
        ({"sweep": {"a": [1.0]}}, "parameters"),
        ({"x0": 0.1}, "start"),
        ({"x0": jax.random.normal}, "start"),
        ({"key": 1}, "key"),
        ({"n_paths": 193}, "paths"),
        ({"first_path": 2}, "paths"),
        ({"antithetic": True}, "paths"),
        ({"t_end": 2.0}, "times"),
        ({"dt": 0.02}, "times"),
        ({"scheme": "heun"}, "scheme"),
        ({"boundary": js.Reflecting(high=1.0)}, "boundaries"),
        ({"boundary": js.Absorbing(high=1.0)}, "targets"),
        ({"record": {"x": js.Paths(10), "m": js.Moments(10)}}, "recorders"),
        ({"record": {"x": js.Paths(10), "m": js.Expectation(jnp.sin, 20)}}, "recorders"),
    ],
)
def test_another_study_is_refused_and_changes_nothing(changes, cause, finished):
    folder, before = finished[0], contents(finished[0])
    with pytest.raises(ValueError, match=f"differs in its .*{cause}.*left as it is"):
        js.simulate(checkpoint=folder, **STUDY | changes)
    assert contents(folder) == before


@long
def test_numbers_that_a_function_reads_count(tmp_path):
    def study(table, level):
        shifted = jax.jit(lambda x: jnp.interp(x, np.arange(3.0), table))
        record = js.Expectation(lambda x: x > level)
        model = js.SDE(shifted, 1.0)
        return js.simulate(model, 0, 1, 0.5, n_paths=2, key=0, record=record, checkpoint=tmp_path)

    assert_identical(study(np.ones(3), 0.5), study(np.ones(3), 0.5))
    with pytest.raises(ValueError, match="its model"):
        study(np.array([1.0, 1.0, 2.0]), 0.5)
    with pytest.raises(ValueError, match="its recorders"):
        study(np.ones(3), 0.6)


@pytest.mark.parametrize("name", ["state", "paths"])
@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "pickle", "newer"])
def test_a_damaged_file_is_named_and_left(name, damage, finished, tmp_path):
    for each, data in contents(finished[0]).items():
        (tmp_path / each).write_bytes(data)
    (file,) = tmp_path.glob(f"*{name}*")
    data, middle = file.read_bytes(), file.stat().st_size // 2
    if damage == "pickle":
        np.savez(file, header=np.array([print], object))
    elif damage == "newer":
        archive.write_archive(file, checkpoint.FORMAT._replace(version=2), {})
    else:
        flipped = data[:middle] + bytes(255 - x for x in data[middle:][:200]) + data[middle + 200 :]
        file.write_bytes({"empty": b"", "cut": data[:middle], "flipped": flipped}[damage])
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"{file.name} is .*(damaged|format 2)"):
        js.simulate(checkpoint=tmp_path, **STUDY)
    assert contents(tmp_path) == before


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    file = tmp_path / "state.npz"
    archive.write_archive(file, checkpoint.FORMAT, [np.arange(3)])
    with pytest.raises(ValueError, match="Object arrays"):
        archive.write_archive(file, checkpoint.FORMAT, [np.arange(4), print])
    assert list(tmp_path.iterdir()) == [file]
    assert archive.read_archive(file, checkpoint.FORMAT)[0].tolist() == [0, 1, 2]


def test_a_checkpoint_needs_a_folder_and_concrete_values(finished):
    for bad, message in (True, "path of a folder"), ("", "path of a folder"), (__file__, "a file"):
        with pytest.raises(ValueError, match=message):
            js.simulate(checkpoint=bad, **STUDY)
    with pytest.raises(ValueError, match="cannot be saved"):
        jax.jit(lambda: js.simulate(checkpoint=finished[0], **STUDY))()


def test_format_1_still_resumes(tmp_path, monkeypatch):
    """These files hold one tile that is done, and one that is under way."""
    for name, data in contents(Path(__file__).with_name("checkpoint_1")).items():
        (tmp_path / name).write_bytes(data)
    steps, take_segment = [], worker.Job._take_segment
    monkeypatch.setattr(
        worker.Job, "_take_segment", lambda job: steps.append(job._step) or take_segment(job)
    )
    record = {"x": js.Paths(200), "m": js.Moments(400)}
    study = STUDY | {"devices": jax.devices("cpu")[:1], "dt": 0.0005, "record": record}
    found = js.simulate(checkpoint=tmp_path, **study)
    assert steps[0] > 0
    expected = js.simulate(**study)
    np.testing.assert_allclose(found.x, expected.x, atol=1e-5)
    np.testing.assert_allclose(found["m"].variance, expected["m"].variance, rtol=1e-5)


SCRIPT = """
import hashlib, sys, jax, numpy as np, jaxsde as js
js.ensemble.checkpoint._INTERVALS, js.ensemble.checkpoint._RUN_PER_LOSS = (0.05, 0.05), 1
record = {"x": js.Paths(2000), "m": js.Moments(500)}
run = js.simulate(js.catalog.DoubleWell(), -1.0, 200.0, 0.01, n_paths=400_000, key=0,
                  record=record, checkpoint=sys.argv[1] or None)
print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(run))).hexdigest())
"""


@long
def test_a_killed_process_resumes(tmp_path):
    def progress():
        file = tmp_path / "jaxsde-0-state.npz"
        if not file.exists():
            return 0, 0
        state = json.loads(np.load(file)["header"].tobytes())["content"]
        return state["n_done"], sum(job["step"] for job in state["jobs"] if job)

    command, reached = [sys.executable, "-c", SCRIPT], [(0, 0)]
    for delay in 0.0, 0.33, 0.71:
        with subprocess.Popen([*command, tmp_path]) as process:
            while progress() <= reached[-1]:
                assert process.poll() is None
                time.sleep(0.01)
            time.sleep(delay)
            process.kill()
        reached.append(progress())
        assert process.returncode
    assert subprocess.check_output([*command, tmp_path]) == subprocess.check_output([*command, ""])
    assert not list(tmp_path.glob("*.draft"))
