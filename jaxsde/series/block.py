"""Samples as the user holds them, read as one sequence without copying the whole."""

import dataclasses
import mmap
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jaxsde.numerics.arrays import AnyArray, aligned_empty

_LARGE_MAP_BYTES = 2**28


class Piece(NamedTuple):
    """Consecutive samples. NaN in `x` is a gap, and the time of a gap means nothing."""

    x: Any  # (components, samples)
    t: Any  # (samples,), or None where the reader has no use for times.

    @classmethod
    def empty(cls, components: int, length: int, *, timed: bool) -> Self:
        t = aligned_empty((length,), np.float64) if timed else None
        return cls(aligned_empty((components, length), np.float64), t)

    def part(self, start: int, stop: int | None = None) -> "Piece":
        return Piece(self.x[:, start:stop], None if self.t is None else self.t[start:stop])


@dataclasses.dataclass(frozen=True, eq=False)
class Block:
    """Paths that share their times. In the sequence they follow each other, one gap apart."""

    values: AnyArray  # (times, paths, components), of any real dtype.
    t: np.ndarray | None = None  # Without it, the times are `t0 + row * dt`.
    t0: float = 0.0
    name: str = "the data"
    row_place: Callable[[int], str] | None = None  # If the rows are not the user's own.

    @classmethod
    def gap(cls, components: int) -> Self:
        return cls(np.full((1, 1, components), np.nan))

    def __len__(self) -> int:
        n_times, n_paths, _ = self.values.shape
        return (n_times + 1) * n_paths - 1

    def read(self, start: int, dt: float, out: Piece) -> None:
        """Fill `out` with the samples from position `start` on."""
        n_times, done, length = len(self.values), 0, out.x.shape[1]
        while done < length:
            path, row = divmod(start + done, n_times + 1)
            n_paths = 1 if row else max((length - done) // (n_times + 1), 1)
            n_rows = min(n_times + 1 - row, length - done)
            target = out.part(done, done + n_paths * n_rows)
            x = target.x.reshape(-1, n_paths, n_rows)
            source = self.values[row : row + n_rows, path : path + n_paths]
            x[..., : len(source)], x[..., len(source) :] = source.T, np.nan
            if target.t is not None:
                target.t.reshape(n_paths, n_rows)[:] = self.times(np.arange(row, row + n_rows), dt)
            done += n_paths * n_rows
        _release_pages(self.values)

    def take(self, starts: np.ndarray, length: int) -> np.ndarray:
        """`(components, length, starts)`: the samples from each start to its path's end."""
        n_times = len(self.values)
        path, row = np.divmod(starts, n_times + 1)
        rows = row + np.arange(length)[:, None]
        is_past = rows >= n_times
        rows[is_past] = 0
        values = np.asarray(self.values)
        taken = values[:, 0][rows] if values.shape[1] == 1 else values[rows, path]
        x = np.moveaxis(taken, -1, 0).astype(np.float64, copy=False)
        x[:, is_past] = np.nan
        _release_pages(self.values)
        return x

    def traced(self, dt: float) -> Piece:
        """The whole sequence, for values that JAX is tracing."""
        n_times, n_paths, components = self.values.shape
        x = jnp.asarray(self.values, jnp.result_type(self.values, float)).T
        x = jnp.pad(x, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan).reshape(components, -1)
        t = np.tile(self.times(np.arange(n_times + 1), dt), n_paths)
        return Piece(x, t).part(0, len(self))

    def times(self, rows: np.ndarray, dt: float) -> np.ndarray:
        return self.t0 + rows * dt if self.t is None else self.t.take(rows, mode="clip")

    def starting_at(self, t0: float) -> "Block":
        t = None if self.t is None else self.t + (t0 - self.t[0])
        return dataclasses.replace(self, t=t, t0=t0)

    def place(self, position: int) -> str:
        path, row = divmod(position, len(self.values) + 1)
        if self.row_place:
            return self.row_place(row)
        return f"row {row} of " + (f"path {path}" if self.values.shape[1] > 1 else self.name)


def infinite_value(place: str) -> ValueError:
    return ValueError(f"There is an infinite value in {place}. Mark a gap with NaN.")


def _release_pages(values: Any) -> None:
    """Pages of a mapped file count as the process's memory until the system is told otherwise."""
    # A copy-on-write map holds its changes in those pages.
    if isinstance(values, np.memmap) and values.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(values, np.ndarray):
            values = values.base
        if isinstance(values, mmap.mmap) and len(values) > _LARGE_MAP_BYTES:
            values.madvise(mmap.MADV_DONTNEED)
