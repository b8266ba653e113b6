"""A concrete record as pieces of increments, of which only so many are kept in memory."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxsde.fitting.increments import Increments
from jaxsde.numerics.devices import Devices, devices_for, is_cpu, placement, threads_for
from jaxsde.numerics.hosts import Hosts
from jaxsde.numerics.machine import default_device
from jaxsde.numerics.precision import map_in_float64
from jaxsde.series.block import Piece
from jaxsde.series.series import Series, spread_positions

SMALL_SAMPLE = 2**12
_CPU_PIECE, _ACCELERATOR_PIECE = 2**15, 2**19  # Numbers. One length, so that no data recompile.
_PIECES_IN_A_TASK = 32  # Few enough for Ctrl-C and for an even load.
_ACCELERATOR_CHUNK = 2**19
_MOST_KEPT, _MOST_KEPT_ON_EACH = 2**22, 2**26  # Numbers. The rest is read again at each pass.
_MOST_ON_HOST, _LEAST_FOR_EACH = 2**18, 2**22  # Numbers, times the parameters.


class Batch(NamedTuple):
    """Valid increments, padded to the length of a piece."""

    increments: Increments
    size: int


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """All increments of a series, or those that start at `positions`.

    Attributes:
        timed: Whether the model needs the time at which each starts.
        hosts: The devices that hold its pieces, each an equal part of every piece.
        chunk: How many a kernel takes at once.
    """

    series: Series
    timed: bool
    hosts: Hosts
    chunk: int
    positions: np.ndarray | None = None
    _kept: dict[int, Batch] = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def of(cls, series: Series, timed: bool, n_parameters: int, devices: Any) -> Self:
        work = len(series) * series.components * max(n_parameters, 1)
        hosts = Hosts.of(
            devices_for(devices, work, most_on_host=_MOST_ON_HOST, least_for_each=_LEAST_FOR_EACH)
        )
        return cls(
            series, timed, hosts, chunk_length(series.components, n_parameters, hosts.local[0])
        )

    @cached_property
    def devices(self) -> Devices:
        """Those of this process."""
        return self.hosts.local

    @cached_property
    def count(self) -> int:
        return int(self.total(lambda batch: batch.size))

    @cached_property
    def alone(self) -> "Record":
        """For work that the other processes may not join."""
        return self if self.hosts.count == 1 else dataclasses.replace(self, hosts=self.hosts.alone)

    @cached_property
    def small_sample(self) -> "Record":
        return self.sample(SMALL_SAMPLE) if self.count > 2 * SMALL_SAMPLE else self

    def sample(self, count: int) -> "Record":
        """About `count` increments from all over."""
        places = spread_positions(self._n_starts, count * self._n_starts // self.count)
        return dataclasses.replace(
            self.alone, positions=places if self.positions is None else self.positions[places]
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

    def n_chunks(self, batch: Batch) -> int:
        return -(-batch.size // self.chunk)

    def total[Result](self, work: Callable[[Batch], Result], add: Any = operator.add) -> Result:
        """The sum over the pieces, which the processes share if there are enough for all."""
        n, length = self._n_starts, self._length
        # Hosts with unequal devices have pieces of unequal lengths, which all divide this.
        unit = length // len(self.devices) * math.lcm(*self.hosts.sizes.values())
        hosts = self.hosts if all(self.hosts.shares(n, unit)) else self.hosts.alone
        return hosts.summed(reduce(add, self.map(work, hosts.share(n, unit)[::length])), add)

    def map[Result](
        self, work: Callable[[Batch], Result], starts: range | None = None
    ) -> Iterator[Result]:
        """For each piece in order, on threads."""
        starts = starts or self.piece_starts
        n_threads = threads_for(self.devices, len(starts))
        if n_threads <= 1:
            return (work(self._batch(start)) for start in starts)

        def task(part: np.ndarray) -> list[Result]:
            return [work(self._batch(start)) for start in part.tolist()]

        n_tasks = n_threads * -(-len(starts) // (_PIECES_IN_A_TASK * n_threads))
        done = map_in_float64(task, np.array_split(starts, n_tasks), n_threads, self.devices[0])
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
        padded = valid.padded(self._length, self.chunk)
        places = jax.tree.map(partial(placement, self.devices), padded.specs)
        return Batch(jax.device_put(padded, places), valid.size)

    def _batch(self, start: int) -> Batch:
        if (batch := self._kept.get(start)) is None:
            batch = self.batch_of(self.piece(start))
            most = _MOST_KEPT if is_cpu(self.devices) else _MOST_KEPT_ON_EACH * len(self.devices)
            if len(self._kept) * self._length * self.series.components < most:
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
        numbers = _CPU_PIECE if is_cpu(self.devices) else _ACCELERATOR_PIECE
        each = max(numbers >> (self.series.components - 1).bit_length(), self.chunk)
        return each * len(self.devices)


def chunk_length(components: int, n_directions: int = 1, device: Any = None) -> int:
    """A power of two at which a kernel's arrays stay in the cache, or fill an accelerator."""
    most = 2**11 if (device or default_device()).platform == "cpu" else _ACCELERATOR_CHUNK
    size = components**2 * max(n_directions, 1)
    return max(min(most, (most * 2**5) >> (size - 1).bit_length()), 16)
