"""Binning, fitting and densities, beside plain JAX on the same device and peers on the host."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.optimize import minimize

import jaxsde as js
from benchmarks import density, estimation
from benchmarks.estimation import DT, HIGH, LOW, NUMPY_CHUNK
from benchmarks.gpu.race import Race
from benchmarks.workloads import Runner


def races(quick: bool) -> Iterator[Race]:
    for n, lags in [(10**5, 1)] if quick else [(2**24, 1), (2**24, 4)]:
        yield binning(estimation.Workload(f"binning, {n:,} samples, {lags} lags", n, lags=lags))
    for n in [5000] if quick else [10**6, 10**7]:
        yield fitting(n)
    for n in [64] if quick else [256, 1024]:
        yield evolution(n)


def on_host(function: Callable[[], Any]) -> Any:
    with jax.default_device(jax.devices("cpu")[0]):
        return function()


def binning(work: estimation.Workload) -> Race:
    x = estimation.samples(work)
    entrants = _entrants(
        partial(estimation.with_jaxsde, x, work),
        partial(_in_float64, _binned_in_jax, x, work.bins, work.lags),
        partial(estimation.with_bincount, x, work, NUMPY_CHUNK),
    )
    return Race(work.name.removesuffix(", 1 lags"), entrants, _to(1e-3, estimation.mean_d2))


def fitting(n: int) -> Race:
    x, start = estimation.samples(estimation.Workload("", n)), js.catalog.OU(2.0, 2.0, 2.0)
    entrants = _entrants(
        lambda: js.fit(start, x, DT, likelihood="euler").params["kappa"],
        partial(_in_float64, _fitted_in_jax, x),
        None,
    )
    return Race(f"fit, {n:,} samples", entrants, _to(1e-3, float))


def evolution(n: int) -> Race:
    work = density.Workload("", "wells", (n, n), grid_tolerance=0.02 if n >= 256 else None)
    runners = density.runners_of(work)
    # At a million cells, SciPy would take minutes.
    entrants = _entrants(runners["from the model"], None, runners["SciPy"] if n <= 256 else None)
    return Race(f"density, {n:,} × {n:,} cells", entrants, _to(1e-6, np.max))


def _entrants(own: Any, in_jax: Any, in_numpy: Any) -> dict[str, Callable[[], Runner]]:
    functions = {
        "jaxsde": own,
        "plain JAX": in_jax,
        "jaxsde on the CPU": partial(on_host, own),
        "NumPy or SciPy": in_numpy,
    }
    return {name: lambda f=f: lambda seed: f() for name, f in functions.items() if f}


def _to(error: float, number: Callable[[Any], float]) -> Callable[[Any], tuple[float, float]]:
    return lambda result: (number(result), error)


def _in_float64(function: Callable[..., Any], *arguments: Any) -> Any:
    with jax.enable_x64(True):
        return jax.device_get(function(*arguments))


@partial(jax.jit, static_argnums=(1, 2))
def _binned_in_jax(x: Array, bins: int, lags: int) -> tuple[Array, Array, Array]:
    n = len(x) - lags
    steps = [x[lag : n + lag] - x[:n] for lag in range(1, lags + 1)]
    columns = jnp.stack([jnp.ones(n), *(step**power for power in (2, 1) for step in steps)], 1)
    sums = jax.ops.segment_sum(columns, ((x[:n] - LOW) * (bins / (HIGH - LOW))).astype(int), bins)
    return sums[:, 0], sums[:, 1] / (2 * DT * sums[:, 0]), sums


@jax.jit
@jax.value_and_grad
def _misfit(theta: Array, x: Array) -> Array:
    kappa, mu, sigma = theta
    residuals = jnp.diff(x) - kappa * (mu - x[:-1]) * DT
    return jnp.log(sigma) + jnp.mean(residuals**2) / (2 * sigma**2 * DT)


def _fitted_in_jax(x: np.ndarray) -> float:
    """SciPy's L-BFGS-B on a likelihood written for this model. It gives no standard errors."""
    held, bounds = jnp.asarray(x), [(0.01, 10), (-10, 10), (0.01, 10)]
    objective = lambda theta: jax.device_get(_misfit(theta, held))  # noqa: E731
    return minimize(objective, np.full(3, 2.0), jac=True, bounds=bounds, tol=1e-12).x[0]
