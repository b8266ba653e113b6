"""The keys that public calls take."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsde.numerics.arrays import AnyArray
from jaxsde.numerics.index import WideIndex


def key_words(key: Any) -> AnyArray:
    """The cipher's 64-bit key, from an integer or a JAX key. `5` equals `jax.random.key(5)`."""
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        if not -(2**63) <= int(key) < 2**64:
            raise ValueError(f"An integer key must fit in 64 bits, and {key} does not.")
        return np.array(WideIndex.of(int(key) % 2**64))
    if isinstance(key, jax.Array | np.ndarray):
        if key.shape == () and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
            words = jax.random.key_data(key)
            return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
        if key.shape == (2,) and key.dtype == np.uint32:
            return key
        if key.shape == () and jnp.issubdtype(key.dtype, jnp.integer):
            # Two shifts, since one by 32 is undefined for a 32-bit integer.
            return jnp.stack([(key >> 16) >> 16, key]).astype(jnp.uint32)
    raise ValueError(
        f"key must be an integer or one JAX key, not {key!r}. One key serves all paths; "
        "to use several, wrap the call in jax.vmap."
    )
