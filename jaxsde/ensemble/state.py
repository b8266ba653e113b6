"""The states of many paths, as the time loop carries them.

Each number is complex. The real part is the value. The imaginary part is the rounding error of
the compensated sum or, once the value is no longer finite, the step at which that happened.
XLA on the CPU runs a fused loop again for each output, so three arrays would cost three times.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.ensemble.lanes import Rows, as_rows


class State(NamedTuple):
    packed: Rows

    @classmethod
    def starting_at(cls, x: Array, *, split: bool) -> Self:
        """Pack values of shape (d, paths)."""
        return cls(as_rows(lax.complex(x, jnp.zeros_like(x)), split=split))

    @property
    def rows(self) -> Rows:
        return jax.tree.map(jnp.real, self.packed)

    def shown(self, state_shape: tuple[int, ...]) -> Array:
        """The values as users see them: paths first, and failed paths NaN in every component."""
        rows = self.rows
        if isinstance(rows, list):
            sound = functools.reduce(operator.and_, map(jnp.isfinite, rows))
            values = jnp.stack([jnp.where(sound, row, jnp.nan) for row in rows], axis=1)
        else:
            values = jnp.where(jnp.isfinite(rows).all(axis=0, keepdims=True), rows, jnp.nan).T
        return values.reshape(-1, *state_shape)

    @property
    def failure_step(self) -> Array:
        """For each path, the steps after which it was first not finite, or infinity."""
        packed = lax.stop_gradient(jnp.asarray(self.packed))
        return jnp.where(jnp.isfinite(packed.real), jnp.inf, packed.imag).min(axis=0)

    def moved_to(self, rows: Rows, steps_done: Array) -> "State":
        """Replace the values, and drop the rounding errors of those that change."""

        def move(packed: Array, new: Array) -> Array:
            x, note = packed.real, packed.imag
            is_kept = (new == x) | ~jnp.isfinite(x)
            fresh = jnp.where(jnp.isfinite(new), 0, steps_done)
            return lax.complex(jnp.where(jnp.isfinite(x), new, x), jnp.where(is_kept, note, fresh))

        return State(jax.tree.map(move, self.packed, rows))

    def add(self, terms: Sequence[Rows], steps_done: Array | None, active: Array | None) -> "State":
        """Add the terms of a step, unless `active` is given and false.

        Without `steps_done`, the step of a failure is lost.
        """

        def add_to(packed: Array, *terms: Array) -> Array:
            x, note = packed.real, packed.imag
            total, error = compensated_sum(x, sum(terms, note))
            if steps_done is not None:
                # A sum never returns from infinity or NaN, so the first failure stays.
                failure = jnp.where(jnp.isfinite(x), steps_done, note)
                error = jnp.where(jnp.isfinite(total), error, failure)
            if active is None:
                return lax.complex(total, error)
            return lax.complex(jnp.where(active, total, x), jnp.where(active, error, note))

        return State(jax.tree.map(add_to, self.packed, *terms))


def compensated_sum(x: Array, change: Array) -> tuple[Array, Array]:
    """The sum, and the part of `change` that rounding left out of it."""
    total = x + change
    return total, lax.stop_gradient(change - (total - x))
