"""From the many ways of asking for bins to their axes."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from jaxsde.moments.axis import Axis
from jaxsde.moments.pilot import Pilot
from jaxsde.numerics.arguments import positive_number, whole_number
from jaxsde.numerics.binning import MOST_BINS, read_edges

_NO_FENCES = -math.inf, math.inf


class Binning(NamedTuple):
    """Each is one value for all components, or a sequence with one for each."""

    bins: Any = None
    range: Any = None
    bandwidth: Any = None
    period: Any = None
    quantiles: bool = False

    def axes(self, d: int, pilot: Pilot | None) -> tuple[tuple[Axis, ...], np.ndarray | None]:
        """The axes, and the fences beyond which samples are outliers, if there are any."""
        is_one_range = _is_flat(self.range) and len(self.range) == 2
        bins = [self.bins] * d if _is_edges(self.bins, d) else _for_each("bins", self.bins, d)
        ranges = [self.range] * d if is_one_range else _for_each("range", self.range, d)
        bandwidths = _positive_for_each("bandwidth", self.bandwidth, d)
        if None in bandwidths and any(bandwidths):
            raise ValueError("Give a bandwidth for every component, or for none.")
        periods = _positive_for_each("period", self.period, d)
        single = map(Binning, bins, ranges, bandwidths, periods, [self.quantiles] * d)
        axes, fences = zip(*(each._axis(i, pilot) for i, each in enumerate(single)), strict=True)
        return axes, None if set(fences) == {_NO_FENCES} else np.transpose(fences)

    def _axis(self, component: int, pilot: Pilot | None) -> tuple[Axis, tuple[float, float]]:
        bins, span, bandwidth, period, quantiles = self
        is_count = not _is_sequence(bins)
        if is_count and bins is not None:
            bins = whole_number("bins", bins, 1, MOST_BINS)
        is_free = is_count and span is None and period is None
        if quantiles and not is_free:
            raise ValueError("quantiles=True takes a count of bins, and no range or period.")
        if pilot is None and (is_free or bins is None):
            raise ValueError(
                "The data cannot be seen in advance here, so give the edges as `bins`, or a "
                "count of bins with range=(low, high)."
            )
        if is_count and span is None and period is not None:
            low = -period / 2 if pilot and pilot.has_negatives(component) else 0
            span = low, low + period
        if pilot and bins is None:
            bins = pilot.default_count(component, span, bandwidth)
        if pilot and is_free:
            edges, fences = pilot.edges(component, bins, quantiles=quantiles)
            return Axis.of(edges, reach=fences, bandwidth=bandwidth), fences
        return Axis.of(read_edges(bins, span), period=period, bandwidth=bandwidth), _NO_FENCES


def read_windows(windows: Any, dt: float, span: tuple[float, float] | None) -> tuple[Axis, float]:
    """The axis of time in units of `dt`, and the time from which it counts."""
    is_count = not _is_sequence(windows)
    if is_count and span is None:
        raise ValueError("The end of a stream is not known, so give the edges of the windows.")
    try:
        edges = read_edges(windows, span if is_count else None)
    except ValueError as error:
        raise ValueError(f"`windows` are bins of time. {error}") from None
    epoch = float(edges[np.isfinite(edges)][:1].sum())
    # Lowered a little, so that rounding cannot put a time on an edge into the window before.
    return Axis.of((edges - epoch) / dt - 1e-3), epoch


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _is_flat(value: Any) -> bool:
    if getattr(value, "ndim", 0) == 1 and value.dtype != object:
        return True
    return _is_sequence(value) and not any(each is None or _is_sequence(each) for each in value)


def _is_edges(bins: Any, components: int) -> bool:
    """As in NumPy, one integer for each component is a list of counts."""
    return _is_flat(bins) and not (
        len(bins) == components and all(isinstance(each, numbers.Integral) for each in bins)
    )


def _for_each(name: str, value: Any, components: int) -> list[Any]:
    if not _is_sequence(value):
        return [value] * components
    if len(value) != components:
        raise ValueError(
            f"{name} has {len(value)} entries, for {components} components: {value!r}."
        )
    return list(value)


def _positive_for_each(name: str, value: Any, components: int) -> list[float | None]:
    values = _for_each(name, value, components)
    return [None if each is None else positive_number(name, each) for each in values]
