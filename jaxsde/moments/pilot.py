"""A few thousand samples and the bins that they suggest, before the one pass over all."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxsde.moments.axis import Axis
from jaxsde.series.checks import constant_series
from jaxsde.series.series import Series

_SIZE = 2**13
_SCANNED_PIECE = 2**17
_FOR_EACH_QUANTILE, _MOST_FOR_QUANTILES = 2000, 2**20
_LEAST_VALUES = 256
_BULK = 0.02  # No more than this share at either end can be outliers.
_FENCE = 3.0  # An empty stretch this many times the range of the rest sets outliers apart.
_OUTER_SAMPLES, _OUTER_SHARE = 50, (0.002, 0.05)  # What lies beyond the equal bins, on each side.
_MOST_BINS = {1: 40, 2: 20, 3: 12}
_MOST_KERNEL_BINS = {1: 400, 2: 80, 3: 32}
_BINS_IN_A_BANDWIDTH = 3


class _Bulk(NamedTuple):
    values: np.ndarray  # Sorted, and without the outliers.
    fences: tuple[float, float]


class Pilot:
    def __init__(self, series: Series) -> None:
        self.series = series
        self._bulks: dict[int, _Bulk] = {}

    def has_negatives(self, component: int) -> bool:
        return bool((self._values[component] < 0).any())

    def default_count(
        self, component: int, span: Sequence[float] | None, bandwidth: float | None
    ) -> int:
        d = self.series.components
        count = int(np.clip(round(self._n_known ** (1 / (d + 2))), 1, _MOST_BINS[d]))
        if bandwidth is None:
            return count
        width = np.ptp(self._bulk(component).values if span is None else span)
        return int(np.clip(_BINS_IN_A_BANDWIDTH * width / bandwidth, count, _MOST_KERNEL_BINS[d]))

    def edges(
        self, component: int, count: int, *, quantiles: bool
    ) -> tuple[np.ndarray, tuple[float, float]]:
        """Edges that span the bulk of the data, and the fences to which the outer bins reach."""
        values, fences = self._bulk(component)
        if quantiles:
            size = min(max(_FOR_EACH_QUANTILE * count, _SIZE), _MOST_FOR_QUANTILES)
            values = _bulk_of(self._known(size)[component]).values
            values = values[(values > fences[0]) & (values < fences[1])]
            places = np.arange(count + 1) * len(values) // count
            return np.unique(values[np.minimum(places, len(values) - 1)]), fences
        least, most = _OUTER_SHARE
        beyond = int(len(values) * min(max(_OUTER_SAMPLES / self._n_known, least), most))
        beyond *= bool(values[beyond] < values[-1 - beyond])
        return np.unique(np.linspace(values[beyond], values[-1 - beyond], count + 1)), fences

    def windows(self, length: int, axes: Sequence[Axis]) -> np.ndarray:
        """Short runs of samples, `(components, length, runs)`, with outliers as gaps."""
        x = self.series.windows(_SIZE, length)
        for i, axis in enumerate(axes):
            if axis.period is None:
                low, high = self._bulk(i).fences
                x[i, (x[i] < low) | (x[i] > high)] = np.nan
        return x

    @cached_property
    def _sampled(self) -> np.ndarray:
        return _without_gaps(self.series.windows(_SIZE, 1)[:, 0])

    @cached_property
    def _n_known(self) -> float:
        return max(self._sampled.shape[1] * max(len(self.series) / _SIZE, 1), 1)

    @cached_property
    def _values(self) -> np.ndarray:
        return self._known(_SIZE)

    def _known(self, size: int) -> np.ndarray:
        """Samples that are not gaps, `(components, samples)`."""
        series = self.series
        x = self._sampled if size == _SIZE else _without_gaps(series.windows(size, 1)[:, 0])
        if len(series) > size and (x.shape[1] < _LEAST_VALUES or _is_mostly_one_value(x)):
            x = self._scanned(size)
        if x.shape[1] < 2:
            raise ValueError(f"Too few samples: the data hold {x.shape[1]} that are not gaps.")
        return x

    def _scanned(self, size: int) -> np.ndarray:
        """For a record that is nearly all gaps or one value. It keeps each piece's extremes."""
        starts, parts = range(0, len(self.series), _SCANNED_PIECE), []
        for start in starts:
            x = _without_gaps(self.series.piece(start, _SCANNED_PIECE).x)
            if x.size:
                every = max(x.shape[1] * len(starts) // size, 1)
                parts += [x[:, ::every].copy(), x[:, [*x.argmin(axis=1), *x.argmax(axis=1)]]]
        return np.concatenate([self._sampled, *parts], axis=1)

    def _bulk(self, component: int) -> _Bulk:
        if component not in self._bulks:
            bulk = self._bulks[component] = _bulk_of(self._values[component])
            if bulk.values[0] == bulk.values[-1]:
                raise constant_series(component, self.series.state_shape)
        return self._bulks[component]


def _is_mostly_one_value(x: np.ndarray) -> bool:
    n_outer = math.ceil(_BULK * x.shape[1])
    ordered = np.sort(x)
    return bool((ordered[:, n_outer] == ordered[:, -1 - n_outer]).any())


def _without_gaps(x: np.ndarray) -> np.ndarray:
    is_gap = np.isnan(x).any(axis=0)
    return x[:, ~is_gap] if is_gap.any() else x


def _bulk_of(values: np.ndarray) -> _Bulk:
    """Tails stay, however long, as far as the values follow on without a wide empty stretch."""
    values = np.sort(values)
    n_outer = math.ceil(_BULK * len(values)) if len(values) >= 8 else 0
    low, high = values[n_outer], values[-1 - n_outer]
    if low == high:
        n_outer, low, high = 0, values[0], values[-1]

    def reach(outward: np.ndarray, far_side: float) -> tuple[int, float]:
        fences = outward + _FENCE * (outward - far_side)
        is_apart = np.abs(outward[1:] - far_side) >= np.abs(fences[:-1] - far_side)
        n_kept = int(is_apart.argmax()) if is_apart.any() else n_outer
        return n_outer - n_kept, float(fences[n_kept])

    below, low_fence = reach(values[n_outer::-1], high)
    above, high_fence = reach(values[-1 - n_outer :], low)
    return _Bulk(values[below : len(values) - above], (low_fence, high_fence))
