"""Integrals and extremes along one path."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.ensemble.followers.protocol import Move
from jaxsde.ensemble.state import compensated_sum
from jaxsde.ensemble.walls import Walls
from jaxsde.numerics.arrays import clipped_sqrt
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced


@pytree
@dataclasses.dataclass(frozen=True)
class Trapezoids:
    """The tally holds the integral and its rounding error."""

    integrand: Traced
    uses_bridge = False

    def start(self, x: Array, t: Array, params: dict[str, Any]) -> Array:
        return jnp.zeros((2, *self.integrand.output.shape), x.dtype)

    def follow(self, tally: Array, move: Move) -> Array:
        first = self.integrand(move.before, move.t, move.params)
        last = self.integrand(move.after, move.t + move.dt, move.params)
        return jnp.stack(compensated_sum(tally[0], tally[1] + (first + last) * (move.dt / 2)))


@pytree
@dataclasses.dataclass(frozen=True)
class Range:
    """The tally holds the least and the greatest value of each component."""

    walls: Walls | None
    uses_bridge: bool = dataclasses.field(metadata={"static": True})

    def start(self, x: Array, t: Array, params: dict[str, Any]) -> Array:
        return jnp.stack([x, x])

    def follow(self, tally: Array, move: Move) -> Array:
        low = high = move.after
        if self.uses_bridge:
            change, g = move.free - move.before, move.noise
            # Any scale will do that keeps the squares within float32.
            loads = abs(g).sum(axis=1) if g.ndim == 2 else abs(g)
            scale = abs(change) + loads * jnp.sqrt(move.reach) + np.finfo(g.dtype).tiny ** 0.9
            scale = jax.lax.stop_gradient(scale)
            variance = ((g / scale[:, None]) ** 2).sum(axis=1) if g.ndim == 2 else (g / scale) ** 2
            way = scale * clipped_sqrt((change / scale) ** 2 + variance * move.reach)
            beyond = (way - abs(change)) / 2
            low = jnp.minimum(low, jnp.minimum(move.before, move.free) - beyond)
            high = jnp.maximum(high, jnp.maximum(move.before, move.free) + beyond)
            if self.walls is not None:
                low, high = self.walls.clipped(low), self.walls.clipped(high)
        return jnp.stack([jnp.minimum(tally[0], low), jnp.maximum(tally[1], high)])
