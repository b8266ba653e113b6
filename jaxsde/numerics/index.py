"""Indices past 2³², for programs that run with JAX's 64-bit types switched off."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike


class WideIndex(NamedTuple):
    """A non-negative integer, or an array of them, as two uint32 words."""

    high: Any
    low: Any

    @classmethod
    def of(cls, value: int) -> Self:
        high, low = divmod(value, 2**32)
        return cls(np.uint32(high), np.uint32(low))

    def plus(self, offset: ArrayLike) -> "WideIndex":
        """Add a non-negative 32-bit offset, with carry."""
        low = jnp.asarray(offset).astype(jnp.uint32) + self.low
        return WideIndex((low < self.low).astype(jnp.uint32) + self.high, low)

    def at(self, position: Any) -> "WideIndex":
        return WideIndex(self.high[position], self.low[position])

    def to_float(self, dtype: DTypeLike) -> Array:
        return jnp.asarray(self.high, dtype) * 2.0**32 + jnp.asarray(self.low, dtype)
