"""Guards for results whose pathwise derivative is not the derivative of their mean."""

from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.numerics.arrays import is_floating, is_traced


def refusing_derivatives(tree: Any, reason: str) -> Any:
    """The same pytree. Differentiating through it raises a `ValueError`."""

    def guard(leaf: Any) -> Any:
        return _refusing(reason, leaf) if is_traced(leaf) and is_floating(leaf) else leaf

    return jax.tree.map(guard, tree)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _refusing(reason: str, value: Array) -> Array:
    return value


@_refusing.defjvp
def _refuse(reason: str, primals: Any, tangents: Any) -> NoReturn:
    raise ValueError(reason)


@jax.custom_jvp
def with_unknown_derivative(value: Array, cause: Array) -> Array:
    """`value`, with a derivative of NaN in all that `cause` depends on.

    Unlike an error, this leaves a gradient alone that makes no use of `value`.
    """
    return value


@with_unknown_derivative.defjvp
def _unknown(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    value = primals[0]
    return value, jnp.broadcast_to(np.nan * tangents[1].sum(), value.shape).astype(value.dtype)
