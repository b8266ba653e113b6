"""What a follower is, and what it sees of a step."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array


class Move(NamedTuple):
    """One step of one path."""

    before: Array
    free: Array  # Where the diffusion alone would have ended.
    after: Array  # Where the path ends, with its walls and jumps.
    t: Array
    dt: Array
    params: dict[str, Any]
    noise: Array
    reach: Any  # For each component, a χ² number times the span of the Brownian bridge.

    def cut_short(self, is_cut: Array, share: Array, place: Array) -> "Move":
        return self._replace(
            free=jnp.where(is_cut, place, self.free),
            after=jnp.where(is_cut, place, self.after),
            dt=jnp.where(is_cut, share, 1) * self.dt,
            reach=None if self.reach is None else jnp.where(is_cut, 0, self.reach),
        )


class Follower(Protocol):
    """A pytree of functions of one path. Its tally is an array that it keeps for that path."""

    @property
    def uses_bridge(self) -> bool: ...

    def start(self, x: Array, t: Array, params: dict[str, Any]) -> Array: ...


class Tallier(Follower, Protocol):
    def follow(self, tally: Array, move: Move) -> Array: ...


def component(x: Array, axis: int) -> Array:
    return x[axis] if x.ndim else x
