"""Turns the user's choices into a layout, or into an error that says what to change."""

import dataclasses
import math
from typing import Any

from jaxsde.moments.axis import Axis
from jaxsde.moments.bins import Binning, read_windows
from jaxsde.moments.degrees import choose_degrees, default_lags
from jaxsde.moments.layout import Form, Layout
from jaxsde.moments.pilot import Pilot
from jaxsde.moments.sums import table_shapes
from jaxsde.numerics.arguments import whole_number
from jaxsde.series.sampling import Sampling

_MOST_COMPONENTS = 3
_MOST_ORDER = 16  # The square of a higher power could overflow.
_MOST_LAGS, _MOST_IRREGULAR_LAGS = 100, 40
_MOST_DEGREE = 8
_MOST_MOMENTS = 1000  # Lags times monomials. Each is a part of the compiled program.
_MOST_SUMS = 2**26
_MOST_KERNEL_BINS = 4096  # Along an axis. The kernel is a dense matrix.
_BLIND_DEGREE = 2  # Where the data cannot be seen first.


@dataclasses.dataclass(frozen=True, eq=False)
class Options:
    """The arguments of `kramers_moyal` that do not describe the data."""

    binning: Binning
    lags: int | None = None
    degree: int | None = None
    order: int = 2
    windows: Any = None

    def __post_init__(self) -> None:
        vars(self)["order"] = whole_number("order", self.order, 2, _MOST_ORDER)
        if self.lags is not None:
            vars(self)["lags"] = whole_number("lags", self.lags, 1)
        if self.degree is not None:
            most = min((self.lags or _MOST_LAGS) - 1, _MOST_DEGREE)
            vars(self)["degree"] = whole_number("degree, below lags,", self.degree, 0, most)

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
        axes, fences = self.binning.axes(components, pilot)
        lags, degrees = self._extrapolation(longest, pilot, axes)
        window, epoch = None, 0.0
        if self.windows is not None:
            window, epoch = read_windows(self.windows, sampling.dt, time_span)
        form = Form(components, self.order, lags, degrees, sampling.is_regular, window is not None)
        layout = Layout(form, state_shape, axes, sampling.dt, window, epoch, fences)
        _check_size(layout)
        return layout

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
