"""Kramers-Moyal estimation from data that arrive in chunks."""

import copy
import dataclasses
import math
from typing import Any, Self

import numpy as np

from jaxsde.moments.bins import Binning
from jaxsde.moments.layout import Layout
from jaxsde.moments.options import Options
from jaxsde.moments.passes import Totals, sum_series
from jaxsde.moments.result import KramersMoyalResult
from jaxsde.numerics.arguments import whole_number
from jaxsde.numerics.devices import read_devices
from jaxsde.series.read import is_one_stretch, read_series
from jaxsde.series.sampling import Sampling, TimeReader
from jaxsde.series.series import Series

_LEAST_BATCH = 2**15  # Smaller chunks are collected first, as a pass has a fixed cost.


class KramersMoyal:
    """Accumulates the sums of `kramers_moyal` chunk by chunk, and is a recorder for `simulate`.

    The arguments are those of `kramers_moyal`. The data cannot be seen in advance, so `bins` are
    edges or come with a `range`, and the default is 4 lags at degree 2. As a recorder it samples
    after each `every` steps, and is itself left unchanged.

    >>> stream = KramersMoyal(bins=[0, 10], dt=0.5, lags=1)
    >>> stream.add([0, 2]).add([4, 6]).result().count
    array([3])
    """

    def __init__(
        self,
        bins: Any,
        range: Any = None,
        *,
        dt: Any = None,
        lags: int | None = None,
        degree: int | None = None,
        order: int = 2,
        bandwidth: Any = None,
        period: Any = None,
        windows: Any = None,
        max_gap: Any = None,
        time_unit: Any = "s",
        every: int = 1,
        devices: Any = None,
    ) -> None:
        binning = Binning(bins, range, bandwidth, period)
        self.options = Options(binning, lags, degree, order, windows)
        self.every = whole_number("every", every, 1)
        self._times = TimeReader(time_unit, max_gap)
        self.dt = None if dt is None else self._times.duration("dt", dt)
        self._devices = devices if devices is None else read_devices(devices)
        self._state: _State | None = None

    def add(self, chunk: Any, *, t: Any = None) -> Self:
        """Add data. An array or pandas object continues the one before it.

        A list of segments or a run stands alone. After an error, nothing has been added.
        """
        if self.every != 1:
            raise ValueError(
                "`every` counts the steps of `simulate`. Thin a chunk before adding it."
            )
        continues = is_one_stretch(chunk)
        if continues and np.shape(chunk)[:1] == (0,):
            return self
        series = read_series(chunk, self.dt, t, self._times)
        if series.is_traced:
            raise ValueError("An accumulator cannot be traced. Call kramers_moyal instead.")
        sampling, state = series.sampling, self._state
        if self.dt is None and sampling.stamps:  # Later chunks need not be as regular as this one.
            sampling = Sampling(1.0, is_regular=False)
        if state is None:
            layout, first = self.options.layout(series.state_shape, sampling), 0
        else:
            layout, first = state.layout, state.n_summed
            _check_sampling(layout, sampling)
            series = state.tail.then(series, continues=continues and state.is_open)
        count = len(series) - layout.form.halo if len(series) > _LEAST_BATCH else 0
        tail = series.tail(len(series) - count)
        totals = state.totals if state else sum_series(layout, series, 0)
        if count:
            totals = totals.plus(sum_series(layout, series, count, first, self._devices))
        self._state = _State(layout, totals, first + count, tail, continues)
        return self

    def merge(self, other: "KramersMoyal") -> "KramersMoyal":
        """A new accumulator with the data of both. No increment joins their records."""
        a, b = self._state, other._state
        if a and b and not a.layout.sums_like(b.layout):
            raise ValueError("Accumulators merge only if their bins, lags and dt are the same.")
        if a and b and a.layout.window and self._times.origin != other._times.origin:
            raise ValueError("These windows count from different first dates. Give `t` as numbers.")
        merged = copy.copy(self if a else other)
        merged._times = copy.copy(merged._times)
        if state := (a.plus(b) if a and b else a or b):
            merged._state = dataclasses.replace(state, is_open=False)
        return merged

    def result(self) -> KramersMoyalResult:
        """The estimate from the data so far. More can be added afterwards."""
        if (state := self._state) is None:
            raise ValueError("Too few samples: nothing has been added.")
        n_breaks, resolution = state.tail.sampling.n_breaks, state.tail.resolution
        return KramersMoyalResult.checked(state.layout, state.ended(), n_breaks, resolution)


@dataclasses.dataclass(frozen=True)
class _State:
    layout: Layout
    totals: Totals
    n_summed: int
    tail: Series  # The samples that have not been summed yet.
    is_open: bool  # Whether the next chunk may continue the tail.

    def plus(self, other: "_State") -> "_State":
        n_breaks = self.tail.sampling.n_breaks + other.tail.sampling.n_breaks
        tail = dataclasses.replace(
            self.tail,
            sampling=dataclasses.replace(self.tail.sampling, n_breaks=n_breaks),
            resolution=max(self.tail.resolution, other.tail.resolution),
        )
        return dataclasses.replace(self, totals=self.totals.plus(other.ended()), tail=tail)

    def ended(self) -> Totals:
        return self.totals.plus(sum_series(self.layout, self.tail, len(self.tail), self.n_summed))


def _check_sampling(layout: Layout, sampling: Sampling) -> None:
    if layout.form.is_regular != sampling.is_regular or not math.isclose(layout.dt, sampling.dt):
        raise ValueError("This chunk is not sampled at the same interval as the earlier ones.")
