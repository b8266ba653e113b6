"""Maximum-likelihood fits beside pymle. As a program, it times one library's first call."""

import contextlib
import dataclasses
import io
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from pymle import models
from pymle.core.TransitionDensity import EulerDensity, ExactDensity
from pymle.fit.AnalyticalMLE import AnalyticalMLE
from pymle.fit.Minimizer import ScipyMinimizer

import jaxsde as js
from benchmarks.timing import cost_of, markdown, print_cost, take_turns, verdicts
from tests.records import cir

UNIT = "Milliseconds"
PEER_PACKAGES = "pymle-diffusion", "scipy", "optax"
DT = 0.01
BOUNDS = {"CIR": [(0.01, 10)] * 3, "CKLS": [(-10, 10), (-10, 10), (0.01, 10), (0.01, 3)]}


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    n_samples: int
    likelihood: str
    model: str = "CIR"


WORKLOADS = [
    Workload("CIR, Euler", 10**6, "euler"),
    Workload("CIR, Euler, short", 300, "euler"),
    Workload("CIR, Euler, long", 10**7, "euler"),
    Workload("CIR, default", 10**6, "closure"),
    Workload("CIR, default, short", 300, "closure"),
    Workload("CIR, default, long", 10**7, "closure"),
    Workload("CIR, exact", 10**5, "exact"),
    Workload("CKLS, Euler", 10**6, "euler", "CKLS"),
]


def shrunk(work: Workload) -> Workload:
    return dataclasses.replace(work, n_samples=min(work.n_samples, 5000))


def with_jaxsde(x: np.ndarray, work: Workload) -> float:
    """As each runner does, start from all ones and return the log-likelihood."""
    model = getattr(js.catalog, work.model)(*[1.0] * len(BOUNDS[work.model]))
    return js.fit(model, x, dt=DT, likelihood=work.likelihood).log_likelihood


def with_pymle(x: np.ndarray, work: Workload, **options: Any) -> float:
    """It has no moment closure, so its cheapest likelihood stands beside that."""
    density = ExactDensity if work.likelihood == "exact" else EulerDensity
    bounds = BOUNDS[work.model]
    estimator = AnalyticalMLE(x, bounds, DT, density(getattr(models, work.model)()), **options)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        return estimator.estimate_params(np.ones(len(bounds))).log_like


def with_pymle_lbfgs(x: np.ndarray, work: Workload) -> float:
    return with_pymle(x, work, minimizer=ScipyMinimizer("L-BFGS-B", 1e-10, {"maxiter": 250}))


RUNNERS: dict[str, Callable[[np.ndarray, Workload], float]] = {
    "jaxsde": with_jaxsde,
    "pymle": with_pymle,
    "pymle, L-BFGS-B": with_pymle_lbfgs,
}


def measure(work: Workload, repeats: int) -> dict[str, Any]:
    x = cir(work.n_samples, DT)
    runners = {name: lambda _, run=run: run(x, work) for name, run in RUNNERS.items()}
    seconds, optima = take_turns(runners, repeats, float)
    if work.likelihood != "closure" and optima["jaxsde"] < max(optima.values()) - 1e-4:
        raise SystemExit(f"{work.name}: a peer found a higher maximum: {optima}")
    warm = {name: statistics.median(each[1:]) for name, each in seconds.items()}
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, x)
        costs = [cost_of(__name__, work.name, file.name) for _ in range(min(repeats, 3))]
    first = statistics.median(cost["seconds"] for cost in costs)
    has_target = work.name == WORKLOADS[0].name
    return dataclasses.asdict(work) | {
        "seconds": warm,
        "first_call_seconds": first,
        "log_likelihood": optima,
        "speedup": {"pymle": warm["pymle"] / warm["jaxsde"], "at first": warm["pymle"] / first},
        "targets": {"pymle": 20, "at first": 3} if has_target else {"pymle": 2},
    }


def table(rows: list[dict[str, Any]]) -> str:
    def time_of(row: dict[str, Any], name: str) -> str:
        has_failed = not np.isfinite(row["log_likelihood"][name])
        return "fails" if has_failed else f"{row['seconds'][name] * 1e3:,.0f}"

    def cells(row: dict[str, Any]) -> list[str]:
        return [
            row["name"],
            f"{row['n_samples']:,}",
            *(time_of(row, name) for name in RUNNERS),
            verdicts(row["speedup"], row["targets"]),
            f"{row['first_call_seconds']:.2f} s",
        ]

    header = ["Work", "Samples", *RUNNERS, "Speed-up (target)", "First call"]
    return markdown(header, [cells(row) for row in rows])


def memory() -> dict[str, tuple[str, dict[str, Any]]]:
    title = "A hundred million samples in a mapped file"
    return {"mapped_file": (title, cost_of("benchmarks.streaming", "fit"))}


if __name__ == "__main__":
    name, path = sys.argv[1:]
    samples, started = np.load(path), time.perf_counter()
    with_jaxsde(samples, next(work for work in WORKLOADS if work.name == name))
    print_cost(started)
