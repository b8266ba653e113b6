"""Matrix exponentials over the last two axes, for NumPy and JAX arrays."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsde.numerics.arrays import matmul, namespace

_MOST_TRACED_DOUBLINGS = 20
_TAYLOR_TERMS = 18  # Enough for float64 up to a norm of 1.


def expm(matrix: Any) -> Any:
    if namespace(matrix) is np:
        from scipy.linalg import expm

        return expm(matrix)
    # JAX's own solves a system, which under `vmap` meets the deadlock of `decompositions`.
    doublings, identity = _doublings(matrix), jnp.eye(matrix.shape[-1], dtype=matrix.dtype)

    def horner(total: Any, k: Any) -> tuple[Any, None]:
        return identity + matmul(matrix / (2**doublings * k), total), None

    orders = jnp.arange(_TAYLOR_TERMS, 0, -1, dtype=matrix.dtype)
    short, _ = lax.scan(horner, jnp.broadcast_to(identity, matrix.shape), orders)
    return _repeated(lambda power: matmul(power, power), short, doublings)


def linear_covariance(slope: Any, source: Any, t: Any) -> Any:
    """The `P(t)` of `P' = slope P + P slopeᵀ + source`, from zero."""
    xp, d = namespace(slope, source, t), len(slope)
    # Van Loan's block exponential overflows over long spans, so take a short one and double it.
    doublings, size = _doublings(slope * t.max()), abs(source).max() * t.max()
    size = xp.where(size > 0, size, 1)  # Taken out, or the units of the state would set the steps.
    block = xp.block([[slope, source / size], [xp.zeros_like(slope), -slope.T]])
    top = expm(block * t[..., None, None] / 2**doublings)[..., :d, :]

    def doubled(pair: Any) -> Any:
        covariance, decay = pair
        return xp.stack(
            [covariance + matmul(matmul(decay, covariance), decay.mT), matmul(decay, decay)]
        )

    pair = xp.stack([size * matmul(top[..., d:], top[..., :d].mT), top[..., :d]])
    return _repeated(doubled, pair, doublings)[0]


def _doublings(matrix: Any) -> Any:
    xp = namespace(matrix)
    return xp.ceil(xp.log2(xp.maximum(1.0, abs(matrix).sum(axis=-2).max())))


def _repeated(function: Callable[[Any], Any], value: Any, count: Any) -> Any:
    if namespace(value, count) is np:
        for _ in range(int(count)):
            value = function(value)
        return value

    def if_due(i: Any, value: Any) -> Any:
        return lax.cond(i < count, function, lambda value: value, value)

    value = lax.fori_loop(0, _MOST_TRACED_DOUBLINGS, if_due, value)
    return jnp.where(count <= _MOST_TRACED_DOUBLINGS, value, np.nan)
