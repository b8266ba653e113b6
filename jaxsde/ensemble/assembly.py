"""Results that arrive in pieces, from tiles of paths and segments of time."""

import threading
from typing import Any

import jax
import numpy as np

from jaxsde.ensemble.clock import Times
from jaxsde.ensemble.recorders.protocol import Record
from jaxsde.numerics.arrays import aligned_empty


class Assembly:
    """A pytree of arrays whose leading axes have the lengths `extent`. Threads may share it.

    Pieces are copied straight to their place, so the result is never held twice.
    """

    def __init__(self, *extent: int) -> None:
        self.tree: Any = None
        self._extent = extent
        self._lock = threading.Lock()

    def put(self, piece: Any, *place: range) -> None:
        """Store the part of `piece` that fits `place`, a range along each leading axis."""
        leaves = jax.tree.leaves(piece)
        if all(
            leaf.shape[: len(place)] == self._extent == tuple(map(len, place)) for leaf in leaves
        ):
            self.tree = piece  # It is the whole, so it can stay on its device.
            return
        with self._lock:
            if self.tree is None:
                self.tree = jax.tree.map(self._allocate, piece)
        source = tuple(slice(len(each)) for each in place)
        target = tuple(slice(each.start, each.stop) for each in place)
        for whole, leaf in zip(jax.tree.leaves(self.tree), leaves, strict=True):
            whole[target] = np.asarray(leaf)[source]

    def get(self, *place: range) -> Any:
        """What has been put in a place."""
        index = tuple(slice(each.start, each.stop) for each in place)
        return jax.tree.map(lambda whole: np.asarray(whole)[index], self.tree)

    def _allocate(self, piece: jax.Array) -> np.ndarray:
        return aligned_empty(self._extent + piece.shape[len(self._extent) :], piece.dtype)


class RecordAssembly:
    """One recorder's state and rows: for each of `n_paths`, or without it for a statistic.

    `values` holds the lengths of the axes that come first: for a tile's devices, and for a sweep.
    """

    def __init__(self, times: Times, values: tuple[int, ...], n_paths: int | None = None) -> None:
        self.times = times
        self._values = tuple(map(range, values))
        self._path_axis = () if n_paths is None else (n_paths,)
        time_axis = () if times.every is None else (len(times),)
        self._state = Assembly(*values, *self._path_axis)
        self._rows = Assembly(*values, *time_axis, *self._path_axis)

    @property
    def record(self) -> Record:
        return Record(self._state.tree, self._rows.tree)

    def put_rows(self, rows: Any, numbers: range, paths: range) -> None:
        """Store the first rows of a buffer as the rows with these numbers."""
        if self.times.every is not None:
            self._rows.put(rows, *self._place(paths, numbers))

    def put_end(self, record: Record, paths: range) -> None:
        """Store the last state, and the row of a recorder that looks only at the end."""
        self._state.put(record.state, *self._place(paths))
        if self.times.every is None:
            self._rows.put(record.rows, *self._place(paths))

    def get_rows(self, numbers: range, paths: range) -> Any:
        return self._rows.get(*self._place(paths, numbers))

    def get(self, paths: range) -> Record:
        numbers = () if self.times.every is None else (range(len(self.times)),)
        rows = self._rows.get(*self._place(paths, *numbers))
        return Record(self._state.get(*self._place(paths)), rows)

    def _place(self, paths: range, *numbers: range) -> tuple[range, ...]:
        return *self._values, *numbers, *((paths,) if self._path_axis else ())
