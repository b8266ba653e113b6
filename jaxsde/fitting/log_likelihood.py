"""The public log-likelihood."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Likelihood, likelihood_named
from jaxsde.fitting.problem import all_increments, read_problem, state_of
from jaxsde.fitting.record import Record, chunk_length
from jaxsde.fitting.total import record_total, total
from jaxsde.model.sde import SDE
from jaxsde.numerics.arrays import is_traced
from jaxsde.numerics.devices import traced_devices
from jaxsde.numerics.precision import in_float64, refuse_float32, standard_promotion, traced_dtype
from jaxsde.series.sampling import TimeReader
from jaxsde.series.series import Series

_MOST_FLOAT32_OFFSET = 1e4  # In standard deviations of the data.
_MOST_FLOAT32_TIME = 2**21  # In intervals, which then have four numbers.


def log_likelihood(
    model: SDE,
    data: Any,
    dt: Any = None,
    *,
    t: Any = None,
    likelihood: str = "closure",
    max_gap: Any = None,
    time_unit: Any = "s",
    devices: Any = None,
) -> Any:
    """The log density of the data under a model, given the first sample after each gap.

    It is what `fit` maximizes, and takes the same data and `devices`. It works under `jit`, `vmap`
    and `grad`, with respect to the model and the data, and is `-inf` where the model cannot give
    the data.

    >>> wiener = SDE(0.0, lambda x, sigma: sigma, {"sigma": 1.0})
    >>> round(log_likelihood(wiener, [0.0, 2.0], dt=1.0), 4)
    -2.9189
    >>> round(jax.grad(log_likelihood)(wiener, [0.0, 2.0], dt=1.0).params["sigma"].item(), 4)
    3.0
    """
    series = read_problem(model, data, dt, t, TimeReader(time_unit, max_gap))
    kind = likelihood_named(likelihood)

    @cache  # With x64 on, the two precisions are the same.
    def traced_in(dtype: Any) -> Likelihood:
        return kind.of(lambda _: model, np.zeros(0, dtype), state_of(series, dtype))

    with standard_promotion():
        # A function of the model may hold traced values, which only tracing it shows.
        dtype = traced_dtype()
        traced = traced_in(dtype)
        if not (series.is_traced or is_traced(traced)):
            value: Any = _of_record(traced_in, model, series, devices)
            return value if np.isfinite(value) else -np.inf
        increments = all_increments(model, series)
        if dtype == np.float32:
            _check_float32(increments, series)
        increments = jax.tree.map(partial(_in_dtype, dtype), increments)
        chunk = chunk_length(series.components)
        value = total(traced, jnp.zeros(0, dtype), increments, chunk, traced_devices(devices))
        return jnp.where(jnp.isfinite(value), value, -jnp.inf)


def _in_dtype(dtype: Any, array: Any) -> jax.Array:
    return jnp.asarray(array, bool if array.dtype == bool else dtype)


def _check_float32(increments: Increments, series: Series) -> None:
    if abs(increments.t).max() > _MOST_FLOAT32_TIME * series.sampling.dt:
        refuse_float32(f"cannot resolve the intervals at t = {abs(increments.t).max():g}")
    if not series.is_traced:
        spread = np.maximum(increments.x.std(axis=1), abs(increments.dx).max(axis=1))
        if (abs(increments.x).max(axis=1) > _MOST_FLOAT32_OFFSET * spread).any():
            refuse_float32("cannot resolve data that vary so little, so far from zero")


def _of_record(
    traced_in: Callable[[Any], Likelihood], model: SDE, series: Series, devices: Any
) -> float:
    record = Record.of(series, model.uses_time, 1, devices)

    def work() -> float:
        likelihood = traced_in(np.dtype(float))
        record.hosts.together("model or data", lambda: (likelihood, series.excerpt()))
        return record_total(likelihood, np.zeros(0), record)

    return in_float64(work, record.devices[0])
