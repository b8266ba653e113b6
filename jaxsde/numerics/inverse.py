"""The inverse of a small matrix in plain operations, which vectorize under `vmap`.

A batched LAPACK call would take the matrices one at a time, and can deadlock on jaxlib 0.10.2.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.numerics.componentwise import MOST_SPLIT


def inverse_and_sign(matrix: Array) -> tuple[Array, Array]:
    """The inverse, by Gauss-Jordan with partial pivoting, and the sign of the determinant."""
    d = len(matrix)
    work = jnp.concatenate([matrix, np.eye(d, dtype=matrix.dtype)], axis=1)
    sign = jnp.ones((), matrix.dtype)
    if d > MOST_SPLIT:
        work, sign = lax.fori_loop(0, d, lambda j, pair: _eliminated(j, *pair), (work, sign))
        return work[:, d:], sign
    rows = list(work)
    for j in range(d):
        for i in range(j + 1, d):
            swap = abs(rows[i][j]) > abs(rows[j][j])
            rows[j], rows[i] = jnp.where(swap, rows[i], rows[j]), jnp.where(swap, rows[j], rows[i])
            sign = jnp.where(swap, -sign, sign)
        sign, pivot = sign * jnp.sign(rows[j][j]), rows[j] / rows[j][j]
        rows = [pivot if i == j else row - row[j] * pivot for i, row in enumerate(rows)]
    return jnp.stack(rows)[:, d:], sign


def _eliminated(j: Array, work: Array, sign: Array) -> tuple[Array, Array]:
    numbers = jnp.arange(len(work))
    best = jnp.argmax(jnp.where(numbers >= j, abs(work[:, j]), -1))
    pivot = work[best]
    work = jnp.where((numbers == best)[:, None], work[j][None], work)
    sign, pivot = jnp.where(best == j, sign, -sign) * jnp.sign(pivot[j]), (pivot / pivot[j])[None]
    return jnp.where((numbers == j)[:, None], pivot, work - work[:, j, None] * pivot), sign
