"""Loops whose reverse derivative keeps about the square root of their trips in memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_MOST_KEPT_TRIPS = 16


class Grouping(NamedTuple):
    """A fixed number of trips, in groups of which the way back keeps only the first carry."""

    trips: int
    size: int = 1

    @classmethod
    def of(cls, outer: int, inner: int, *, grouped: bool) -> tuple["Grouping", "Grouping"]:
        """For two nested loops. Grouping one is enough, and costs one further pass forward."""
        root = math.sqrt(outer * inner)
        if not grouped or outer * inner <= _MOST_KEPT_TRIPS:
            return cls(outer), cls(inner)
        if inner >= outer:
            return cls(outer), cls(inner, _group_size(inner, root))
        return cls(outer, _group_size(outer, root / inner)), cls(inner)

    @property
    def is_padded(self) -> bool:
        """Whether the last group runs on past the end."""
        return self.trips % self.size > 0


def repeat[T](count: Array | Grouping, body: Callable[[Array, T], T], carry: T) -> T:
    """Nested `scan`s for a grouping, and otherwise a `while_loop`."""

    def loop(count: Array | int, body: Callable[[Array, T], T], carry: T) -> T:
        return lax.fori_loop(0, count, lambda i, each: body(jnp.asarray(i, jnp.int32), each), carry)

    if not isinstance(count, Grouping):
        return loop(count, body, carry)
    trips, size = count
    if size == 1:
        return loop(trips, body, carry)

    def group(i: Array, carry: T) -> T:
        return loop(size, lambda j, each: body(i * size + j, each), carry)

    return loop(-(-trips // size), jax.checkpoint(group, prevent_cse=False), carry)


def _group_size(trips: int, ideal: float) -> int:
    """A divisor near the ideal, or else the size that pads least."""
    sizes = range(math.ceil(ideal / 1.5), min(math.ceil(ideal * 1.5), trips) + 1)
    return min(sizes, key=lambda size: (-trips % size, abs(size - ideal)))
