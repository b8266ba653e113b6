"""Decompositions of one small matrix, in NumPy or JAX.

jaxlib 0.10.2 can deadlock when batched LAPACK calls run side by side on a CPU, each waiting for
the pool that runs it. So under `vmap` the matrices go one at a time there.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxsde.numerics.arrays import namespace


def eigh(matrix: Any) -> tuple[Any, Any]:
    """Ascending eigenvalues, and eigenvectors as columns."""
    return _apply(lambda xp, a: tuple(xp.linalg.eigh(a)), matrix)


def right_singular(matrix: Any) -> tuple[Any, Any]:
    """Descending singular values, and right singular vectors as rows."""
    return _apply(lambda xp, a: tuple(xp.linalg.svd(a))[1:], matrix)


def _apply(decompose: Callable[[Any, Any], Any], matrix: Any) -> Any:
    def in_jax(matrix: Any) -> Any:
        return decompose(jnp, matrix)

    if namespace(matrix) is np:
        return decompose(np, matrix)
    return lax.platform_dependent(matrix, cpu=sequential_vmap(in_jax), default=in_jax)
