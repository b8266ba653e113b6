"""Matrix exponentials over the last two axes, in SciPy or, for JAX arrays, in JAX."""

from typing import Any

import numpy as np
from jax import lax

from jaxsde.numerics.arrays import namespace

_MOST_TRACED_DOUBLINGS = 16


def expm(matrix: Any) -> Any:
    if namespace(matrix) is np:
        from scipy.linalg import expm
    else:
        from jax.scipy.linalg import expm
    return expm(matrix)


def linear_covariance(slope: Any, source: Any, t: Any) -> Any:
    """The `P(t)` of `P' = slope P + P slopeᵀ + source`, from zero."""
    xp, d = namespace(slope, source, t), len(slope)
    # Van Loan's block exponential overflows over long spans, so take a short one and double it.
    doublings = xp.ceil(xp.log2(xp.maximum(1.0, xp.linalg.norm(slope, 1) * t.max())))
    size = abs(source).max() * t.max()
    size = xp.where(size > 0, size, 1)  # Taken out, or the units of the state would set the steps.
    block = xp.block([[slope, source / size], [xp.zeros_like(slope), -slope.T]])
    top = expm(block * t[..., None, None] / 2**doublings)[..., :d, :]
    pair = size * top[..., d:] @ top[..., :d].mT, top[..., :d]

    def doubled(pair: Any) -> Any:
        covariance, decay = pair
        return covariance + decay @ covariance @ decay.mT, decay @ decay

    if xp is np:
        for _ in range(int(doublings)):
            pair = doubled(pair)
        return pair[0]

    def doubled_if_due(i: Any, pair: Any) -> Any:
        return lax.cond(i < doublings, doubled, lambda pair: pair, pair)

    covariance, _ = lax.fori_loop(0, _MOST_TRACED_DOUBLINGS, doubled_if_due, pair)
    return xp.where(doublings <= _MOST_TRACED_DOUBLINGS, covariance, np.nan)
