"""Derivatives that are computed another way than their value, or that must not be trusted."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.numerics.arrays import is_floating, is_traced


def differentiated_as[T](
    function: Callable[..., T], twin: Callable[..., T], *, keeps_value: bool = False
) -> Callable[..., T]:
    """`function`, with the derivatives of a twin that gives the same values another way.

    With `keeps_value`, the value still comes from `function` while it is differentiated. Neither
    may close over traced values.
    """
    wrapped = jax.custom_jvp(function)

    @partial(wrapped.defjvp, symbolic_zeros=True)
    def derivative(primals: Any, tangents: Any) -> tuple[T, T]:
        leaves, structure = jax.tree.flatten(primals)
        moving = {
            i: tangent
            for i, tangent in enumerate(jax.tree.leaves(tangents))
            if not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
        }

        def of_moving(values: dict[int, Array]) -> T:
            merged = [values.get(i, leaf) for i, leaf in enumerate(leaves)]
            return twin(*jax.tree.unflatten(structure, merged))

        value, tangent = jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))
        return wrapped(*primals) if keeps_value else value, tangent

    return wrapped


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
