"""Levels and regions, and when within a step a path first reaches them.

Given its ends, a step is a Brownian bridge. With `Δ` its change and `v` its variance, it strays to
`(Δ + sqrt(Δ² + v χ²)) / 2` from its start. The path is taken to go there and on to its end at one
speed, which dates an arrival and is exact without noise.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.followers.protocol import Move, component
from jaxsde.model.noise_forms import conormal, loadings, noise_matrix
from jaxsde.numerics.arrays import matmul
from jaxsde.numerics.comparisons import margins, with_flips
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced

_INSIDE = 1e-3  # A path stops this share of a step's way past a region's edge, to lie within it.


class Arrival(NamedTuple):
    share: Array  # Of the step, or infinity.
    place: Array

    def or_sooner(self, other: "Arrival") -> "Arrival":
        is_sooner = other.share < self.share
        return Arrival(*(jnp.where(is_sooner, b, a) for a, b in zip(self, other, strict=True)))


@dataclasses.dataclass(frozen=True)
class Target:
    """A follower whose tally is the number of steps until it arrived, or infinity."""

    stops: bool = dataclasses.field(metadata={"static": True})
    uses_bridge: bool = dataclasses.field(metadata={"static": True})

    def start(self, x: Array, t: Array, params: dict[str, Any]) -> Array:
        return jnp.where(self.contains(x, t, params), 0, np.inf).astype(x.dtype)

    def arrival(self, move: Move) -> Arrival:
        found = self.crossing(move if self.uses_bridge else move._replace(reach=None))
        is_inside = self.contains(move.after, move.t + move.dt, move.params)
        return found.or_sooner(Arrival(jnp.where(is_inside, 1, np.inf), move.after))

    def contains(self, x: Array, t: Array, params: dict[str, Any]) -> Array:
        raise NotImplementedError

    def crossing(self, move: Move) -> Arrival:
        """The arrival by diffusion alone."""
        raise NotImplementedError


@pytree
@dataclasses.dataclass(frozen=True)
class Levels(Target):
    below: Any
    above: Any
    axis: int = dataclasses.field(metadata={"static": True})

    def contains(self, x: Array, t: Array, params: dict[str, Any]) -> Array:
        x = component(x, self.axis)
        is_below = jnp.asarray(self.below is not None and x <= self.below)
        return is_below | (self.above is not None and x >= self.above)

    def crossing(self, move: Move) -> Arrival:
        first, *others = (self._of(move, at) for at in (self.below, self.above) if at is not None)
        return first.or_sooner(*others) if others else first

    def _of(self, move: Move, level: Array) -> Arrival:
        axis, shape, change = self.axis, move.before.shape, move.free - move.before
        # In units of the distance, whose square float32 may not hold.
        unit = 1 / (level - component(move.before, axis))
        variance = ((loadings(move.noise, axis) * unit) ** 2).sum()
        reach = 0 if move.reach is None else variance * component(move.reach, axis)
        share = _share_until(component(change, axis) * unit, reach)
        if not shape:
            return Arrival(share, level)
        place = move.before + jnp.minimum(share, 1) * change
        place += (level - place[axis]) * conormal(move.noise, axis, shape)
        return Arrival(share, jnp.where(np.arange(len(place)) == axis, level, place))


@pytree
@dataclasses.dataclass(frozen=True)
class Region(Target):
    """Each inequality in the condition is a surface, which over one step is as good as flat."""

    condition: Traced

    def contains(self, x: Array, t: Array, params: dict[str, Any]) -> Array:
        return self.condition(x, t, params)

    def crossing(self, move: Move) -> Arrival:
        x, t, params, d = move.before, move.t, move.params, math.prod(move.before.shape)
        first = margins(self.condition, x, t, params)
        if not first.size:
            return Arrival(jnp.full_like(t, np.inf), x)
        last = margins(self.condition, move.free, t + move.dt, params)
        normals = jax.jacrev(lambda x: margins(self.condition, x, t, params))(x).reshape(-1, d)
        g = noise_matrix(move.noise, d)
        distance = jnp.where(first == 0, jnp.finfo(x.dtype).tiny ** 0.25, first)
        loads = matmul(normals / distance[:, None], g)
        reach = 0 if move.reach is None else (loads**2).sum(axis=1) * component(move.reach, 0)
        shares = _share_until((first - last) / distance, reach)

        flips = np.eye(len(first), dtype=bool)
        enters = jax.vmap(lambda flip: with_flips(self.condition, flip, x, t, params))(flips)
        shares = jnp.where(enters, shares, np.inf)
        share = shares.min()
        is_first = (shares == share) & (share <= 1)

        def of_first(values: Array) -> Array:
            marks = is_first.reshape(-1, *[1] * (values.ndim - 1))
            return jnp.where(marks, values, 0).sum(axis=0)

        # Move from the straight line to the surface, the way that the noise most likely did.
        way = jnp.minimum(share, 1)
        normal, when = of_first(normals / distance[:, None]), t + way * move.dt
        direction = matmul(g, of_first(loads))
        direction = jnp.where((normal * direction).sum() > 0, direction, normal)
        direction = (direction / (normal * direction).sum()).reshape(x.shape)

        def left(place: Array) -> Array:
            return of_first(margins(self.condition, place, when, params) / distance) + _INSIDE / way

        place = x + way * (move.free - x)
        for _ in range(2):
            value, slope = jax.jvp(left, (place,), (direction,))
            correction = value / slope * direction
            place -= jnp.where(jnp.isfinite(correction), correction, 0)
        return Arrival(share, place)


def _share_until(progress: Array, reach: Any) -> Array:
    """Of a step whose end is `progress` of the way to a surface: until it is there, or infinity."""
    share = jnp.minimum(lax.rsqrt(progress**2 + reach), 1)
    return jnp.where(reach >= 4 * (1 - progress), share, np.inf)
