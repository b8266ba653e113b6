"""Triangular factors over the last two axes, in plain operations that vectorize over the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jaxsde.numerics.arrays import AnyArray, clipped_sqrt, namespace
from jaxsde.numerics.componentwise import MOST_SPLIT

_ROUNDING = 32  # In spacings of a variance: what is left of it below this may as well be zero.


def cholesky(covariance: AnyArray) -> AnyArray:
    """The lower triangle, with NaN where the covariance is singular or not positive."""
    xp, variances = namespace(covariance), diagonal(covariance)

    def column(j: Any, shared: Any, left: Any) -> tuple[Any, Any]:
        least = _ROUNDING * xp.finfo(left.dtype).eps * variances[..., j]
        pivot = xp.sqrt(xp.where(left[..., j] > least, left[..., j], np.nan))[..., None]
        return pivot, shared / pivot

    return _by_columns(covariance, column)


def clipped_cholesky(covariance: AnyArray) -> AnyArray:
    """The same for an estimate that need not be positive: correlations are cut to fit."""
    xp = namespace(covariance)
    if covariance.shape[-1] == 1:
        return clipped_sqrt(covariance)

    def column(j: Any, shared: Any, left: Any) -> tuple[Any, Any]:
        limit = clipped_sqrt(left)
        pivot = limit[..., j][..., None]
        below = xp.where(pivot != 0, shared, 0) / xp.where(pivot != 0, pivot, 1)
        return pivot, xp.clip(below, -limit, limit)

    return _by_columns(covariance, column)


def solve_lower(lower: AnyArray, right: AnyArray) -> AnyArray:
    """`lower⁻¹ right`, for one matrix of each."""

    def eliminate(rest: Any, j: Any) -> tuple[Any, Any]:
        row = rest[j] / lower[j, j]
        return rest - lower[:, j][:, None] * row[None], row

    return _scan(eliminate, right, len(lower))


def diagonal(matrices: AnyArray) -> AnyArray:
    """A small one by slices, which `componentwise` can follow where it cannot follow a gather."""
    xp, d = namespace(matrices), matrices.shape[-1]
    if d > MOST_SPLIT:
        return xp.diagonal(matrices, axis1=-2, axis2=-1)
    return xp.stack([matrices[..., i, i] for i in range(d)], axis=-1)


def _by_columns(covariance: AnyArray, column: Callable[[Any, Any, Any], Any]) -> AnyArray:
    """`column` gives the pivot and the entries below it, from what is left of the matrix."""
    xp, d = namespace(covariance), covariance.shape[-1]
    rows = np.arange(d).reshape(*[1] * (covariance.ndim - 2), d)

    def take_out(rest: Any, j: Any) -> tuple[Any, Any]:
        pivot, below = column(j, rest[..., j], diagonal(rest))
        entries = xp.where(rows > j, below, xp.where(rows == j, pivot, 0))
        return rest - entries[..., :, None] * entries[..., None, :], entries

    return xp.moveaxis(_scan(take_out, covariance, d), 0, -1)


def _scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, length: int) -> Any:
    """The stacked outputs. A long loop is left rolled, or it would take minutes to compile."""
    xp, outputs = namespace(carry), []
    if xp is not np and length > MOST_SPLIT:
        return lax.scan(step, carry, np.arange(length))[1]
    for j in range(length):
        carry, output = step(carry, j)
        outputs.append(output)
    return xp.stack(outputs)
