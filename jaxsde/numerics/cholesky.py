"""Triangular factors over the last two axes, in plain operations that vectorize over the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsde.numerics.arrays import AnyArray, clipped_sqrt, namespace

_ROUNDING = 32  # In spacings of a variance: what is left of it below this may as well be zero.


def cholesky(covariance: AnyArray) -> AnyArray:
    """The lower triangle, with NaN where the covariance is singular or not positive."""
    xp = namespace(covariance)

    def column(j: int, rest: Any) -> list[Any]:
        least = _ROUNDING * xp.finfo(rest.dtype).eps * covariance[..., j, j : j + 1]
        pivot = xp.sqrt(xp.where(rest[..., 0, :1] > least, rest[..., 0, :1], np.nan))
        return [pivot, rest[..., 1:, 0] / pivot] if rest.shape[-1] > 1 else [pivot]

    return _by_columns(covariance, column)


def clipped_cholesky(covariance: AnyArray) -> AnyArray:
    """The same for an estimate that need not be positive: correlations are cut to fit."""
    xp = namespace(covariance)

    def column(j: int, rest: Any) -> list[Any]:
        roots = clipped_sqrt(diagonal(rest))
        if rest.shape[-1] == 1:
            return [roots]
        pivot, limit, is_noisy = roots[..., :1], roots[..., 1:], roots[..., :1] != 0
        below = xp.where(is_noisy, rest[..., 1:, 0], 0) / xp.where(is_noisy, pivot, 1)
        return [pivot, xp.clip(below, -limit, limit)]

    return _by_columns(covariance, column)


def solve_lower(lower: AnyArray, right: AnyArray) -> AnyArray:
    """`lower⁻¹ right`, for one matrix of each."""
    rows = [right[0] / lower[0, 0]]
    for j in range(1, len(lower)):
        right = right[1:] - lower[j:, j - 1 : j] * rows[-1][None]
        rows.append(right[0] / lower[j, j])
    return namespace(lower).stack(rows)


def diagonal(matrices: AnyArray) -> AnyArray:
    """By slices, which `numerics.componentwise` can follow where it cannot follow a gather."""
    entries = [matrices[..., i, i] for i in range(matrices.shape[-1])]
    return namespace(matrices).stack(entries, axis=-1)


def _by_columns(rest: AnyArray, column: Callable[[int, Any], list[Any]]) -> AnyArray:
    """`column` gives the pivot and the entries below it, from what is left of the matrix."""
    xp, columns = namespace(rest), []
    for j in range(rest.shape[-1]):
        pivot, *below = column(j, rest)
        above = [xp.zeros((*pivot.shape[:-1], j), pivot.dtype)] if j else []
        columns.append(xp.concatenate([*above, pivot, *below], axis=-1))
        for entries in below:
            rest = rest[..., 1:, 1:] - entries[..., :, None] * entries[..., None, :]
    return xp.stack(columns, axis=-1)
