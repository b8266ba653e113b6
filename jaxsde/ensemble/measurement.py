"""Measurement noise, added to the stored paths of a run."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.execution import execute
from jaxsde.ensemble.recorders.paths import Paths, PathsResult
from jaxsde.ensemble.recorders.protocol import Sample
from jaxsde.ensemble.request import Request
from jaxsde.ensemble.run import Run
from jaxsde.model.catalog import OU
from jaxsde.model.driven import DrivenSDE
from jaxsde.numerics.arguments import finite_number, real_array
from jaxsde.numerics.arrays import is_traced
from jaxsde.numerics.keys import key_words

_WHITE = 1e-12  # A correlation time, in samples, that leaves no correlation.
_STREAM = 0x6D656173  # Folded into the key, so that the run's own key may be used again.


def with_measurement_noise(
    run: Run, sigma: ArrayLike, *, key: int | Array, correlation_time: float = 0.0
) -> Run:
    """The run with Gaussian errors on its stored paths. `final` and all else keep the true states.

    Args:
        run: One that stored its paths.
        sigma: The errors' standard deviation: one number, or one for each component.
        key: An integer or a JAX key. The errors are independent of the run even if it is the run's.
        correlation_time: The errors' correlation is `exp(-lag / correlation_time)`.
    """
    if not isinstance(run, Run) or not any(map(_is_stored, run.results.values())):
        raise ValueError(
            "Measurement noise needs a run that stored its paths over time, by Paths()."
        )
    size, memory = real_array("sigma", sigma), finite_number("correlation_time", correlation_time)
    state = np.shape(run.final)[np.ndim(run.failed) :]
    is_valid = is_traced(size) or np.all(np.isfinite(size) & (size >= 0))
    if size.shape not in ((), state) or not is_valid or memory < 0:
        raise ValueError(
            f"sigma must be a number or of the state's shape {state}, and neither it nor "
            f"correlation_time negative. They are {sigma} and {correlation_time}."
        )
    own_key = jax.random.fold_in(
        jax.random.wrap_key_data(jnp.asarray(key_words(key)), impl="threefry2x32"), _STREAM
    )

    def measured(result: Any) -> Any:
        if not _is_stored(result):
            return result
        times, dtype = result.times, result.x.dtype
        rate = 1 / max(memory / times.interval, _WHITE)
        n_steps = len(times) - 1
        clock = Clock(
            0.0, n_steps - 1 + np.diff(times.t[-2:]).item() / times.interval, 1.0, n_steps
        )
        request = Request(
            model=DrivenSDE(OU(kappa=rate, sigma=math.sqrt(2 * rate))),
            x0=lambda key: jax.random.normal(key, state, dtype),
            sample=Sample(clock, np.shape(run.failed)[-1] if run.has_path_axis else None),
            key=own_key,
            scheme="exact",
            recorders={"": Paths()},
        )
        errors = execute(request)[0].x
        errors = errors * jnp.broadcast_to(jnp.asarray(size, dtype), errors.shape)
        return dataclasses.replace(result, x=result.x + jnp.broadcast_to(errors, result.x.shape))

    return dataclasses.replace(run, results={name: measured(r) for name, r in run.results.items()})


def _is_stored(result: Any) -> bool:
    return isinstance(result, PathsResult) and result.times.every is not None
