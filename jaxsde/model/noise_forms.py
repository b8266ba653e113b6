"""What the shape of a noise coefficient means.

A scalar, or an array shaped as the state, drives each component with its own Brownian motion.
A `(d, m)` matrix mixes `m` Brownian motions into `d` components.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.numerics.arrays import matmul, namespace
from jaxsde.numerics.inspection import dependence

Shape = tuple[int, ...]

_MOST_UNROLLED_COLUMNS = 4  # Constant indices let a small state stay split into components.


def brownian_shape(state: Shape, noise: Shape) -> Shape:
    """The shape of one path's Brownian increment."""
    if noise in ((), state):
        return state
    if len(noise) == 2 and noise[:1] == state and noise[1] > 0:
        return noise[1:]
    allowed = f"a scalar, {state} or ({state[0]}, m)" if state else "a scalar"
    raise ValueError(
        f"The noise has shape {noise}, but for a state of shape {state} it must be {allowed}. "
        "The state takes its shape from x0 or the data."
    )


def apply_noise(g: Array, dw: Array) -> Array:
    """The product `g dW`."""
    return g * dw if g.ndim < 2 else matmul(g, dw)


def noise_matrix(g: Array, components: int) -> Array:
    """Any form of noise as a matrix."""
    return g if g.ndim == 2 else jnp.where(np.eye(components, dtype=bool), g.reshape(1, -1), 0)


def loadings(g: Array, axis: int) -> Array:
    """How strongly the Brownian motions that reach one component drive it."""
    return g[axis] if g.ndim else g


def conormal(g: Array, axis: int, state: Shape) -> Array:
    """How noise that moves one component by 1 moves the state, on average."""
    own = jnp.asarray(np.arange(math.prod(state)).reshape(state) == axis, g.dtype)
    if g.ndim < 2:
        return own
    shared = matmul(g, g[axis])
    is_noisy = shared[axis] > 0
    return jnp.where(is_noisy, shared / jnp.where(is_noisy, shared[axis], 1), own)


def noise_covariance(g: Any, components: int) -> Any:
    """`g gᵀ`, of shape `(components, components)`."""
    if g.ndim == 2:
        return matmul(g, g.T)
    return namespace(g).where(np.eye(components, dtype=bool), g * g, 0)


def summed_over_columns(derivative: Callable[[Array], Array], directions: Array) -> Array:
    """The sum of each column's derivative, along the column of `directions` with its number."""
    m = directions.shape[1]
    if m <= _MOST_UNROLLED_COLUMNS:
        return sum(
            (derivative(directions[:, k])[:, k] for k in range(m)), jnp.zeros((), directions.dtype)
        )
    own_column = jax.vmap(lambda direction, k: derivative(direction)[:, k], in_axes=(1, 0))
    return own_column(directions, jnp.arange(m)).sum(axis=0)


def stratonovich_correction(noise: Callable[[Array], Array], x: Array) -> Array:
    """What a Stratonovich drift gains in Itô form: half the sum over j, k of g_jk ∂g_ik/∂x_j."""
    depends_on = dependence(noise, x)
    if depends_on == "none":
        return jnp.zeros_like(x)
    g, derivative = jax.linearize(noise, x)
    if g.ndim == 2:
        return summed_over_columns(derivative, g) / 2
    if x.ndim == 0 or depends_on == "own":
        return derivative(g) / 2  # The Jacobian is diagonal, so one product gives all of it.
    if g.ndim == 0:
        return g * jax.grad(noise)(x) / 2
    return g * jnp.diagonal(jax.jacfwd(noise)(x)) / 2
