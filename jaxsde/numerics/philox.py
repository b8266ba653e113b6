"""Philox-4x32-10 (Salmon et al. 2011): 128 random bits from a key and a counter.

It is written out in elementwise operations because XLA can then fuse it with whatever consumes
the bits. JAX's own generators stay separate loops on the CPU, at several times the cost.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Words = tuple[Array, Array, Array, Array]

_ROUNDS = 10
_MULTIPLIERS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_KEY_INCREMENTS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)


def philox(key: Array, counter: tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike]) -> Words:
    """Encrypt four uint32 counter words, which broadcast together, with a key of two."""
    a, b, c, d = jnp.broadcast_arrays(*counter)
    first, second = key
    for _ in range(_ROUNDS):
        a, b, c, d = (
            _high_word(c, _MULTIPLIERS[1]) ^ b ^ first,
            c * _MULTIPLIERS[1],
            _high_word(a, _MULTIPLIERS[0]) ^ d ^ second,
            a * _MULTIPLIERS[0],
        )
        first, second = first + _KEY_INCREMENTS[0], second + _KEY_INCREMENTS[1]
    return a, b, c, d


def _high_word(word: Array, multiplier: np.uint32) -> Array:
    return lax.mulhi(word, lax.full_like(word, multiplier))
