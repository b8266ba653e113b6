"""First passages, sweeps, gradients and multilevel estimates, each beside its peers."""

import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxsde as js
from benchmarks import study_peers as peers
from benchmarks import workloads
from benchmarks.jax_runners import diffrax_runner, jaxsde_runner, scan_runner, scratch_bytes
from benchmarks.timing import check_agreement, markdown, take_turns, verdicts
from benchmarks.workloads import DOUBLE_WELL, DT

UNIT = "Milliseconds"
PEER_PACKAGES = "numba", "diffrax"

WELL = js.SDE(workloads.double_well, peers.SIGMA, params={"a": 1.0})


class Contest(NamedTuple):
    runners: dict[str, Callable[[int], Any]]
    estimate: Callable[[Any], tuple[float, float]]  # On which all must agree, and its error.
    note: str = ""
    first_call: float | None = None  # If jaxsde had to run before the timing.


@dataclasses.dataclass(frozen=True)
class Study:
    name: str
    contest: Callable[["Study"], Contest]
    n_paths: int
    n_steps: int
    target: float = 2.0  # Over the fastest peer.
    stop: bool = False
    n_values: int = 1
    tolerance: float = 0.0

    @property
    def size(self) -> str:
        if self.tolerance:
            return f"tolerance {self.tolerance:g}"
        counts = self.n_values, self.n_paths, self.n_steps
        return " × ".join(f"{count:,}" for count in counts if count > 1)


def _mean(samples: np.ndarray) -> tuple[float, float]:
    return float(samples.mean()), float(samples.std() / samples.size**0.5)


def passage(work: Study) -> Contest:
    t_end, record = work.n_steps * peers.PASSAGE_DT, js.FirstPassage(above=0.0, stop=work.stop)

    def ours(seed: int) -> np.ndarray:
        options: Any = {"n_paths": work.n_paths, "key": seed, "record": record, "progress": False}
        return js.simulate(WELL, -1.0, t_end, peers.PASSAGE_DT, **options).result.time

    arguments = np.full(work.n_paths, -1.0), work.n_steps, work.stop
    runners = {
        "jaxsde": ours,
        "numba by path": peers.on_threads(peers.passage_by_path, *arguments),
        "numba by step": peers.on_threads(peers.passage_by_step, *arguments),
    }
    return Contest(runners, lambda t: _mean(np.where(t < 0, t_end, np.minimum(t, t_end))))


def sweep(work: Study) -> Contest:
    values = np.linspace(0.0, 2.0, work.n_values)

    def ours(seed: int) -> np.ndarray:
        options: Any = {"n_paths": work.n_paths, "key": seed, "sweep": {"a": values}}
        run = js.simulate(WELL, 0.5, work.n_steps * DT, DT, record=js.Final(), **options)
        return np.asarray(run.final).T

    arguments = np.full((work.n_paths, work.n_values), 0.5), work.n_steps, values
    runners = {
        "jaxsde": ours,
        "numba by value": peers.on_threads(peers.sweep_by_value, *arguments),
        "numba in lanes": peers.on_threads(peers.sweep_in_lanes, *arguments),
    }
    return Contest(runners, lambda x: _mean(x[:, -1] ** 2))


def gradient(work: Study) -> Contest:
    job = workloads.Workload("", DOUBLE_WELL, work.n_paths, work.n_steps, "gradient", {}, jit=True)
    started = time.perf_counter()
    runners: Any = {
        "jaxsde": jaxsde_runner(job),
        "scan": scan_runner(job),
        "diffrax": diffrax_runner(job),
    }
    runners["jaxsde"](0)
    first_call = time.perf_counter() - started
    ours, theirs = (scratch_bytes(make(job)) / 1e6 for make in (jaxsde_runner, scan_runner))
    note = (
        f"{ours:.1f} MB against scan's {theirs:,.0f} (a tenth{', missed' * (10 * ours > theirs)})"
    )

    def final(a: jax.Array) -> jax.Array:
        options: Any = {"n_paths": work.n_paths, "key": 0, "record": js.Final()}
        model = WELL.with_params(a=a)
        return js.simulate(model, DOUBLE_WELL.x0, work.n_steps * DT, DT, **options).final

    _, stderr = _mean(np.asarray(jax.jacfwd(final)(1.0)))
    return Contest(runners, lambda value: (float(value), stderr), note, first_call)


def multilevel(work: Study) -> Contest:
    """A call on geometric Brownian motion. Plain Monte Carlo is told its step and its paths."""
    model = js.catalog.GBM(mu=0.05, sigma=0.2)

    def payoff(x: jax.Array) -> jax.Array:
        return np.exp(-0.05) * jnp.maximum(x - 1, 0)

    def ours(seed: int) -> js.Multilevel:
        return js.multilevel(model, 1.0, 1.0, payoff, work.tolerance, key=seed, scheme="milstein")

    started = time.perf_counter()
    found = ours(0)
    first_call = time.perf_counter() - started
    dt, record = found.dt[-1], js.Expectation(payoff)
    n_paths = 2**15 * round(found.plain_cost * dt / 2**15 + 0.5)

    def plain(seed: int) -> Any:
        options: Any = {"n_paths": n_paths, "key": seed, "scheme": "milstein", "progress": False}
        return js.simulate(model, 1.0, 1.0, dt, record=record, **options).result

    def estimate(result: Any) -> tuple[float, float]:
        return float(getattr(result, "estimate", result.mean)), float(result.stderr)

    note = f"{found.plain_cost / found.cost:.0f}× fewer path-steps"
    return Contest({"jaxsde": ours, "plain Monte Carlo": plain}, estimate, note, first_call)


WORKLOADS = (
    Study("passage, stopping", passage, 2**18, 50_000, stop=True),
    Study("passage, stopping, few", passage, 10_000, 50_000, stop=True),
    Study("passage, going on", passage, 2**16, 2000),
    Study("sweep", sweep, 2**14, 1000, n_values=64),
    Study("sweep, few values", sweep, 100_000, 1000, n_values=10),
    Study("gradient", gradient, 2**14, 1024),
    Study("gradient, long", gradient, 3000, 10_000),
    Study("multilevel", multilevel, 0, 0, target=10, tolerance=2e-5),
)


def shrunk(work: Study) -> Study:
    return dataclasses.replace(work, n_paths=work.n_paths // 16, tolerance=work.tolerance * 20)


def measure(work: Study, repeats: int) -> dict[str, Any]:
    contest = work.contest(work)
    seconds, estimates = take_turns(contest.runners, repeats, contest.estimate)
    seconds["jaxsde"][0] = contest.first_call or seconds["jaxsde"][0]
    check_agreement(work.name, estimates)
    warm = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    fastest = min(each for name, each in warm.items() if name != "jaxsde")
    return {
        "workload": work.name,
        "size": work.size,
        "seconds": warm,
        "first_call_seconds": {name: times[0] for name, times in seconds.items()},
        "speedup": {"fastest": fastest / warm["jaxsde"]},
        "targets": {"fastest": work.target},
        "note": contest.note,
    }


def table(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[str]:
        times = {name: f"{1e3 * seconds:,.0f}" for name, seconds in row["seconds"].items()}
        return [
            row["workload"],
            row["size"],
            times.pop("jaxsde"),
            "; ".join(f"{name} {each}" for name, each in times.items()),
            "; ".join(filter(None, [verdicts(row["speedup"], row["targets"]), row["note"]])),
            f"{row['first_call_seconds']['jaxsde']:.1f} s",
        ]

    header = ["Work", "Size", "jaxsde", "Peers", "Speed-up (target)", "First call"]
    return markdown(header, [cells(row) for row in rows])


def memory() -> dict[str, tuple[str, dict[str, Any]]]:
    return {}
