"""Philox-4x32-10 (Salmon et al. 2011): 128 random bits from a key and a counter.

It is written out in elementwise operations because XLA can then fuse it with whatever consumes
the bits. JAX's own generators stay separate loops on the CPU, at several times the cost.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsde.numerics.arrays import AnyArray

Words = tuple[Array, Array, Array, Array]

_ROUNDS = 10
_MULTIPLIERS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_KEY_INCREMENTS = np.array([0x9E3779B9, 0xBB67AE85], np.uint32)


def round_keys(key: AnyArray) -> AnyArray:
    """Expand a key of two uint32 words, which is best done once, outside any loop."""
    return key[None] + np.outer(np.arange(_ROUNDS, dtype=np.uint32), _KEY_INCREMENTS)


def philox(keys: AnyArray, counter: tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike]) -> Words:
    """Encrypt four uint32 counter words, which broadcast together, with `round_keys`."""
    a, b, c, d = map(jnp.asarray, counter)
    for i in range(_ROUNDS):
        a, b, c, d = (
            _high_word(c, _MULTIPLIERS[1]) ^ b ^ keys[i, 0],
            c * _MULTIPLIERS[1],
            _high_word(a, _MULTIPLIERS[0]) ^ d ^ keys[i, 1],
            a * _MULTIPLIERS[0],
        )
    return a, b, c, d


def _high_word(word: Array, multiplier: np.uint32) -> Array:
    return lax.mulhi(word, lax.full_like(word, multiplier))
