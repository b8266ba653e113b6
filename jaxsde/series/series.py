"""A record as one sequence of samples, in which NaN stands at each gap and join."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsde.numerics.arrays import is_traced
from jaxsde.series.block import Block, Piece, infinite_value
from jaxsde.series.sampling import Sampling

_GOLDEN = (5**0.5 - 1) / 2
_EXCERPT = 2**12
_POSITIONS_AT_ONCE = 256  # Of a mapped file. Each can bring in megabytes.


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """Two neighbours that are not NaN form an increment, so none can cross a gap or a join.

    Attributes:
        state_shape: `()` or `(components,)`.
        resolution: The relative spacing of the floating-point numbers that held the values.
    """

    blocks: tuple[Block, ...]
    sampling: Sampling
    state_shape: tuple[int, ...]
    resolution: float

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def components(self) -> int:
        return self.blocks[0].values.shape[2]

    @property
    def is_traced(self) -> bool:
        return is_traced([block.values for block in self.blocks])

    @property
    def longest(self) -> int:
        """No stretch without a gap has more samples than this."""
        return max(len(block.values) for block in self.blocks)

    @property
    def time_span(self) -> tuple[float, float]:
        dt = self.sampling.dt
        times = [
            block.times(np.array([0, len(block.values) - 1]), dt) if block.t is None else block.t
            for block in self.blocks
            if len(block.values) > 1
        ]
        return float(min(map(np.min, times))), float(max(map(np.max, times)))

    def read(self, start: int, out: Piece) -> np.ndarray:
        """Fill `out` with the samples from position `start` on, and with gaps past the end.

        Returns the least and the greatest value of each component, `(2, components)`.
        """
        stop = start + out.x.shape[1]
        for block, first in self._blocks_between(start, stop):
            low, high = max(start, first), min(stop, first + len(block))
            block.read(low - first, self.sampling.dt, out.part(low - start, high - start))
        for array in out.part(max(len(self) - start, 0)):
            if array is not None:
                array[...] = np.nan
        extremes = np.array([np.fmin.reduce(out.x, axis=1), np.fmax.reduce(out.x, axis=1)])
        if np.isinf(extremes).any():
            position = start + int(np.isinf(out.x).any(axis=0).argmax())
            raise infinite_value(self.place(position))
        return extremes

    def place(self, position: int) -> str:
        """Where a sample stands in the data as the user gave them."""
        ((block, first),) = self._blocks_between(position, position + 1)
        return block.place(position - first)

    def piece(self, start: int, length: int, *, timed: bool = False) -> Piece:
        out = Piece.empty(self.components, length, timed=timed)
        self.read(start, out)
        return out

    def traced(self) -> Piece:
        x, t = zip(*(block.traced(self.sampling.dt) for block in self.blocks), strict=True)
        return Piece(jnp.concatenate(x, axis=1), np.concatenate(t))

    def windows(self, count: int, length: int) -> np.ndarray:
        """Up to `count` runs of `length` samples from all over: `(components, length, runs)`."""
        if len(self) <= count:
            x = self.piece(0, len(self) + length - 1).x
            return np.array([x[:, i : i + len(self)] for i in range(length)]).swapaxes(0, 1)
        return self.runs_at(spread_positions(len(self), count), length).x

    def excerpt(self) -> Any:
        """Enough to tell two records apart, short of reading them."""
        return len(self), self.sampling.dt, self.windows(_EXCERPT, 2)

    def runs_at(self, starts: np.ndarray, length: int, *, timed: bool = False) -> Piece:
        """Samples `(components, length, runs)` from sorted starts, and times `(length, runs)`."""
        parts, times = [], []
        for block, first in self._blocks_between(0, len(self)):
            own = starts[slice(*np.searchsorted(starts, [first, first + len(block)]))] - first
            at_once = _POSITIONS_AT_ONCE if isinstance(block.values, np.memmap) else len(starts)
            for i in range(0, len(own), at_once):
                parts.append(block.take(own[i : i + at_once], length))
            if timed:
                rows = own % (len(block.values) + 1) + np.arange(length)[:, None]
                times.append(block.times(rows, self.sampling.dt))
        x = np.concatenate(parts, axis=-1)
        x[np.isinf(x)] = np.nan  # `read` reports these.
        return Piece(x, np.concatenate(times, axis=-1) if timed else None)

    def tail(self, length: int) -> "Series":
        """A copy of the last samples, for `then`."""
        start = max(len(self) - length, 0)
        x, t = self.piece(start, len(self) - start, timed=True)
        return dataclasses.replace(self, blocks=(Block(x.T[:, None], t),))

    def then(self, other: "Series", *, continues: bool) -> "Series":
        """This series and the next, which is a single block if it `continues` this one."""
        if other.state_shape != self.state_shape:
            raise ValueError(
                f"These samples have shape {other.state_shape}, and earlier ones had "
                f"{self.state_shape}."
            )
        sampling, is_joined = self.sampling.then(other.sampling, continues=continues)
        between = () if is_joined else (Block.gap(self.components),)
        later = other.blocks
        if continues:
            last, dt = self.blocks[-1], self.sampling.dt
            end = float(last.times(np.array(len(last.values) - 1), dt))
            later = (later[0].starting_at(end + self.sampling.interval_to(other.sampling)),)
        blocks = (*self.blocks, *between, *later)
        return Series(blocks, sampling, self.state_shape, max(self.resolution, other.resolution))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(map(len, self.blocks))]

    def _blocks_between(self, start: int, stop: int) -> Iterator[tuple[Block, int]]:
        first = bisect.bisect_right(self._starts, start) - 1
        last = min(bisect.bisect_left(self._starts, stop), len(self.blocks))
        return zip(self.blocks[first:last], self._starts[first:last], strict=True)


def spread_positions(length: int, count: int) -> np.ndarray:
    """Ascending, from all over. Even strides could fall in step with a period, or with segments."""
    stratum = np.arange(count)
    return ((stratum + np.modf(stratum * _GOLDEN)[0]) * (length / count)).astype(np.int64)
