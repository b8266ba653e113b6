"""Gamma numbers from random bits, by the rejection method of Marsaglia and Tsang (2000).

`jax.random.gamma` splits several keys for each attempt, which costs many times the attempt itself.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.numerics.normal import normal_pair, squared_radius
from jaxsde.numerics.philox import Words


def gamma(shape: Array, words: Callable[[Array], Words]) -> Array:
    """One number of scale 1 for each shape parameter. `words` gives the bits of an attempt."""
    return _following_shape(shape, _draw(lax.stop_gradient(shape), words))


def _draw(shape: Array, words: Callable[[Array], Words]) -> Array:
    # A shape below 1 is raised by 1, and a power of a uniform number takes that back.
    is_raised = shape < 1
    center = shape + jnp.where(is_raised, 1, 0) - 1 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        number, found = carry
        radius, angle, *others = words(number)
        threshold, shrinking = (squared_radius(bits).astype(shape.dtype) / 2 for bits in others)
        w = normal_pair(radius, angle)[0].astype(shape.dtype) * lax.rsqrt(9 * center)
        # In this form the log of the acceptance ratio keeps its digits at large shapes.
        log_ratio = 3 * center * (jnp.log1p(w) - w * (1 - w * (1 / 2 - w / 3)))
        is_rejected = (w <= -1) | (log_ratio < -threshold)
        factor = jnp.where(is_raised, jnp.exp(-shrinking / shape), 1)
        value = jnp.where(shape == 0, 0, center * (1 + w) ** 3 * factor)
        return number + 1, jnp.where(found < 0, jnp.where(is_rejected, -1, value), found)

    start = jnp.zeros((), jnp.int32), jnp.where(shape >= 0, -jnp.ones_like(shape), jnp.nan)
    return lax.while_loop(lambda carry: (carry[1] < 0).any(), attempt, start)[1]


@jax.custom_jvp
def _following_shape(shape: Array, value: Array) -> Array:
    """`value`, with the derivative that keeps it at its quantile."""
    return value


_following_shape.defjvps(
    lambda tangent, _, shape, value: tangent * lax.random_gamma_grad(shape, value), None
)
