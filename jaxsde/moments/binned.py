"""From sums to estimates and their errors, in the data's units."""

import dataclasses
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxsde.moments.layout import Form, Layout
from jaxsde.moments.sums import Sums, column_slices
from jaxsde.moments.terms import Terms, completed
from jaxsde.numerics.arrays import AnyArray, clipped_sqrt, matmul, namespace
from jaxsde.numerics.cholesky import clipped_cholesky
from jaxsde.numerics.pytrees import pytree

_QUADRATIC_IN_WEIGHTS = {"square", "weight_squared", "weighted_value", "alone", "shared"}


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Binned:
    """The sums with an axis for each axis of bins. All results have their columns last.

    Attributes:
        is_smoothed: Whether estimates are weighted by the kernel, if the layout has one.
    """

    table: AnyArray  # (*bins, columns)
    groups: AnyArray  # (*bins, groups, columns)
    layout: Layout = dataclasses.field(metadata={"static": True})
    is_smoothed: bool = dataclasses.field(default=True, metadata={"static": True})

    @classmethod
    def of(cls, layout: Layout, sums: Sums) -> Self:
        groups = sums.groups[:, :-2].swapaxes(0, 1)
        table = sums.table[:-2].reshape(*layout.shape, -1)
        return cls(table, groups.reshape(*layout.shape, *groups.shape[1:]), layout)

    def __getitem__(self, window: int) -> "Binned":
        return dataclasses.replace(self, table=self.table[window], groups=self.groups[window])

    @cached_property
    def raw(self) -> Terms:
        return split_columns(self.layout.form, self.table)

    @cached_property
    def terms(self) -> Terms:
        if self.layout.axes[0].bandwidth is None:
            return self.raw
        # `shared` was summed for the kernel. A single narrow bin sees few samples twice.
        return (
            self._smoothed() if self.is_smoothed else self.raw._replace(shared=0 * self.raw.shared)
        )

    @cached_property
    def scale(self) -> np.ndarray:
        """From the sums' units to those of a Kramers-Moyal coefficient, for each monomial."""
        return self.layout.units / (self.layout.factorials * self.layout.dt)

    @cached_property
    def x(self) -> AnyArray:
        """The mean position, or the bin's center where it is empty."""
        axes, weight = self.layout.axes, self.terms.weight
        origins = np.array([axis.origin for axis in axes])
        x = origins + self.layout.axis_units * ratio(self.terms.position, weight)
        centers = np.empty(x.shape[-1 - len(axes) :])
        for i, axis in enumerate(axes):
            centers[..., i].swapaxes(i, -1)[:] = axis.centers
        return namespace(x).where(weight > 0, x, centers)

    @property
    def spread(self) -> AnyArray:
        """A root of the covariance of the positions within each bin: `(*bins, d, d)`."""
        terms = self.raw
        mean = ratio(terms.position, terms.weight)
        products = ratio(terms.position_products, terms.weight)[..., self.layout.form.pairs]
        root = clipped_cholesky(products - mean[..., None] * mean[..., None, :])
        return root * self.layout.axis_units[:, None]

    @property
    def t(self) -> AnyArray | None:
        """The mean time in each window."""
        layout = self.layout
        if layout.window is None:
            return None
        state = tuple(range(-1 - layout.form.components, 0))
        mean = ratio(self.raw.time.sum(axis=state), self.raw.weight.sum(axis=state))
        return layout.epoch + layout.dt * (layout.window.origin + layout.window.unit * mean)

    @cached_property
    def mean(self) -> AnyArray:
        """In the sums' units, as is `variance`."""
        return ratio(self.terms.value, self.terms.weight)

    @property
    def coefficients(self) -> AnyArray:
        return self.mean * self.scale

    @property
    def count(self) -> AnyArray:
        return self.raw.lag_count[..., 0]

    @cached_property
    def size(self) -> AnyArray:
        """The number of samples of equal weight that would be as good."""
        return self.terms.weight * ratio(self.terms.weight, self.terms.weight_squared)

    @cached_property
    def variance(self) -> AnyArray:
        """Of `mean`: the scatter of the samples, times a factor for those that share increments."""
        terms, xp = self.terms, namespace(self.table)
        mean = xp.where(terms.weight > 0, self.mean, 0)
        scatter = terms.square - mean * (2 * terms.weighted_value - mean * terms.weight_squared)
        if self.layout.form.lags > 1:
            orders = np.array([len(each) for each in self.layout.form.monomials])
            overlap = terms.shared / xp.where(terms.alone > 0, terms.alone, 1)
            scatter = scatter * (1 + 2 * overlap)[..., orders - 1]
        unbiased = terms.weight**2 - terms.weight_squared
        return ratio(xp.maximum(scatter, 0), xp.where(self.size > 1.001, unbiased, 0))

    @cached_property
    def stderr(self) -> AnyArray:
        return clipped_sqrt(self.variance) * self.scale

    @property
    def rates(self) -> AnyArray:
        """`M / (n! τ)` for each lag: `(*bins, lags, monomials)`."""
        terms = self.terms
        powers = terms.lag_power.reshape(*terms.lag_time.shape, -1)
        return ratio(powers, terms.lag_time[..., None]) * self.scale

    @property
    def tau(self) -> AnyArray:
        """The mean length of each lag."""
        layout, terms = self.layout, self.raw
        if layout.form.is_regular:
            return layout.dt * np.arange(1.0, layout.form.lags + 1)
        bins = tuple(range(terms.lag_time.ndim - 1))
        return layout.dt * ratio(terms.lag_time.sum(axis=bins), terms.lag_count.sum(axis=bins))

    def _smoothed(self) -> Terms:
        terms, xp, d = self.raw, namespace(self.table), self.layout.form.components
        for i, axis in enumerate(self.layout.axes):
            weights, shifts = axis.kernel()

            def mixed(matrix: np.ndarray, sums: Any, place: int = i - d - 1) -> Any:
                return xp.moveaxis(matmul(xp.moveaxis(sums, place, -1), matrix.T), -1, place)

            with jax.default_matmul_precision("highest"):
                wrapped = mixed(weights * shifts, terms.weight) * np.eye(d)[i]
                terms = Terms._make(
                    mixed(weights**2 if name in _QUADRATIC_IN_WEIGHTS else weights, sums)
                    for name, sums in terms._asdict().items()
                )
            terms = terms._replace(position=terms.position + wrapped)
        return terms


def split_columns(form: Form, table: AnyArray) -> Terms:
    return completed(form, Terms._make([table[..., columns] for columns in column_slices(form)]))


def ratio(a: Any, b: Any) -> Any:
    """NaN where `b` is not positive, without a warning and without spoiling gradients."""
    xp = namespace(a, b)
    return xp.where(b > 0, a / xp.where(b > 0, b, 1), np.nan)
