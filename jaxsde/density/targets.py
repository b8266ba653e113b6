"""What a path is to reach: levels, regions, and the grid's absorbing sides."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from jaxsde.density.domain import Domain
from jaxsde.density.equation import Equation
from jaxsde.density.field import Field
from jaxsde.density.grid import Grid
from jaxsde.numerics.arguments import finite_number, whole_number
from jaxsde.numerics.arrays import is_traced

Region = Callable[[Any], Any]

_LEAST_CELLS = 32


@dataclasses.dataclass(frozen=True, eq=False)
class Targets:
    below: float | None
    above: float | None
    axis: int
    regions: dict[str, Field]

    @classmethod
    def read(cls, grid: Grid, below: Any, above: Any, axis: Any, **regions: Region | None) -> Self:
        axis = whole_number("axis", axis, 0, grid.ndim - 1)
        low, high, _ = grid.ranges[axis]
        levels = {"below": below, "above": above}
        for name, level in levels.items():
            if level is not None and not low <= finite_number(name, level) <= high:
                raise ValueError(f"{name} = {level} lies outside {grid}.")
        below, above = (None if level is None else float(level) for level in levels.values())
        if not (low if below is None else below) < (high if above is None else above):
            raise ValueError(f"below = {below} and above = {above} leave nothing of {grid}.")
        if grid.lattice.periodic[axis] and (below is None) != (above is None):
            raise ValueError("On a periodic axis, give both `below` and `above`, or a region.")
        fields = {
            name: Field.of_function(name, region, grid.ndim)
            for name, region in regions.items()
            if region is not None
        }
        if is_traced(fields):
            raise ValueError("A region cannot depend on a value traced by jit, vmap or grad.")
        return cls(below, above, axis, fields)

    def absorbing(self, equation: Equation) -> Equation:
        """The equation of the paths that have not yet arrived."""
        domain = Domain(self._cut(equation.grid), list(self.regions.values()))
        for name, region in self.regions.items():
            if not region(domain.centers).any():
                raise ValueError(f"No cell's center lies in `{name}`. Use finer cells, or move it.")
        if not (self.regions or domain.grid.absorbs):
            raise ValueError(
                "There is nothing to reach. Give a level or a region, or an absorbing side."
            )
        return equation.on(domain)

    def is_reached(self, points: Any) -> Any:
        """Whether points, with their components first, lie above the level or in `reach`."""
        is_above = points[self.axis] >= (np.inf if self.above is None else self.above)
        return is_above | (self.regions["reach"](points) != 0 if "reach" in self.regions else False)

    def rate_of_reaching(self, equation: Equation) -> Any:
        """From each cell. A cell that is itself reached has its whole loss."""
        domain = equation.domain
        total = equation.rates.loss * self.is_reached(domain.centers)
        for move, rate in equation.jumps.exits.items():
            total = total + rate * self.is_reached(domain.moved(domain.centers, move, 1.0))
        return total

    def _cut(self, grid: Grid) -> Grid:
        """A grid that ends at the levels, so that they need not fall between its cells."""
        ranges, boundary = list(grid.ranges), list(grid.boundary)
        (low, high, cells), (first, last) = ranges[self.axis], boundary[self.axis]
        if self.below is not None:
            low, first = self.below, "absorbing"
        if self.above is not None:
            high, last = self.above, "absorbing"
        needed = math.ceil((high - low) / grid.spacing[self.axis] - 1e-9)
        ranges[self.axis] = low, high, max(needed, min(cells, _LEAST_CELLS))
        boundary[self.axis] = first, last
        return Grid(*ranges, boundary=boundary)
