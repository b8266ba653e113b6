"""Carries densities between two grids on the same box, and keeps their mass."""

import functools
from typing import Any

import numpy as np

from jaxsde.density.grid import Grid
from jaxsde.numerics.arrays import is_traced, namespace, without_gradient
from jaxsde.numerics.compiling import jit_if_traced
from jaxsde.numerics.interpolation import stencil


def sampled(density: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """The values at the target's centers."""
    return _along_each_axis(density, source, target, _sampling)


def condensed(density: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """On a coarser grid, with the same mass and the same first three moments.

    That gives the same as `sampled` just when the coarser grid resolves the density.
    """
    return _along_each_axis(density, source, target, _condensing)


def carried(density: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """On any grid, with the same mass."""
    if target.size < source.size:
        return condensed(density, source, target)
    return with_mass(sampled(density, source, target), target, source.integrate(density))


def with_mass(densities: Any, grid: Grid, mass: Any) -> Any:
    """Each scaled to its mass, unless it is zero."""
    return densities * _scale(densities, grid, mass)


@jit_if_traced("grid")
def without_negatives(densities: Any, grid: Grid, mass: Any) -> Any:
    """Cut off what rounding or a stencil's ripples left below zero, and restore the mass.

    Derivatives stay those of the values as they were.
    """
    fixed = without_gradient(densities)
    clipped = namespace(fixed).maximum(fixed, 0)
    clipped *= _scale(clipped, grid, without_gradient(mass))
    return clipped + (densities - fixed) if is_traced(densities) else clipped


def _scale(densities: Any, grid: Grid, mass: Any) -> Any:
    xp, total = namespace(densities), grid.integrate(densities)
    return (xp.maximum(mass, 0) / xp.where(total > 0, total, 1))[(..., *[None] * grid.ndim)]


def _along_each_axis(values: np.ndarray, source: Grid, target: Grid, matrix_of: Any) -> np.ndarray:
    for axis, sizes in enumerate(zip(source.shape, target.shape, strict=True)):
        matrix = matrix_of(*sizes, source.lattice.periodic[axis])
        moved = np.moveaxis(values, axis - source.ndim, 0)
        result = (matrix @ moved.reshape(len(moved), -1)).reshape(sizes[1], *moved.shape[1:])
        values = np.moveaxis(result, 0, axis - source.ndim)
    return values


@functools.lru_cache(maxsize=16)
def _sampling(n_source: int, n_target: int, periodic: bool) -> Any:
    return _matrix(*stencil(_places(n_source, n_target), n_source, periodic), n_source)


@functools.lru_cache(maxsize=16)
def _condensing(n_source: int, n_target: int, periodic: bool) -> Any:
    # Mirrored at a wall, since one-sided weights would put ripples on a flat density.
    index, weights = stencil(_places(n_target, n_source), 2 * n_target, True)
    index = index % n_target if periodic else np.minimum(index, 2 * n_target - 1 - index)
    return _matrix(index, weights * n_target / n_source, n_target).T.tocsr()


def _places(n_known: int, n_wanted: int) -> np.ndarray:
    return (np.arange(n_wanted) + 0.5) * n_known / n_wanted - 0.5


def _matrix(index: np.ndarray, weights: np.ndarray, n_columns: int) -> Any:
    from scipy.sparse import csr_array

    starts = np.arange(len(index) + 1) * index.shape[1]
    return csr_array((weights.ravel(), index.ravel(), starts), shape=(len(index), n_columns))
