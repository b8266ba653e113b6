"""The pairs of neighboring samples whose likelihoods are summed."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsde.numerics.arrays import aligned_empty, namespace
from jaxsde.numerics.devices import SHARED, split_along
from jaxsde.series.block import Piece
from jaxsde.series.sampling import Sampling


class Increments(NamedTuple):
    """Increments along the last axis. One that is not valid is a copy of one that is.

    A NaN in its place would reach the gradient through any mask. `t` and `dt` are scalars where
    the model has no use for times, or the intervals are all the same.
    """

    x: Any  # (components, n), the starts.
    dx: Any
    t: Any
    dt: Any
    is_valid: Any

    @classmethod
    def between(cls, first: Piece, second: Piece, sampling: Sampling, *, timed: bool) -> Self:
        xp, dx = namespace(first.x), second.x - first.x
        t = first.t if timed else np.zeros(())
        dt = np.asarray(sampling.dt) if sampling.is_regular else second.t - first.t
        return cls(first.x, dx, t, dt, ~xp.isnan(dx).any(axis=0))

    @classmethod
    def along(cls, piece: Piece, sampling: Sampling, *, timed: bool) -> Self:
        return cls.between(piece.part(0, -1), piece.part(1), sampling, timed=timed)

    @property
    def size(self) -> int:
        return self.is_valid.shape[-1]

    @property
    def specs(self) -> Self:
        """How devices share them."""
        return jax.tree.map(lambda each: split_along(each.ndim - 1) if each.ndim else SHARED, self)

    def own_chunks(self, place: Any, n_chunks: Any, chunk: int) -> Any:
        """For the part on the device at `place`: how many of the first `n_chunks` lie in it."""
        room = self.size // chunk
        if isinstance(place, int):
            return n_chunks
        return jnp.clip(n_chunks - place * room, 0, room)

    def map(self, function: Any) -> Self:
        """Apply a function to each array that has an entry for each increment."""
        return jax.tree.map(lambda each: function(each) if each.ndim else each, self)

    def part(self, start: int, stop: int) -> Self:
        return self.map(lambda each: each[..., start:stop])

    def valid(self) -> Self:
        """Of NumPy arrays, those that are valid."""
        return self if self.is_valid.all() else self.map(lambda each: each[..., self.is_valid])

    def padded(self, size: int, chunk: int) -> Self:
        """Valid NumPy increments in arrays of `size`, which are set up to the end of a chunk."""
        n = self.size

        def pad(array: np.ndarray) -> np.ndarray:
            out = aligned_empty((*array.shape[:-1], size), array.dtype)
            out[..., :n], out[..., n : n + -n % chunk] = array, array[..., :1]
            return out

        padded = self.map(pad)
        padded.is_valid[n:] = False
        return padded

    def mended(self, chunk: int) -> Self:
        """In JAX, as whole chunks, and with copies in the places of gaps."""
        extra = -self.size % chunk
        padded = self.map(lambda each: jnp.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, extra)]))
        is_valid, first = padded.is_valid, jnp.argmax(padded.is_valid)
        mended = padded.map(lambda each: jnp.where(is_valid, each, each[..., first, None]))
        return mended._replace(is_valid=is_valid)

    def chunk(self, index: Any, length: int) -> Self:
        return self.map(
            lambda each: lax.dynamic_slice_in_dim(
                each, index * length, length, -1, allow_negative_indices=False
            )
        )
