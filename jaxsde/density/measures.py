"""How far apart two results are that come from different grids."""

import dataclasses
from typing import Any

import numpy as np

from jaxsde.density.grid import Grid
from jaxsde.density.transfer import condensed, sampled, with_mass
from jaxsde.numerics.pytrees import pytree

_NUMBERS_AT_ONCE = 2**16  # So that they stay in the cache.
_SINGULAR_CELLS = 4
_MOST_IN_A_LAYER = 0.7
_MOST_LOST = 0.06  # Sampling a Gaussian loses less if its standard deviation is a cell or more.


@pytree
@dataclasses.dataclass(frozen=True)
class Numbers:
    """Differences count relative to the numbers' size, or to `floor` if that is more.

    A row's numbers are taken together, unless they are to be compared `each_alone`.
    """

    floor: Any = 0.0
    each_alone: bool = dataclasses.field(default=False, metadata={"static": True})

    def gap(self, a: np.ndarray, a_grid: Grid, b: np.ndarray, b_grid: Grid) -> np.ndarray:
        others = tuple(range(1, a.ndim))
        with np.errstate(invalid="ignore", over="ignore"):
            difference, size = np.where(a == b, 0, abs(a - b)), np.where(np.isinf(a), 0, abs(a))
            size = size if self.each_alone else size.mean(axis=others, keepdims=True)
            relative = difference / np.maximum(size, self.floor + 1e-300)
            return relative.max(axis=others) if self.each_alone else relative.mean(axis=others)

    def settled(
        self, own: np.ndarray, grid: Grid, fine: np.ndarray, fine_grid: Grid, tolerance: float
    ) -> np.ndarray:
        return _by_row(self.gap(fine, fine_grid, own, grid) <= tolerance, own, fine)


@pytree
@dataclasses.dataclass(frozen=True)
class Densities:
    """Differences are integrals of the absolute value, relative to `mass`."""

    mass: Any
    is_natural: Any

    def gap(self, a: np.ndarray, a_grid: Grid, b: np.ndarray, b_grid: Grid) -> np.ndarray:
        at_once = max(1, _NUMBERS_AT_ONCE // a_grid.size)
        parts = [slice(i, i + at_once) for i in range(0, max(1, len(a)), at_once)]
        return np.concatenate([self._gap(a[rows], a_grid, b[rows], b_grid) for rows in parts])

    def _gap(self, a: np.ndarray, a_grid: Grid, b: np.ndarray, b_grid: Grid) -> np.ndarray:
        difference = (a if a_grid == b_grid else condensed(a, a_grid, b_grid)) - b
        for axis, side in zip(*np.nonzero(self.is_natural), strict=True):
            # Where a density is infinite, only the mass near that side can be compared.
            inwards = slice(None, None, -1 if side else 1)
            is_singular = _falls_as_a_power(a_grid.marginal(a, axis)[:, inwards])
            cells = np.moveaxis(difference, axis + 1, 0)[inwards][:_SINGULAR_CELLS]
            cells[:, is_singular] = cells[:, is_singular].mean(axis=0)
        negative = -a_grid.integrate(np.minimum(a, 0))
        gap = (b_grid.integrate(abs(difference)) + negative) / self.mass
        # Two grids can agree on a peak that neither resolves.
        return np.maximum(gap, _inner_peak(a, a_grid) > _MOST_IN_A_LAYER * self.mass)

    def settled(
        self, own: np.ndarray, grid: Grid, fine: np.ndarray, fine_grid: Grid, tolerance: float
    ) -> np.ndarray | None:
        values = np.maximum(sampled(fine, fine_grid, grid), 0)
        was_right = self.gap(own, grid, values, grid) <= tolerance
        is_held = self.gap(fine, fine_grid, values, grid) <= max(tolerance, _MOST_LOST)
        if not (was_right | is_held).all():
            return None
        return _by_row(was_right, own, with_mass(values, grid, fine_grid.integrate(fine)))


def _inner_peak(densities: np.ndarray, grid: Grid) -> np.ndarray:
    """The most mass in a layer of cells that is not at a side."""
    layers = [grid.marginal(densities, i)[:, 1:-1] * h for i, h in enumerate(grid.spacing)]
    return np.concatenate(layers, axis=1).max(axis=1, initial=0)


def _falls_as_a_power(profiles: np.ndarray) -> np.ndarray:
    """From the first cell on, and too gently for a peak that the cells fail to resolve."""
    first = profiles[:, : 2 * _SINGULAR_CELLS]
    return (np.diff(first) < 0).all(axis=1) & (
        first[:, -1] > 0.3 * first[:, first.shape[1] // 2 - 1]
    )


def _by_row(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition, a.T, b.T).T
