"""A box of equal cells, and what happens at its sides."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from jaxsde.markov.lattice import Lattice
from jaxsde.numerics.arguments import finite_number, real_array, whole_number
from jaxsde.numerics.host import checked
from jaxsde.numerics.interpolation import interpolate

Side = Literal["reflecting", "absorbing", "periodic"] | None
Axis = tuple[float, float, int]
Sides = tuple[Side, Side]

MOST_AXES = 3
_KINDS = "reflecting", "absorbing", "periodic", None


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Grid:
    """One to three axes of equal cells. A density on it holds the values at their centers.

    Args:
        ranges: `(low, high, cells)` for each component of the state.
        boundary: `"reflecting"`, `"absorbing"`, `"periodic"` or None for all sides, or a list with
            an entry for each axis, which may be a pair for its low and high side. None is a side
            that only cuts off the tails: it reflects, and warns if that matters.

    >>> Grid((0, 1, 4), boundary=("reflecting", "absorbing")).axes
    (array([0.125, 0.375, 0.625, 0.875]),)
    """

    ranges: tuple[Axis, ...]
    boundary: tuple[Sides, ...]

    def __init__(self, *ranges: Sequence[Any], boundary: Any = None) -> None:
        if not 1 <= len(ranges) <= MOST_AXES or any(np.shape(each) != (3,) for each in ranges):
            raise ValueError(
                f"A Grid takes (low, high, cells) for each of 1 to {MOST_AXES} axes, as in "
                f"Grid((-3, 3, 400)) or Grid((-3, 3, 100), (0, 1, 50)), not {ranges!r}."
            )
        axes = tuple(_read_axis(*each) for each in ranges)
        vars(self).update(ranges=axes, boundary=_read_boundary(boundary, len(axes)))

    def __repr__(self) -> str:
        parts = [f"({low:.10g}, {high:.10g}, {cells})" for low, high, cells in self.ranges]
        if any(map(any, self.boundary)):
            sides = [low if low == high else (low, high) for low, high in self.boundary]
            parts.append(f"boundary={sides[0] if len(set(sides)) == 1 == len(sides) else sides!r}")
        return f"Grid({', '.join(parts)})"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(cells for _, _, cells in self.ranges)

    @property
    def box(self) -> tuple[tuple[float, float], ...]:
        return tuple((low, high) for low, high, _ in self.ranges)

    @property
    def ndim(self) -> int:
        return len(self.ranges)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple((high - low) / cells for low, high, cells in self.ranges)

    @property
    def cell_volume(self) -> float:
        return math.prod(self.spacing)

    @property
    def edges(self) -> tuple[np.ndarray, ...]:
        return tuple(_half_steps(*axis)[::2] for axis in self.ranges)

    @property
    def axes(self) -> tuple[np.ndarray, ...]:
        """The centers of the cells, one array for each axis."""
        return tuple(_half_steps(*axis)[1::2] for axis in self.ranges)

    @property
    def points(self) -> np.ndarray:
        """The state at each center. With several axes, its components form a last axis."""
        return self.axes[0] if self.ndim == 1 else self.centers

    @property
    def centers(self) -> np.ndarray:
        """As `points`, but always with that last axis."""
        return np.stack(np.meshgrid(*self.axes, indexing="ij", copy=False), axis=-1)

    @property
    def absorbs(self) -> bool:
        return any("absorbing" in sides for sides in self.boundary)

    @property
    def lattice(self) -> Lattice:
        return Lattice(self.shape, tuple(low == "periodic" for low, _ in self.boundary))

    def integrate(self, values: Any) -> Any:
        """Over the last axes, which must be the grid's."""
        return self.read_values(values).sum(axis=tuple(range(-self.ndim, 0))) * self.cell_volume

    def marginal(self, density: Any, *axes: int) -> Any:
        """The density of the given components, in the grid's order."""
        kept = {whole_number("An axis", axis, 0, self.ndim - 1) for axis in axes}
        others = [axis for axis in range(self.ndim) if axis not in kept]
        total = self.read_values(density).sum(axis=tuple(axis - self.ndim for axis in others))
        return total * math.prod(self.spacing[axis] for axis in others)

    def interpolate(self, values: Any, x: Any) -> Any:
        """Values on the grid at any states within it, by cubics."""
        places = self.places(self.read_states("x", x))
        return interpolate(self.read_values(values), places, self.lattice.periodic)

    def places(self, states: Any) -> list[Any]:
        """For each axis, the states in units of cells from the first center."""
        return [
            (states[..., axis] - low) / width - 0.5
            for axis, ((low, _, _), width) in enumerate(zip(self.ranges, self.spacing, strict=True))
        ]

    def read_values(self, values: Any) -> Any:
        values = real_array("An array on the grid", values)
        if values.shape[-self.ndim :] != self.shape:
            raise ValueError(f"The array has shape {values.shape}, but the grid's is {self.shape}.")
        return values

    def read_states(self, name: str, x: Any, *, within: bool = True) -> Any:
        """With a last axis for the components, and checked to lie on the grid if `within`."""
        states = real_array(name, x)
        if self.ndim == 1:
            states = states[..., None]
        if states.shape[-1:] != (self.ndim,):
            raise ValueError(
                f"{name} has shape {states.shape}, but a state has {self.ndim} components."
            )
        return (
            checked(states, lambda x: self._require_within(name, x), states) if within else states
        )

    def holds(self, states: np.ndarray) -> np.ndarray:
        low, high, _ = np.transpose(self.ranges)
        slack = 1e-4 * np.array(self.spacing) + 1e-7 * (high - low)
        is_within = (states >= low - slack) & (states <= high + slack)
        return (np.isfinite(states) & (is_within | self.lattice.periodic)).all(axis=-1)

    def _require_within(self, name: str, states: np.ndarray) -> None:
        if not (is_held := self.holds(states)).all():
            raise ValueError(f"{name} = {states[~is_held][0].squeeze()} lies outside {self}.")

    def resized(self, factor: float) -> Self:
        """The same box, with `factor` times the cells along each axis."""
        ranges = [
            (low, high, max(2, math.ceil(cells * factor))) for low, high, cells in self.ranges
        ]
        return type(self)(*ranges, boundary=self.boundary)


def _half_steps(low: float, high: float, cells: int) -> np.ndarray:
    points = np.linspace(low, high, 2 * cells + 1)
    # Exactly zero, so that a model that is singular there is seen to be.
    return np.where(abs(points) < 1e-15 * (high - low), 0, points)


def _read_axis(low: Any, high: Any, cells: Any) -> Axis:
    low, high = finite_number("A grid's low", low), finite_number("A grid's high", high)
    cells = whole_number("A grid's cells", cells, 2)
    if not low < high:
        raise ValueError(f"A grid's low must be below its high, but {low} is not below {high}.")
    return low, high, cells


def _read_boundary(boundary: Any, n_axes: int) -> tuple[Sides, ...]:
    def is_sequence(value: Any) -> bool:
        return isinstance(value, list | tuple)

    if not is_sequence(boundary) or (n_axes, len(boundary)) == (1, 2):
        boundary = [boundary] * n_axes
    sides = tuple(tuple(each) if is_sequence(each) else (each, each) for each in boundary)
    if len(sides) != n_axes or any(len(pair) != 2 for pair in sides):
        raise ValueError(
            f"boundary needs one kind, or a kind or a pair for each of the {n_axes} axes, "
            f"not {boundary!r}."
        )
    for pair in sides:
        if unknown := [side for side in pair if side not in _KINDS]:
            raise ValueError(f"A side must be one of {_KINDS}, not {unknown[0]!r}.")
        if pair.count("periodic") == 1:
            raise ValueError(f"An axis is periodic at both sides or at neither, not {pair}.")
    return sides
