"""A family of models as the likelihoods evaluate it: traced, and on vectors."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
from jax import Array

from jaxsde.model.advice import require_indices_in_range
from jaxsde.model.noise_forms import noise_covariance
from jaxsde.model.sde import SDE
from jaxsde.numerics.tracing import Traced, trace

Family = Callable[[Any], SDE]  # From a vector of free parameters to the model.


@dataclasses.dataclass(frozen=True)
class Approximation:
    """A likelihood that needs only the coefficients.

    Attributes:
        coefficients: From `(theta, x, t)` to the Itô drift, `(d,)`, and `g gᵀ`, `(d, d)`.
    """

    coefficients: Traced

    @classmethod
    def of(cls, family: Family, theta: Any, state: jax.ShapeDtypeStruct) -> Self:
        def coefficients(theta: Array, x: Array, t: Array) -> tuple[Array, Array]:
            f, g = family(theta).coefficients(x.reshape(state.shape), t)
            return f.reshape(x.shape), noise_covariance(g, len(x))

        x, t = (jax.ShapeDtypeStruct(shape, state.dtype) for shape in ((state.size,), ()))
        traced = trace(coefficients, theta, x, t)
        require_indices_in_range(traced, "The model", f"The samples have shape {state.shape}.")
        return cls(traced)
