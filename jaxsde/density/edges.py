"""Warns where a side of the grid cuts off real probability."""

import warnings
from typing import Any

import numpy as np

from jaxsde.density.equation import Equation
from jaxsde.density.grid import Grid
from jaxsde.numerics.callers import level_of_caller
from jaxsde.numerics.host import checked

_STRIP = 0.02  # Of an axis.
_MOST_IN_STRIP = 1e-4


class EdgeWarning(UserWarning):
    """A side of the grid that was not declared a boundary holds back real probability."""


def cutting_sides(grid: Grid) -> list[tuple[int, int]]:
    """The axis, and 0 for low or 1 for high, of each side without a declared boundary."""
    return [(i, side) for i, pair in enumerate(grid.boundary) for side in (0, 1) if not pair[side]]


def strip(n: int, side: int) -> np.ndarray:
    """The share of each of an axis's cells that lies in the strip along a side."""
    return np.clip(max(_STRIP * n, 1) - np.arange(n), 0, 1)[:: -1 if side else 1]


def strips(grid: Grid) -> np.ndarray:
    """The same on the whole grid, with a row for each cutting side."""
    rows = np.empty((len(cutting_sides(grid)), *grid.shape))
    for row, (axis, side) in zip(rows, cutting_sides(grid), strict=True):
        np.moveaxis(row, axis, -1)[...] = strip(grid.shape[axis], side)
    return rows


def with_density_checked(result: Any, equation: Equation, seen: dict[Grid, Any], mass: Any) -> Any:
    """`seen` has densities on the equation's grid, and perhaps on others of the same box."""
    sides, grids = cutting_sides(equation.grid), list(seen)

    def in_strips(grid: Grid, densities: np.ndarray) -> list[float]:
        marginals = [grid.marginal(densities, i) * width for i, width in enumerate(grid.spacing)]
        return [(marginals[i] @ strip(grid.shape[i], side)).max() for i, side in sides]

    def check(densities: list[np.ndarray], mass: np.ndarray, is_natural: np.ndarray) -> None:
        shares = np.max(list(map(in_strips, grids, densities)), axis=0) / mass
        _warn(equation.grid, shares, is_natural)

    if not sides:
        return result
    return checked(result, check, list(seen.values()), mass, equation.jumps.is_natural)


def with_paths_checked(result: Any, equation: Equation, in_strips: Any, total: Any) -> Any:
    """`in_strips` has for each side and start what paths gather there, out of the `total`."""

    def check(in_strips: np.ndarray, total: np.ndarray, is_natural: np.ndarray) -> None:
        is_known = (total > 0) & np.isfinite(total)
        if np.any(is_known):
            # Over many starts the median, since those beside a side are bound to touch it.
            shares = [np.median(each[is_known] / total[is_known]) for each in in_strips]
            _warn(equation.grid, shares, is_natural)

    if not cutting_sides(equation.grid):
        return result
    return checked(result, check, in_strips, total, equation.jumps.is_natural)


def _warn(grid: Grid, shares: Any, is_natural: np.ndarray) -> None:
    findings = [
        f"{100 * share:.2g}% at {grid.ranges[axis][side]:g}" + f" on axis {axis}" * (grid.ndim > 1)
        for (axis, side), share in zip(cutting_sides(grid), shares, strict=True)
        if share > _MOST_IN_STRIP and not is_natural[axis, side]
    ]
    if findings:
        warnings.warn(
            f"The grid cuts off probability. The mass at its edge, in the outer {_STRIP:.0%} of "
            f"an axis, is {' and '.join(findings)}. Widen the grid, or if the wall is real, "
            'declare it with Grid(..., boundary="reflecting").',
            EdgeWarning,
            stacklevel=level_of_caller(),
        )
