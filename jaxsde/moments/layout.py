"""What is summed, and in which bins."""

import dataclasses
import itertools
import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jaxsde.moments.axis import Axis
from jaxsde.numerics.cholesky import clipped_cholesky

N_GROUPS = 32


class Form(NamedTuple):
    """The part of a layout that a compiled program depends on."""

    components: int
    order: int
    lags: int
    degrees: tuple[int, ...]  # Of the polynomial in τ, for each order from 1 on.
    is_regular: bool
    has_windows: bool

    @property
    def halo(self) -> int:
        """How far a sample looks ahead: to the end of the last lags that overlap its own."""
        return 2 * self.lags - 1

    @property
    def group_length(self) -> int:
        """The samples in a row that go to one group: a power of two, far above the lags."""
        return 16 << (self.lags - 1).bit_length()

    @property
    def group_cycle(self) -> int:
        return N_GROUPS * self.group_length

    @property
    def needs_times(self) -> bool:
        return self.has_windows or not self.is_regular

    @property
    def monomials(self) -> tuple[tuple[int, ...], ...]:
        return monomials(self.components, self.order)

    @property
    def n_diffusive(self) -> int:
        """The monomials of the drift and of d2, which come first."""
        return len(monomials(self.components, 2))

    @property
    def pairs(self) -> np.ndarray:
        """For each entry of d2, its place among the monomials of order 2: `(d, d)`."""
        return _places(self.components, 2).reshape(self.components, -1) - self.components

    @property
    def squares(self) -> list[int]:
        """The places of the components' squares among the monomials."""
        return [self.monomials.index((i, i)) for i in range(self.components)]


@cache
def monomials(components: int, order: int) -> tuple[tuple[int, ...], ...]:
    """Products of the components of an increment, each as the components that it multiplies."""
    choose = itertools.combinations_with_replacement
    return tuple(each for n in range(1, order + 1) for each in choose(range(components), n))


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """Times are summed in units of `dt`, and from `epoch` on.

    Attributes:
        window: The bins of time, if the estimate is resolved in time.
        fences: `(2, components)`. A sample beyond them is an outlier, and is read as a gap.
    """

    form: Form
    state_shape: tuple[int, ...]
    axes: tuple[Axis, ...]
    dt: float
    window: Axis | None = None
    epoch: float = 0.0
    fences: np.ndarray | None = None

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return self.axes if self.window is None else (self.window, *self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.all_axes))

    @property
    def axis_units(self) -> np.ndarray:
        return np.array([axis.unit for axis in self.axes])

    @property
    def units(self) -> np.ndarray:
        """The unit of each monomial."""
        return np.array([math.prod(self.axes[i].unit for i in m) for m in self.form.monomials])

    @property
    def factorials(self) -> np.ndarray:
        return np.array([float(math.factorial(len(each))) for each in self.form.monomials])

    def places(self, order: int) -> np.ndarray:
        """The monomial of each entry of the symmetric tensor of an order."""
        return _places(self.form.components, order).reshape(self.state_shape * order)

    def noise(self, d2: Any) -> Any:
        """The noise in the data's units, from the monomials of order 2 in the sums' units."""
        g = clipped_cholesky(d2[..., self.form.pairs]) * (self.axis_units[:, None] / self.dt**0.5)
        return g if self.state_shape else g[..., 0, 0]

    def sums_like(self, other: "Layout") -> bool:
        """Whether the sums of both mean the same, so that they can be added."""

        def numbers(layout: Layout) -> Any:
            axes = [(each.edges.tolist(), each.period, each.bandwidth) for each in layout.all_axes]
            return layout.form, layout.state_shape, layout.epoch, axes

        return numbers(self) == numbers(other) and math.isclose(self.dt, other.dt)

    def rounded_to(self, dtype: np.dtype) -> "Layout":
        axes = tuple(axis.rounded_to(dtype) for axis in self.axes)
        return dataclasses.replace(
            self, axes=axes, window=self.window and self.window.rounded_to(dtype)
        )


@cache
def _places(components: int, order: int) -> np.ndarray:
    place = {monomial: i for i, monomial in enumerate(monomials(components, order))}
    entries = itertools.product(range(components), repeat=order)
    return np.array([place[tuple(sorted(entry))] for entry in entries])
