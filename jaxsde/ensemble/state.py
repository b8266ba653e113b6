"""The states of many paths, as the time loop carries them.

Each number is complex. The real part is the value. The imaginary part is the rounding error of
the compensated sum or, once the value is no longer finite, the step at which that happened.
XLA on the CPU runs a fused loop again for each output, so three arrays would cost three times.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax


class State(NamedTuple):
    """One array of shape (paths,) for each component, or a single one of shape (d, paths)."""

    parts: tuple[Array, ...]

    @classmethod
    def starting_at(cls, x: Array, *, split: bool) -> Self:
        """Pack values of shape (d, paths)."""
        packed = lax.complex(x, jnp.zeros_like(x))
        return cls(tuple(packed) if split else (packed,))

    @property
    def values(self) -> Array:
        """Of shape (d, paths)."""
        return jnp.vstack([part.real for part in self.parts])

    @property
    def failure_step(self) -> Array:
        """For each path, the steps after which it was first not finite, or infinity."""
        steps = [jnp.where(jnp.isfinite(part.real), jnp.inf, part.imag) for part in self.parts]
        return lax.stop_gradient(jnp.vstack(steps).min(axis=0))

    def add(self, terms: Sequence[Array], steps_done: Array, active: Array | None) -> "State":
        """Add terms of shape (d, paths), unless `active` is given and false."""

        def add_to(part: Array, *terms: Array) -> Array:
            x, note = part.real, part.imag
            change = sum(terms, note)
            total = x + change
            error = lax.stop_gradient(change - (total - x))
            # A sum never returns from infinity or NaN, so the first failure is the one that stays.
            failure = jnp.where(jnp.isfinite(x), steps_done, note)
            new = total, jnp.where(jnp.isfinite(total), error, failure)
            if active is None:
                return lax.complex(*new)
            return lax.complex(jnp.where(active, new[0], x), jnp.where(active, new[1], note))

        if self.parts[0].ndim == 1:
            return State(tuple(map(add_to, self.parts, *terms)))
        return State((add_to(*self.parts, *terms),))


def shown(values: Array, state_shape: tuple[int, ...]) -> Array:
    """Values of shape (d, paths) as users see them: paths first, and failed paths all NaN."""
    sound = jnp.isfinite(values).all(axis=0, keepdims=True)
    return jnp.where(sound, values, jnp.nan).T.reshape(-1, *state_shape)
