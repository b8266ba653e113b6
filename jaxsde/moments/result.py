"""The result of a Kramers-Moyal estimate."""

import dataclasses
import operator
from typing import Any, Self

import jax
import numpy as np

from jaxsde.drawing.table import table
from jaxsde.model.sde import SDE
from jaxsde.moments import plots
from jaxsde.moments.binned import Binned, ratio, split_columns
from jaxsde.moments.checks import check_sums, spoiled_if_coarse
from jaxsde.moments.layout import Layout
from jaxsde.moments.observations import Observations
from jaxsde.moments.passes import Totals
from jaxsde.moments.polynomial import PolynomialFit
from jaxsde.moments.smooth import smooth_sde
from jaxsde.moments.sums import Sums
from jaxsde.numerics.arguments import whole_number
from jaxsde.numerics.arrays import AnyArray, is_traced, namespace
from jaxsde.numerics.precision import standard_promotion
from jaxsde.numerics.pytrees import pytree

_FULLEST_SHOWN = 10


@pytree
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class KramersMoyalResult:
    """Drift and noise for each bin, NaN where a bin is empty.

    Arrays have an axis for the windows, if any, and one for the bins of each component. For a
    vector state, `x` and `drift` end in `(d,)`, and `d2` and `noise` in `(d, d)`.

    Attributes:
        x: The mean of the samples in the bin, or its center if there are none.
        count: The increments that start in the bin.
        d2: `noise**2 / 2`, or `noise @ noise.T / 2`.
        noise: For a vector state, a lower triangle.
        t: The mean time in each window, or None without windows.
        n_outside: The increments that start outside the bins or the windows.
        n_outliers: The samples that lay so far from all others that they were read as gaps.
        n_breaks: The intervals that were so long that they were read as gaps.
    """

    x: AnyArray
    count: AnyArray
    drift: AnyArray
    drift_stderr: AnyArray
    d2: AnyArray
    d2_stderr: AnyArray
    noise: AnyArray
    t: AnyArray | None
    n_outside: Any
    n_outliers: int = dataclasses.field(metadata={"static": True})
    n_breaks: int = dataclasses.field(metadata={"static": True})
    _binned: Binned

    @classmethod
    @standard_promotion()
    @np.errstate(over="ignore", invalid="ignore")
    def checked(cls, layout: Layout, totals: Totals, n_breaks: int, resolution: float) -> Self:
        sums, xp = totals.sums, namespace(totals.sums.table)
        if is_traced(sums):
            sums = Sums(spoiled_if_coarse(layout, sums.table, resolution), sums.groups)
        elif not np.isnan(sums.table[0, 0]):  # As after a failed path, which has its own warning.
            check_sums(layout, sums.table, resolution)
        outside = split_columns(layout.form, sums.table[-2]).lag_count[0]
        n_outside = _counted(outside) if xp is not np else int(_counted(outside))
        return cls._of(Binned.of(layout, sums), n_outside, totals.n_outliers, n_breaks)

    @classmethod
    def _of(cls, binned: Binned, n_outside: Any, n_outliers: int, n_breaks: int) -> Self:
        layout, xp = binned.layout, namespace(binned.table)
        first, second = layout.places(1), layout.places(2)
        # Extrapolation can take a variance below zero where it is hardly known.
        least = np.full(len(binned.scale), -np.inf)
        least[layout.form.squares] = 0
        mean = xp.maximum(binned.mean, least)
        values, errors = mean * binned.scale, binned.stderr
        return cls(
            x=binned.x[..., first],
            count=_counted(binned.count),
            drift=values[..., first],
            drift_stderr=errors[..., first],
            d2=values[..., second],
            d2_stderr=errors[..., second],
            noise=layout.noise(mean[..., layout.form.components :]),
            t=binned.t,
            n_outside=n_outside,
            n_outliers=n_outliers,
            n_breaks=n_breaks,
            _binned=binned,
        )

    def __getitem__(self, window: int) -> Self:
        """The estimate in one window of time."""
        if not self._has_windows:
            raise TypeError("Only an estimate with `windows` has parts.")
        binned = self._binned[operator.index(window)]
        return self._of(binned, self.n_outside, self.n_outliers, self.n_breaks)

    @property
    def edges(self) -> np.ndarray | tuple[np.ndarray, ...]:
        """For a vector state, one array for each component."""
        edges = tuple(axis.edges.copy() for axis in self._layout.axes)
        return edges if self._layout.state_shape else edges[0]

    @property
    def lags(self) -> int:
        return self._layout.form.lags

    @property
    def degrees(self) -> tuple[int, ...]:
        """Of the polynomial in τ, for each order from 1 on."""
        return self._layout.form.degrees

    @property
    def tau(self) -> AnyArray:
        """The length of each lag; with irregular sampling, its mean."""
        return self._binned.tau

    @property
    def lag_count(self) -> AnyArray:
        """The increments over each lag: `(lags, *bins)`."""
        counts = self._binned.raw.lag_count
        return _counted(namespace(counts).moveaxis(counts, -1, 0))

    @property
    def noise_stderr(self) -> AnyArray:
        """The error of `noise`, for a scalar state."""
        if self._layout.state_shape:
            raise AttributeError("A noise matrix is not unique, so use d2_stderr.")
        return ratio(self.d2_stderr, self.noise)

    def coefficient(self, order: int) -> AnyArray:
        """The limit of `M / (order! τ)`. For a vector state, a symmetric tensor."""
        return self._binned.coefficients[..., self._places(order)]

    def coefficient_stderr(self, order: int) -> AnyArray:
        return self._binned.stderr[..., self._places(order)]

    def moment(self, order: int) -> AnyArray:
        """The conditional moment `M` of the increments over each lag: `(lags, *bins, ...)`."""
        moments = self._binned.rates * self._layout.factorials * self.tau[:, None]
        return namespace(moments).moveaxis(moments, -2, 0)[..., self._places(order)]

    def to_sde(self) -> SDE:
        """A model with smoothing splines for drift and d2. Beyond the data it pulls paths back."""
        return smooth_sde(self._observations())

    def polynomial(self, drift: int = 3, d2: int = 2) -> PolynomialFit:
        """Polynomials of at most these degrees, with only the terms that the data support."""
        return PolynomialFit.of(self._observations(), drift, d2)

    def plot(self, ax: Any = None, *, model: SDE | None = None, label: str | None = None) -> Any:
        """Draw drift and noise with 95% bands, and a model's on top. Returns the axes.

        `ax` is one for each of the two, or one for both. A vector state is drawn along each
        component, on the line of bins that holds the most samples.
        """
        windows = range(len(self.count)) if self._has_windows else ()
        parts = [self._binned[i] for i in windows] or [self._binned]
        return plots.coefficients(parts, ax, model, label)

    def plot_lags(self, ax: Any = None, *, most: int = 7) -> Any:
        """Draw `M / (n! τ)` against τ for up to `most` bins, and the estimates at τ = 0."""
        return plots.lags(self._single(), ax, most)

    def __repr__(self) -> str:
        layout, form = self._layout, self._layout.form
        title = f"Kramers-Moyal estimate in {' × '.join(str(len(a)) for a in layout.axes)} bins"
        if is_traced(self.count) or self.count.ndim > len(layout.shape):
            return f"{title}, from a transformed call"
        method = f"{form.lags} lags extrapolated at degrees {form.degrees}"
        increments = f"{self.count.sum():,} increments over {self.tau[0]:.4g}"
        lines = [f"{title}: {increments}, {method if form.lags > 1 else 'direct'}"]
        left_out = {
            "increments outside the bins": self.n_outside,
            "outliers read as gaps": self.n_outliers,
            "long intervals read as gaps": self.n_breaks,
        }
        lines += [f"Left out, {what}: {int(n):,}" for what, n in left_out.items() if n]
        if self._has_windows:
            columns = {"t": self.t, "count": self.count.reshape(len(self.count), -1).sum(axis=1)}
            return "\n".join([*lines, "km[i] is one window:", table(columns, rows_at_each_end=5)])
        rows: Any = ...
        if layout.state_shape:
            fullest = np.argsort(-self.count, axis=None, kind="stable")[:_FULLEST_SHOWN]
            rows = np.unravel_index(fullest, self.count.shape)
            lines.append("The fullest bins:")
        names = "x", "count", "drift", "drift_stderr", "d2", "d2_stderr"
        columns = {name: getattr(self, name)[rows] for name in names}
        digits = dict.fromkeys(names, 3 if layout.state_shape else 4) | {"x": self._digits}
        return "\n".join([*lines, table(columns, rows_at_each_end=25, digits=digits)])

    @property
    def _layout(self) -> Layout:
        return self._binned.layout

    @property
    def _has_windows(self) -> bool:
        return self.t is not None and self.t.ndim > 0

    @property
    def _digits(self) -> int:
        """Enough to tell bins apart, however far from zero."""
        return 3 + int(np.log10(1 + max(abs(a.origin) / a.unit for a in self._layout.axes)) + 1)

    def _places(self, order: int) -> np.ndarray:
        name = f"The order of an estimate made with order={self._layout.form.order}"
        return self._layout.places(whole_number(name, order, 1, self._layout.form.order))

    def _single(self) -> Binned:
        if self._has_windows:
            raise ValueError("This estimate is resolved in time. Choose a window, as in km[0].")
        if is_traced(self.count):
            raise ValueError("This needs numbers, so call it outside jit, vmap or grad.")
        return jax.tree.map(lambda each: np.asarray(each, np.float64), self._binned)

    def _observations(self) -> Observations:
        return Observations.of(self._single())


def _counted(count: Any) -> Any:
    xp = namespace(count)
    return xp.where(count > 0, count, 0).astype(int)
