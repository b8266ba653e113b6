"""Philox-4x32-10 (Salmon et al. 2011): 128 random bits from a key and a counter.

It is written out in elementwise operations because XLA can then fuse it with whatever consumes
the bits. JAX's own generators stay separate loops on the CPU, at several times the cost.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.interpreters import batching, mlir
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
    return _mulhi.bind(word, lax.full_like(word, multiplier))


def _through_64_bits(a: Array, b: Array) -> Array:
    product = a.astype(np.uint64) * b.astype(np.uint64)
    return (product >> np.uint64(32)).astype(np.uint32)


def _lower(context: Any, *operands: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(_through_64_bits, multiple_results=False)(context, *operands)


# `lax.mulhi` fails to compile in any program for several devices (jax 0.10.2 and 0.11.2).
_mulhi = core.Primitive("mulhi")
_mulhi.def_impl(lax.mulhi)
_mulhi.def_abstract_eval(lambda a, b: a)
batching.defbroadcasting(_mulhi)
mlir.register_lowering(_mulhi, _lower)
