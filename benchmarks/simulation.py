"""Simulation beside numba, a plain scan and diffrax."""

import dataclasses
import statistics
from functools import partial
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.jax_runners import diffrax_runner, jaxsde_runner, scan_runner
from benchmarks.numba_runner import numba_runner
from benchmarks.timing import check_agreement, cost_of, markdown, take_turns, verdicts
from benchmarks.workloads import Workload

UNIT = "Million path-steps a second"
PEER_PACKAGES = "numba", "diffrax"
WORKLOADS = workloads.WORKLOADS
LIBRARIES = {
    "jaxsde": jaxsde_runner,
    "numba": numba_runner,
    "scan": scan_runner,
    "diffrax": diffrax_runner,
}


def shrunk(work: Workload) -> Workload:
    changes = {"n_paths": work.n_paths // 16} if work.n_paths > 1 else {"n_steps": 400_000}
    return dataclasses.replace(work, **changes)


def measure(work: Workload, repeats: int) -> dict[str, Any]:
    runners = {name: runner for name, make in LIBRARIES.items() if (runner := make(work))}
    seconds, estimates = take_turns(runners, repeats, partial(estimate, work))
    check_agreement(work.name, estimates)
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


def estimate(work: Workload, array: Any) -> tuple[float, float]:
    """A number on which the libraries must agree, and its standard error."""
    result = np.asarray(array)
    if work.output == "gradient":
        return float(result), work.n_paths**-0.5  # A path's derivative has a spread below 1.
    if work.n_paths == 1:
        samples = result[:-1:2000, 0] ** 2  # Far enough apart to be nearly independent.
    else:
        final = result[-1] if work.output == "paths" else result
        samples = final.reshape(work.n_paths, -1)[:, 0] ** 2
    return float(samples.mean()), float(samples.std() / len(samples) ** 0.5)


def table(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[str]:
        rates = row["path_steps_per_second"]
        return [
            row["workload"],
            f"{row['n_paths']:,} × {row['n_steps']:,}",
            *(f"{rates[name] / 1e6:,.1f}" if name in rates else "" for name in LIBRARIES),
            verdicts(row["speedup"], row["targets"]),
            f"{row['first_call_seconds']['jaxsde']:.1f} s",
        ]

    header = ["Work", "Paths × steps", *LIBRARIES, "Speed-up (target)", "First call"]
    return markdown(header, [cells(row) for row in rows])


def memory() -> dict[str, tuple[str, dict[str, Any]]]:
    title = "A million paths of 10,000 steps with streamed moments"
    return {"streamed_moments": (title, cost_of("benchmarks.memory"))}
