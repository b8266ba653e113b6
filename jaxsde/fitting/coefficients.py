"""A family of models as the likelihoods evaluate it: on vectors, and at many states at once."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxsde.model.noise_forms import noise_covariance
from jaxsde.model.sde import SDE
from jaxsde.numerics.inspection import index_out_of_range
from jaxsde.numerics.tracing import Traced, trace

Family = Callable[[Any], SDE]  # From a vector of free parameters to the model.


def traced_coefficients(family: Family, theta: Any, state: jax.ShapeDtypeStruct) -> Traced:
    """The function from `(theta, x, t)` to the Itô drift `(d,)` and `g gᵀ`, `(d, d)`."""

    def coefficients(theta: Array, x: Array, t: Array) -> tuple[Array, Array]:
        f, g = family(theta).coefficients(x.reshape(state.shape), t)
        return f.reshape(x.shape), noise_covariance(g, len(x))

    x, t = (jax.ShapeDtypeStruct(shape, state.dtype) for shape in ((state.size,), ()))
    traced = trace(coefficients, theta, x, t)
    if beyond := index_out_of_range(traced.program.jaxpr):
        raise ValueError(
            "The model reads index {} of an array of length {}. ".format(*beyond)
            + f"The samples have shape {state.shape}."
        )
    return traced
