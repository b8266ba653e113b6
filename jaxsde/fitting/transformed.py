"""A fit inside the caller's `jit` or `vmap`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsde.fitting.errors import Errors
from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Euler, Likelihood
from jaxsde.fitting.objective import OnArrays
from jaxsde.fitting.options import Method
from jaxsde.fitting.outcome import Outcome
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.record import chunk_length
from jaxsde.fitting.search import CLOSE_ENOUGH, search
from jaxsde.fitting.starts import continued
from jaxsde.fitting.sums import MOST_DIRECTIONS
from jaxsde.fitting.verdict import Verdict
from jaxsde.numerics.devices import Devices
from jaxsde.numerics.precision import refuse_float32, traced_dtype

_MOST_CHUNK = 256  # Under `vmap`, each array has a further axis.


def fit_transformed(
    likelihood: Likelihood,
    euler: Euler,
    increments: Increments,
    parameters: Parameters,
    method: Method,
    errors: str,
    devices: Devices,
) -> Outcome:
    if traced_dtype() != np.float64:
        refuse_float32("cannot place a maximum to a fraction of its standard error")
    if method.descent:
        raise ValueError(
            f"Under jit or vmap, fit has only its own search, for up to {MOST_DIRECTIONS} "
            "parameters. Write the optimizer's loop round js.log_likelihood."
        )
    is_euler, limits = likelihood is euler, method.limits
    increments = increments._replace(x=increments.x.astype(float), dx=increments.dx.astype(float))
    likelihood, euler, increments, start = _underived(
        (likelihood, euler, increments, parameters.start)
    )
    chunk = min(chunk_length(len(increments.x), len(start)), _MOST_CHUNK)
    increments = increments.mended(chunk * max(len(devices), 1))
    objective = OnArrays(likelihood, increments, chunk, devices)
    summit = search(OnArrays(euler, increments, chunk, devices), start, limits)
    summit = summit if is_euler else continued(objective, summit, start, limits)
    point, count = summit.point, objective.count
    spread = Errors.at(objective, point, parameters.bounds, errors)
    verdict = Verdict((summit.distance <= CLOSE_ENOUGH) & spread.is_peak, "see `converged`")
    theta = jnp.where(point.is_finite, point.theta, jnp.nan)  # Nothing can be raised here.
    return Outcome(theta, point.log_likelihood, count, -summit.history / count, spread, verdict)


@jax.custom_jvp
def _underived(inputs: Any) -> Any:
    return inputs


@_underived.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    raise ValueError("fit has no derivative. js.log_likelihood has.")
