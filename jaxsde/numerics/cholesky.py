"""A noise matrix from an estimated covariance, which need not be positive definite."""

from typing import Any

from jaxsde.numerics.arrays import AnyArray, clipped_sqrt, namespace


def clipped_cholesky(covariance: AnyArray) -> AnyArray:
    """Lower triangles over the last two axes. Variances are kept, and correlations cut to fit."""
    xp, d = namespace(covariance), covariance.shape[-1]
    if d == 1:
        return clipped_sqrt(covariance)
    rows: list[list[Any]] = []
    for i in range(d):
        row: list[Any] = []
        left = covariance[..., i, i]
        for j, above in enumerate(rows):
            shared = covariance[..., i, j] - sum(row[k] * above[k] for k in range(j))
            limit, is_noisy = clipped_sqrt(left), above[j] != 0
            entry = xp.clip(is_noisy * shared / xp.where(is_noisy, above[j], 1), -limit, limit)
            row.append(entry)
            left = left - entry**2
        rows.append([*row, clipped_sqrt(left)])
    padded = (xp.stack(row + [0 * row[0]] * (d - len(row)), axis=-1) for row in rows)
    return xp.stack(list(padded), axis=-2)
