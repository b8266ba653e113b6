"""Turns the user's choices into a layout, or into an error that says what to change."""

import dataclasses
import math
import numbers
from typing import Any

import numpy as np

from jaxsde.moments.axis import Axis
from jaxsde.moments.degrees import choose_degrees, default_lags
from jaxsde.moments.layout import Form, Layout
from jaxsde.moments.pilot import Pilot
from jaxsde.moments.sums import table_shapes
from jaxsde.numerics.arguments import positive_number, whole_number
from jaxsde.numerics.binning import MOST_BINS, read_edges
from jaxsde.series.sampling import Sampling

_MOST_COMPONENTS = 3
_MOST_ORDER = 16  # The square of a higher power could overflow.
_MOST_LAGS, _MOST_IRREGULAR_LAGS = 100, 40
_MOST_DEGREE = 8
_MOST_MOMENTS = 1000  # Lags times monomials. Each is a part of the compiled program.
_MOST_SUMS = 2**26
_MOST_KERNEL_BINS = 4096  # Along an axis. The kernel is a dense matrix.
_BLIND_DEGREE = 2  # Where the data cannot be seen first. It is within 1% up to a decay of 0.15.


@dataclasses.dataclass(frozen=True, eq=False)
class Options:
    """The arguments of `kramers_moyal` that do not describe the data."""

    bins: Any = None
    range: Any = None
    quantiles: bool = False
    lags: int | None = None
    degree: int | None = None
    order: int = 2
    bandwidth: Any = None
    period: Any = None
    windows: Any = None

    def __post_init__(self) -> None:
        vars(self)["order"] = whole_number("order", self.order, 2, _MOST_ORDER)
        if self.lags is not None:
            vars(self)["lags"] = whole_number("lags", self.lags, 1, 2**62)
        if self.degree is not None:
            most = min((self.lags or _MOST_LAGS) - 1, _MOST_DEGREE)
            vars(self)["degree"] = whole_number(
                "degree, which is below lags,", self.degree, 0, most
            )

    def layout(
        self,
        state_shape: tuple[int, ...],
        sampling: Sampling,
        longest: float = math.inf,
        time_span: tuple[float, float] | None = None,
        pilot: Pilot | None = None,
    ) -> Layout:
        """`longest` bounds the samples in a row. Without a pilot the bins must be fully given."""
        components = math.prod(state_shape)
        if components > _MOST_COMPONENTS:
            raise ValueError(
                f"The samples have {components:,} components, and the limit is {_MOST_COMPONENTS}. "
                "Time runs along the first axis. If the columns are paths, pass list(x.T)."
            )
        if longest < 2:
            raise ValueError("Too few samples: no two follow each other, so there is no increment.")
        if self.lags is not None and self.lags >= longest:
            raise lag_beyond_record(self.lags)
        axes, fences = self._axes(components, pilot)
        lags, degrees = self._extrapolation(longest, pilot, axes)
        window, epoch = self._window(sampling.dt, time_span)
        form = Form(components, self.order, lags, degrees, sampling.is_regular, window is not None)
        layout = Layout(form, state_shape, axes, sampling.dt, window, epoch, fences)
        _check_size(layout)
        return layout

    def _axes(self, d: int, pilot: Pilot | None) -> tuple[tuple[Axis, ...], np.ndarray | None]:
        is_one_range = np.shape(self.range) == (2,) if _is_flat(self.range) else False
        ranges = [self.range] * d if is_one_range else _for_each("range", self.range, d)
        bins = [self.bins] * d if _is_edges(self.bins, d) else _for_each("bins", self.bins, d)
        periods, bandwidths = (
            [
                None if each is None else positive_number(name, each)
                for each in _for_each(name, given, d)
            ]
            for name, given in (("period", self.period), ("bandwidth", self.bandwidth))
        )
        if None in bandwidths and any(bandwidths):
            raise ValueError("Give a bandwidth for every component, or for none.")
        axes, fences = [], np.full((2, d), np.inf) * [[-1], [1]]
        for i, (count, span, period, bandwidth) in enumerate(
            zip(bins, ranges, periods, bandwidths, strict=True)
        ):
            is_count = count is None or np.ndim(count) == 0
            if is_count and count is not None:
                count = whole_number("bins", count, 1, MOST_BINS)
            is_free = is_count and span is None and period is None
            if self.quantiles and not is_free:
                raise ValueError("quantiles=True takes a count of bins, and no range or period.")
            if pilot is None and (is_free or count is None):
                raise ValueError(
                    "The data cannot be seen in advance here, so give the edges as `bins`, or a "
                    "count of bins with range=(low, high)."
                )
            if is_count and span is None and period is not None:
                span = (
                    (-period / 2, period / 2) if pilot and pilot.has_negatives(i) else (0, period)
                )
            if pilot and count is None:
                count = pilot.default_count(i, span, bandwidth)
            if pilot and is_free:
                edges, reach = pilot.edges(i, count, quantiles=self.quantiles)
                fences[:, i] = reach
            else:
                edges, reach = read_edges(count, span), None
            axes.append(Axis.of(edges, reach=reach, period=period, bandwidth=bandwidth))
        return tuple(axes), fences if np.isfinite(fences).any() else None

    def _extrapolation(
        self, longest: float, pilot: Pilot | None, axes: tuple[Axis, ...]
    ) -> tuple[int, tuple[int, ...]]:
        if self.degree is not None:
            lags = self.lags or default_lags(self.degree)
            if lags >= longest:
                raise lag_beyond_record(lags)
            return lags, (self.degree,) * self.order
        most_lags, of_drift, of_d2 = self.lags or longest - 1, _BLIND_DEGREE, _BLIND_DEGREE
        if pilot and most_lags > 1:
            most_lags, of_drift, of_d2 = choose_degrees(pilot, self.lags, axes)
        # For a diffusion, M / τ of a higher order starts at a higher power of τ.
        higher = [min(of_d2 + (order - 1) // 2, _MOST_DEGREE) for order in range(2, self.order + 1)]
        lags = self.lags or int(min(max(default_lags(of_d2), higher[-1] + 1), most_lags))
        return lags, tuple(min(each, lags - 1) for each in (of_drift, *higher))

    def _window(self, dt: float, span: tuple[float, float] | None) -> tuple[Axis | None, float]:
        if self.windows is None:
            return None, 0.0
        is_count = np.ndim(self.windows) == 0
        if is_count and span is None:
            raise ValueError("The end of a stream is not known, so give the edges of the windows.")
        try:
            edges = read_edges(self.windows, span if is_count else None)
        except ValueError as error:
            raise ValueError(f"`windows` are bins of time. {error}") from None
        epoch = float(edges[np.isfinite(edges)][:1].sum())
        # Lowered a little, so that rounding cannot put a time on an edge into the window before.
        return Axis.of((edges - epoch) / dt - 1e-3), epoch


def lag_beyond_record(lags: int) -> ValueError:
    return ValueError(
        f"A lag of {lags:,} is beyond the record: it needs {lags + 1:,} samples in a row without "
        "a gap. Lower `lags`."
    )


def _check_size(layout: Layout) -> None:
    form = layout.form
    if form.lags > (most := _MOST_LAGS if form.is_regular else _MOST_IRREGULAR_LAGS):
        raise ValueError(
            f"lags={form.lags:,} is past the limit of {most}. Thin the record instead."
        )
    if (n_moments := form.lags * len(form.monomials)) > _MOST_MOMENTS:
        raise ValueError(
            f"{form.lags} lags to order {form.order} make {n_moments:,} moments, and the limit is "
            f"{_MOST_MOMENTS:,}. Lower `lags` or `order`."
        )
    slots, columns = table_shapes(form, layout.all_axes)[0]
    if slots * columns > _MOST_SUMS:
        raise ValueError(
            f"{' × '.join(map(str, layout.shape))} bins of {columns} sums each are past the limit "
            f"of {_MOST_SUMS:,} sums. Use fewer bins."
        )
    if any(axis.bandwidth and len(axis) > _MOST_KERNEL_BINS for axis in layout.axes):
        raise ValueError(
            f"With a bandwidth, the limit is {_MOST_KERNEL_BINS:,} bins along an axis."
        )


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _is_flat(value: Any) -> bool:
    return _is_sequence(value) and not any(each is None or _is_sequence(each) for each in value)


def _is_edges(bins: Any, components: int) -> bool:
    """As in NumPy, one integer for each component is a list of counts."""
    if isinstance(bins, np.ndarray) and bins.ndim == 1 and len(bins) != components:
        return True
    is_counts = _is_flat(bins) and all(isinstance(each, numbers.Integral) for each in bins)
    return _is_flat(bins) and not (is_counts and len(bins) == components)


def _for_each(name: str, value: Any, components: int) -> list[Any]:
    if not _is_sequence(value):
        return [value] * components
    if len(value) != components:
        raise ValueError(
            f"{name} has {len(value)} entries, for {components} components: {value!r}."
        )
    return list(value)
