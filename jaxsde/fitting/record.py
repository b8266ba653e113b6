"""A concrete record as pieces of increments, of which only so many are kept in memory."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxsde.fitting.increments import Increments
from jaxsde.numerics.machine import core_count, default_device
from jaxsde.numerics.precision import map_in_float64
from jaxsde.series.block import Piece
from jaxsde.series.series import Series, spread_positions

Result = TypeVar("Result")

SMALL_SAMPLE = 2**12
_CPU_PIECE, _ACCELERATOR_PIECE = 2**15, 2**19  # Numbers. One length, so that no data recompile.
_PIECES_IN_A_TASK = 32  # Few enough for Ctrl-C and for an even load.
_MOST_KEPT = 2**22  # Numbers. The rest is read again at each pass.


class Batch(NamedTuple):
    """Valid increments, padded to the length of a piece."""

    increments: Increments
    size: int


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """All increments of a series, or those that start at `positions`.

    Attributes:
        timed: Whether the model needs the time at which each starts.
        chunk: How many a kernel takes at once.
    """

    series: Series
    timed: bool
    chunk: int
    positions: np.ndarray | None = None
    _kept: dict[int, Batch] = dataclasses.field(default_factory=dict, init=False)

    @cached_property
    def count(self) -> int:
        return sum(self.map(lambda batch: batch.size))

    @cached_property
    def small_sample(self) -> "Record":
        return self.sample(SMALL_SAMPLE) if self.count > 2 * SMALL_SAMPLE else self

    def sample(self, count: int) -> "Record":
        """About `count` increments from all over."""
        places = spread_positions(self._n_starts, count * self._n_starts // self.count)
        return dataclasses.replace(
            self, positions=places if self.positions is None else self.positions[places]
        )

    def drawn(self, count: int, generator: np.random.Generator) -> Increments:
        """Exactly `count` valid increments at random, with replacement."""
        parts: list[Increments] = []
        while (missing := count - sum(each.size for each in parts)) > 0:
            n_drawn = min(missing * self._n_starts // self.count + 16, max(count, _MOST_KEPT))
            parts.append(self.at(np.sort(generator.integers(self._n_starts, size=n_drawn))).valid())
        joined = jax.tree.map(
            lambda *each: np.concatenate(each, -1) if each[0].ndim else each[0], *parts
        )
        order = generator.permutation(joined.size)[:count]
        return joined.map(lambda each: each[..., order])

    def map(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        """For each piece in order, on threads."""
        starts = self.piece_starts
        n_threads = min(core_count(), len(starts))
        if n_threads <= 1:
            return (work(self._batch(start)) for start in starts)

        def task(part: np.ndarray) -> list[Result]:
            return [work(self._batch(start)) for start in part.tolist()]

        n_tasks = n_threads * -(-len(starts) // (_PIECES_IN_A_TASK * n_threads))
        done = map_in_float64(task, np.array_split(starts, n_tasks), n_threads, default_device())
        return itertools.chain.from_iterable(done)

    def read(self, start: int = 0, stop: int | None = None) -> Increments:
        """In NumPy, with those that are not valid."""
        stop = self._n_starts if stop is None else min(stop, self._n_starts)
        if self.positions is not None:
            return self.at(self.positions[start:stop])
        piece = self.series.piece(start, stop - start + 1, timed=self._needs_times)
        return Increments.along(piece, self.series.sampling, timed=self.timed)

    def piece(self, start: int) -> Increments:
        """`read` for the piece at one of `piece_starts`."""
        return self.read(start, start + self._length)

    def at(self, positions: np.ndarray) -> Increments:
        """Those that start at ascending positions of the series."""
        x, t = self.series.runs_at(positions, 2, timed=self._needs_times)
        first, second = (Piece(x[:, i], None if t is None else t[i]) for i in (0, 1))
        return Increments.between(first, second, self.series.sampling, timed=self.timed)

    @property
    def piece_starts(self) -> range:
        return range(0, self._n_starts, self._length)

    def batch_of(self, increments: Increments) -> Batch:
        valid = increments.valid()
        return Batch(jax.device_put(valid.padded(self._length, self.chunk)), valid.size)

    def _batch(self, start: int) -> Batch:
        if (batch := self._kept.get(start)) is None:
            batch = self.batch_of(self.piece(start))
            if start * self.series.components < _MOST_KEPT:
                self._kept[start] = batch
        return batch

    @property
    def _n_starts(self) -> int:
        return len(self.series) - 1 if self.positions is None else len(self.positions)

    @property
    def _needs_times(self) -> bool:
        return self.timed or not self.series.sampling.is_regular

    @cached_property
    def _length(self) -> int:
        numbers = _CPU_PIECE if default_device().platform == "cpu" else _ACCELERATOR_PIECE
        return max(numbers >> (self.series.components - 1).bit_length(), self.chunk)


def chunk_length(components: int, n_directions: int = 1) -> int:
    """A power of two at which a kernel's arrays stay in the cache, or fill an accelerator."""
    most = 2**11 if default_device().platform == "cpu" else 2**16
    size = components**2 * n_directions
    return max(min(most, (most * 2**5) >> (size - 1).bit_length()), 16)
