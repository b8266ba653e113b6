"""Results on the default device, against those of the CPU and against exact values."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.stats import multivariate_normal

import jaxsde as js
from benchmarks import estimation
from benchmarks.estimation import DT
from benchmarks.gpu.analysis import on_host
from benchmarks.timing import markdown

ALLOWED_ERRORS = 4.5


class Check(NamedTuple):
    name: str
    difference: float
    tolerance: float

    @property
    def passes(self) -> bool:
        return bool(self.difference <= self.tolerance)


def checks(quick: bool) -> Iterator[Check]:
    n = 2**15 if quick else 2**23
    x = estimation.samples(estimation.Workload("", n))
    yield from _simulation(n // 8)
    yield from _binning(x)
    yield from _fitting(x[: n // 2])
    yield from _density(64 if quick else 256)


def table(rows: list[Check]) -> str:
    cells = [
        [row.name, f"{row.difference:.2g}", f"{row.tolerance:.2g}", "ok" if row.passes else "FAILS"]
        for row in rows
    ]
    return markdown(["Check", "Difference", "Tolerance", ""], cells) + "\n"


def _beside_cpu(name: str, function: Callable[[], Any], tolerance: float) -> tuple[Any, Check]:
    with jax.default_device(jax.devices()[0]):  # Otherwise small work would go to the host.
        found = np.asarray(function())
    difference = np.abs(found - np.asarray(on_host(function))).max()
    return found, Check(f"{name}, against the CPU", float(difference), tolerance)


def _simulation(n: int) -> Iterator[Check]:
    def paths(model: js.SDE, x0: Any, every: int) -> Callable[[], Any]:
        return lambda: js.simulate(model, x0, 1, DT, n_paths=1000, key=0, record=js.Paths(every)).x

    # Matrix products that were rounded to TF32 would be off by ten times the tolerance.
    dense = js.catalog.VectorOU(np.eye(32) + np.tri(32) / 7, np.tri(32) / 3)
    for name, run in {
        "Double-well paths": paths(js.catalog.DoubleWell(), 0.5, 25),
        "Every step of a Kramers oscillator": paths(js.catalog.KramersOscillator(), [0.5, 0], 1),
        "Paths of 32 coupled components": paths(dense, np.ones(32), 25),
    }.items():
        yield _beside_cpu(name, run, 1e-4)[1]

    run = js.simulate(js.catalog.OU(), 1.0, 1, DT, n_paths=n, key=0, record=js.Moments(None))
    mean, variance = (
        (1 - DT) ** (1 / DT),
        (1 - (1 - DT) ** (2 / DT)) / (2 - DT),
    )  # Of Euler's steps.
    for name, found, exact, error in [
        ("mean", run.result.mean, mean, (variance / n) ** 0.5),
        ("variance", run.result.variance, variance, variance * (2 / n) ** 0.5),
    ]:
        difference = abs(float(found) - exact)
        yield Check(f"OU {name}, against its closed form", difference, ALLOWED_ERRORS * error)


def _binning(x: np.ndarray) -> Iterator[Check]:
    edges = np.linspace(-1.5, 1.5, 21)

    def estimates() -> np.ndarray:
        km = js.kramers_moyal(x, DT, bins=edges, lags=1)
        return np.stack([km.count, km.drift, km.drift_stderr, km.d2])

    (count, drift, stderr, _), check = _beside_cpu("Binned drift and d2", estimates, 1e-9)
    yield check
    literal = np.histogram(x[:-1], edges)[0]
    yield Check("Counts, against np.histogram", float(abs(count - literal).max()), 0)
    exact = np.histogram(x[:-1], edges, weights=x[:-1])[0] / literal * np.expm1(-DT) / DT
    worst = float(np.max(abs(drift - exact) / stderr))
    yield Check("Binned drift, in standard errors from the exact one", worst, ALLOWED_ERRORS)


def _fitting(x: np.ndarray) -> Iterator[Check]:
    def rate() -> Any:
        return js.fit(js.catalog.OU(2.0, 2.0, 2.0), x, DT).params["kappa"]

    tolerance = 0.01 * (2 / (len(x) * DT)) ** 0.5  # A hundredth of a standard error.
    found, check = _beside_cpu("A fitted OU rate", rate, tolerance)
    yield check
    exact = -np.log(np.polyfit(x[:-1], x[1:], 1)[0]) / DT
    yield Check("The same, against the exact maximum", float(abs(found - exact)), tolerance)


def _density(n: int) -> Iterator[Check]:
    model, grid = js.catalog.VectorOU([[3.0, -2.0], [1.0, 3.0]]), js.Grid((-3, 3, n), (-3, 3, n))
    start, end = (
        multivariate_normal(model.mean(np.full(2, 0.5), t), model.covariance(t)).pdf(grid.centers)
        for t in (0.2, 0.7)
    )
    evolved = lambda: js.fokker_planck(model, grid).evolve(start, 0.5)  # noqa: E731
    found, check = _beside_cpu("An evolved density", evolved, 1e-9)
    yield check
    distance = float(grid.integrate(abs(found - end)))
    yield Check("The same, in L1 from its closed form", distance, 2 * grid.cell_volume)
