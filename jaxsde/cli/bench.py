"""`jaxsde bench`: the speed of simulation on this machine."""

import argparse
import itertools
import json
import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from jaxsde.cli import bench_report
from jaxsde.cli.hardware import describe
from jaxsde.cli.throughput import Case, measure
from jaxsde.storage.atomic import replacing

FORMAT: dict[str, Any] = {"format": "jaxsde bench", "version": 1}

_PATHS = [2**12, 2**16, 2**20, 2**24]
_LONGEST_DEFAULT_RUN = 4.0  # Seconds.
_MOST_DIMENSIONS = 10**6
_DESCRIPTION = """Times Euler's scheme on a ring of coupled double wells,
on all local GPUs or else on the CPU.
Prints a table, and writes the same as JSON and as a plot."""
_EXAMPLES = """examples:
  jaxsde bench
  jaxsde bench --paths 1e5 1e7 --dimensions 3 --precisions float32 --out results/my-gpu
  JAX_PLATFORMS=cpu jaxsde bench"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="time simulation on this machine",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    counts: Any = {"type": count, "nargs": "+", "metavar": "N"}
    parser.add_argument(
        "--paths", **counts, help="default: 4,096 to 16 million, while a run takes a few seconds"
    )
    parser.add_argument("--dimensions", **counts, default=[1, 3, 10], help="default: 1 3 10")
    precisions = ["float32", "float64"]
    parser.add_argument(
        "--precisions", nargs="+", choices=precisions, default=precisions, help="default: both"
    )
    parser.add_argument("--steps", type=count, default=1000, metavar="N", help="default: 1000")
    parser.add_argument(
        "--out", metavar="NAME", help="writes NAME.json and NAME.png; default: jaxsde-bench-<time>"
    )
    parser.set_defaults(run=run)


def count(text: str) -> int:
    """Such as 1000, 1_000 or 1e3. argparse names this function in its message."""
    number = float(text)
    if not (number >= 1 and number.is_integer()):
        raise ValueError
    return int(number)


def run(options: argparse.Namespace) -> None:
    if max(options.dimensions) > _MOST_DIMENSIONS:
        raise ValueError(f"--dimensions is at most {_MOST_DIMENSIONS:,}.")
    data, plot = _files(options.out)
    with _fresh_process() as process:
        report: dict[str, Any] = FORMAT | process.submit(describe).result() | {"results": []}
    print(bench_report.heading(report, options.steps), flush=True)
    for precision, dimension in itertools.product(options.precisions, options.dimensions):
        cases = [
            Case(n, dimension, precision, options.steps) for n in sorted(options.paths or _PATHS)
        ]
        for row in _series(cases, may_end_early=not options.paths):
            report["results"].append(row)
            print(bench_report.line(row), flush=True)
            with replacing(data) as file:  # Each time, so that Ctrl-C loses nothing.
                file.write(json.dumps(report, indent=2).encode())
    if all("error" in row for row in report["results"]):
        sys.exit("jaxsde: No case could be run.")
    with replacing(plot) as file:
        bench_report.figure(report).savefig(file, format="png", dpi=150)
    print(f"\nWrote {data} and {plot}.")


def _files(given: str | None) -> list[Path]:
    dated = time.strftime("jaxsde-bench-%Y%m%d-%H%M%S")
    stem = Path(given or dated).expanduser()
    if stem.is_dir() or (given or "").endswith("/"):
        stem /= dated
    stem.parent.mkdir(parents=True, exist_ok=True)
    name = stem.name.removesuffix(".json").removesuffix(".png")
    return [stem.with_name(name + suffix) for suffix in (".json", ".png")]


def _series(cases: list[Case], *, may_end_early: bool) -> Iterator[dict[str, Any]]:
    """Growing ensembles, up to the first that fails."""
    with _fresh_process() as process:
        rate = float("inf")
        for case in cases:
            if may_end_early and case.paths * case.steps / rate > _LONGEST_DEFAULT_RUN:
                return
            try:
                figures = process.submit(measure, case).result()
            except (MemoryError, RuntimeError, ValueError) as error:
                yield case._asdict() | {"error": str(error).partition("\n")[0]}
                return
            yield case._asdict() | figures
            rate = figures["path_steps_per_second"]


def _fresh_process() -> Executor:
    """A peak of memory cannot be reset. This process, for its part, must leave the GPU free."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
