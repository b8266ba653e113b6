"""Draws from the exact laws of transitions. Each follows the `ExactStep` protocol."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.model.transition import Sampler
from jaxsde.numerics.arrays import clipped_sqrt, matmul
from jaxsde.numerics.pytrees import pytree


@pytree
@dataclasses.dataclass(frozen=True)
class AffineStep:
    shift: Any
    pull: Any
    center: Any
    spread: Any

    extra_normals = 0
    needs_sampler = False

    def change(self, x: Array, z: Array, extra: None, sampler: object) -> Array:
        return self.shift + self.spread * z + self.pull * (self.center - x)


@pytree
@dataclasses.dataclass(frozen=True)
class VectorAffineStep:
    pull: Array
    center: Array
    explained: Array  # The part of the noise that the Brownian increment decides.
    rest: Any

    needs_sampler = False

    @property
    def extra_normals(self) -> int:
        return self.rest.shape[-1]

    def change(self, x: Array, z: Array, extra: Array, sampler: object) -> Array:
        noise = matmul(self.explained, z) + matmul(self.rest, extra)
        return noise + matmul(self.pull, self.center - x)


@pytree
@dataclasses.dataclass(frozen=True)
class GeometricStep:
    growth: Any
    spread: Any

    extra_normals = 0
    needs_sampler = False

    def change(self, x: Array, z: Array, extra: None, sampler: object) -> Array:
        return x * jnp.expm1(self.growth + self.spread * z)


@pytree
@dataclasses.dataclass(frozen=True)
class ChiSquaredStep:
    """The end is `spread²` times a noncentral χ², drawn here without a Poisson count."""

    pull: Any
    center: Any
    spread: Any

    extra_normals = 0
    needs_sampler = True

    def change(self, x: Array, z: Array, extra: None, sampler: Sampler) -> Array:
        scale, lost = self.spread**2, self.pull * x
        degrees = jnp.broadcast_to(self.pull * self.center / scale, x.shape)
        # From one degree up, the whole noncentrality sits in one normal. Below that, it needs the
        # first event of the Poisson mixture, which costs two degrees' worth and brings two more.
        is_low = degrees <= 1
        squares = [scale * each.astype(x.dtype) ** 2 for each in sampler.scheme_normals(x.shape)]
        spent = lost + jnp.where(is_low, squares[0] + squares[1], 0)
        noise = self.spread * z
        moved = noise * (2 * clipped_sqrt(x - spent) + noise) - spent
        moved = jnp.where(is_low, jnp.where(x > spent, moved + squares[2], -x), moved)
        shape = jnp.where(is_low, degrees, degrees - 1) / 2
        change = moved + 2 * scale * sampler.scheme_gamma(shape)
        # The low form jumps where the event is just missed, so it has no pathwise derivative.
        change = _unless_low(jnp.maximum(change, -x), is_low)
        return jnp.where(scale == 0, self.pull * (self.center - x), change)


@jax.custom_jvp
def _unless_low(change: Array, is_low: Array) -> Array:
    return change


_unless_low.defjvps(lambda tangent, _, change, low: tangent * jnp.where(low, np.nan, 1), None)
