"""`jaxsde bench`, and the way in which the GPU benchmark treats a peer that fails."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.image import imread

from benchmarks.gpu.race import Race, table
from jaxsde.cli.main import main


@pytest.mark.long
def test_bench_reports_each_case_and_survives_one_that_cannot_fit(tmp_path):
    options = "--paths 1e13 300 --dimensions 1 2 --precisions float64 --steps 50 --out new/v1.0"
    command = [sys.executable, "-m", "jaxsde", "bench", *options.split()]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    }
    text = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    report = json.loads((tmp_path / "new/v1.0.json").read_text())
    assert (report["format"], report["version"]) == ("jaxsde bench", 1)
    assert f"jax {report['versions']['jax']}" in text
    assert [(row["dimension"], row["paths"]) for row in report["results"]] == [
        (d, n) for d in (1, 2) for n in (300, 10**13)
    ]
    for timed, refused in zip(report["results"][::2], report["results"][1::2], strict=True):
        assert timed["path_steps_per_second"] * timed["seconds"] == pytest.approx(300 * 50)
        assert f"{timed['path_steps_per_second']:.2e}" in text
        assert timed["compile_seconds"] > 0
        assert timed["peak_bytes"] > 300 * 8
        assert "GB are available" in refused["error"]
    assert imread(tmp_path / "new/v1.0.png").std() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required: command"),
        ("bench --paths 0", "--paths: invalid count value: '0'"),
        ("bench --paths 1.5", "invalid count"),
        ("bench --steps nan", "invalid count"),
        ("bench --precisions float16", "invalid choice"),
        ("bench --dimensions 1e9", "at most 1,000,000"),
        ("bench --out {file}/x", "jaxsde: .*test_cli.py"),
    ],
)
def test_bad_arguments_are_named_before_any_work(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main([each.format(file=__file__) for each in arguments.split()])
    assert stop.value.code
    assert re.search(message, f"{capsys.readouterr().err}{stop.value.code}")


def test_a_peer_that_fails_loses_only_its_own_figure():
    entrants = {
        "jaxsde": lambda: lambda seed: 1.0,
        "absent": lambda: __import__("no_such_peer"),
        "later": lambda: lambda seed: 1.0 if seed < 2 else 1 / 0,
        "wrong": lambda: lambda seed: 2.0,
        "sound": lambda: lambda seed: 1.01,
    }
    row = Race("work", entrants, lambda x: (x, 0.01), {"absent": 2, "sound": 2}).run(3)
    assert [name for name, seconds in row["seconds"].items() if seconds] == ["jaxsde", "sound"]
    assert list(row["speedup"]["jaxsde"]) == ["sound"]
    for reason in "absent: ModuleNotFoundError", "later: ZeroDivisionError", "wrong: it gives 2":
        assert reason in table([row])
