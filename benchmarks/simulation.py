"""Times jaxsde beside numba, a plain scan and diffrax, and writes a table and JSON."""

import argparse
import dataclasses
import json
import platform
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.jax_runners import diffrax_runner, jaxsde_runner, scan_runner
from benchmarks.numba_runner import numba_runner
from benchmarks.workloads import WORKLOADS, Workload
from jaxsde.numerics.machine import core_count

LIBRARIES = {
    "jaxsde": jaxsde_runner,
    "numba": numba_runner,
    "scan": scan_runner,
    "diffrax": diffrax_runner,
}
SECONDS_FOR_EACH = 10  # A slow peer stops after this long, once it has three warm runs.


def measure(work: Workload, repeats: int) -> dict[str, Any]:
    runners = {name: runner for name, make in LIBRARIES.items() if (runner := make(work))}
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    estimates = {}
    # The libraries take turns, so a change in the machine's load falls on all of them.
    for seed in range(repeats + 1):
        for name, runner in runners.items():
            if seed > 3 and sum(seconds[name][1:]) > SECONDS_FOR_EACH:
                continue
            started = time.perf_counter()
            result = runner(seed)
            seconds[name].append(time.perf_counter() - started)
            estimates[name] = estimate(work, result)
            del result
    check_agreement(work, estimates)
    rates = {
        name: work.n_paths * work.n_steps / statistics.median(times[1:])
        for name, times in seconds.items()
    }
    peers = {name: rate for name, rate in rates.items() if name != "jaxsde"}
    peers["fastest"] = max(peers.values())
    return {
        "workload": work.name,
        "n_paths": work.n_paths,
        "n_steps": work.n_steps,
        "path_steps_per_second": rates,
        "first_call_seconds": {name: times[0] for name, times in seconds.items()},
        "speedup": {name: rates["jaxsde"] / rate for name, rate in peers.items()},
        "targets": work.targets,
    }


def estimate(work: Workload, result: np.ndarray) -> tuple[float, float]:
    """A number on which the libraries must agree, and its standard error."""
    if work.output == "gradient":
        return float(result), work.n_paths**-0.5  # A path's derivative has a spread below 1.
    if work.n_paths == 1:
        samples = result[:-1:2000, 0] ** 2  # Far enough apart to be nearly independent.
    else:
        final = result[-1] if work.output == "paths" else result
        samples = final.reshape(work.n_paths, -1)[:, 0] ** 2
    return float(samples.mean()), float(samples.std() / len(samples) ** 0.5)


def check_agreement(work: Workload, estimates: dict[str, tuple[float, float]]) -> None:
    ours, our_error = estimates["jaxsde"]
    for name, (theirs, their_error) in estimates.items():
        if not abs(ours - theirs) <= 6 * np.hypot(our_error, their_error):
            raise SystemExit(f"{work.name}: jaxsde gives {ours:g} but {name} gives {theirs:g}")


def table(rows: list[dict[str, Any]]) -> str:
    header = ["Work", "Paths × steps", *LIBRARIES, "Speed-up (target)", "First call"]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        rates = row["path_steps_per_second"]
        verdicts = [
            f"{row['speedup'][peer]:.1f}× {peer} ({target:g}×"
            + (")" if row["speedup"][peer] >= target else ", missed)")
            for peer, target in row["targets"].items()
        ]
        lines.append(
            [
                row["workload"],
                f"{row['n_paths']:,} × {row['n_steps']:,}",
                *(f"{rates[name] / 1e6:,.1f}" if name in rates else "" for name in LIBRARIES),
                "; ".join(verdicts),
                f"{row['first_call_seconds']['jaxsde']:.1f} s",
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"), help="a folder")
    parser.add_argument("--repeats", type=int, default=15, help="warm runs of each library")
    parser.add_argument("--only", nargs="+", choices=[work.name for work in WORKLOADS])
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    args = parser.parse_args()

    report: dict[str, Any] = {
        "format_version": 1,
        "machine": f"{platform.platform()}, {core_count()} cores, {jax.devices()[0].device_kind}",
        "versions": {name: version(name) for name in ("jaxsde", "jax", "numba", "diffrax")},
        "rows": [],
    }
    notes = f"Million path-steps a second, the median of warm runs.\n{report['machine']}"
    if not args.only and not args.quick:
        # First, because a child's peak starts from its parent's size.
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.memory"])
        memory = report["streamed_moments"] = json.loads(output)
        notes += (
            f"\nA million paths of 10,000 steps with streamed moments: {memory['seconds']:.1f} s, "
            f"peak memory {memory['peak_bytes'] / 1e9:.2f} GB (target 1 GB)."
        )
    for work in WORKLOADS:
        if args.quick:
            shrunk = {"n_paths": work.n_paths // 16} if work.n_paths > 1 else {"n_steps": 400_000}
            work = dataclasses.replace(work, **shrunk)
        if not args.only or work.name in args.only:
            print(f"Timing {work.name}", file=sys.stderr)
            report["rows"].append(measure(work, 1 if args.quick else args.repeats))

    text = f"{table(report['rows'])}\n\n{notes}\n"
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "simulation.md").write_text(text, encoding="utf-8")
    (args.out / "simulation.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
