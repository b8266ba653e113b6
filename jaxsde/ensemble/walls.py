"""Keeps one path within reflecting and periodic boundaries."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.ensemble.boundaries import Boundary, Periodic, Reflecting, Sides
from jaxsde.model.noise_forms import conormal
from jaxsde.numerics.pytrees import pytree


@pytree
@dataclasses.dataclass(frozen=True)
class Walls:
    mirrors: Sides | None
    ring: Sides | None
    mirrored_axes: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    has_facing_mirrors: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, sides: Mapping[type[Boundary], Sides], dtype: np.dtype) -> Self | None:
        mirrors, ring = jax.tree.map(dtype.type, (sides.get(Reflecting), sides.get(Periodic)))
        if not (mirrors or ring):
            return None
        counts = np.isfinite(mirrors).sum(axis=0) if mirrors else np.zeros(0)
        return cls(mirrors, ring, tuple(np.flatnonzero(counts).tolist()), bool(np.any(counts == 2)))

    def reflected(self, x: Array, g: Array) -> Array:
        """Where a step ends that would end at `x`.

        Correlated noise is turned back along its own direction, which is what stops the flux.
        """
        if self.mirrors is not None and g.ndim == 2:
            push = self._folded(x, self.mirrors) - x
            x = sum((push[axis] * conormal(g, axis, x.shape) for axis in self.mirrored_axes), x)
        return self.confined(x)

    def confined(self, x: Array) -> Array:
        x = x if self.mirrors is None else self._folded(x, self.mirrors)
        return x if self.ring is None else _wrapped(x, self.ring)

    def admitted(self, start: Array) -> Array:
        """A start beyond a reflecting wall makes its path fail."""
        return self.confined(jnp.where(self.excludes(start), np.nan, start))

    def excludes(self, x: Any) -> Any:
        return self.mirrors is not None and (x < self.mirrors.low) | (x > self.mirrors.high)

    def clipped(self, x: Array) -> Array:
        for low, high in filter(None, (self.mirrors, self.ring)):
            x = jnp.clip(x, low, high)
        return x

    def _folded(self, x: Array, mirrors: Sides) -> Array:
        """Mirror at the walls as often as it takes."""
        low, high = mirrors
        if self.has_facing_mirrors:
            x = _wrapped(x, Sides(low - (high - low) / 2, high + (high - low) / 2))
        is_low, is_high = x < low, x > high
        wall = jnp.where(is_low, low, jnp.where(is_high, high, 0))
        return jnp.where(is_low | is_high, jnp.clip(wall + (wall - x), low, high), x)


def _wrapped(x: Array, sides: Sides) -> Array:
    is_ring = jnp.isfinite(sides.high - sides.low)
    low, high = jnp.where(is_ring, sides.low, 0), jnp.where(is_ring, sides.high, 1)
    wrapped = x - (high - low) * jnp.floor((x - low) / (high - low))
    # Rounding can leave it a hair outside, which is next to `low` on the ring.
    wrapped = jnp.where((wrapped < low) | (wrapped >= high), low, wrapped)
    return jnp.where(is_ring & ((x < low) | (x >= high)), wrapped, x)
