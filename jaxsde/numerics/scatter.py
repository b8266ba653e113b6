"""Sums of many columns by slot, laid out as XLA scatters them fastest."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# A row of four columns is added as one vector, three times faster than its columns one by one.
_WIDTH = 4


def empty_tables(n_slots: int, n_columns: int, dtype: Any) -> list[Array]:
    return [jnp.zeros((n_slots, _WIDTH), dtype) for _ in range(0, n_columns, _WIDTH)]


def add_columns(tables: list[Array], slots: Array, columns: Sequence[Array]) -> list[Array]:
    def add(table: Array, own: Sequence[Array]) -> Array:
        # Selects fuse into the scatter, and `jnp.stack` does not.
        lane = lax.broadcasted_iota(jnp.int32, (len(slots), _WIDTH), 1)
        rows = jnp.zeros(lane.shape, table.dtype)
        for i, column in enumerate(own):
            rows = jnp.where(lane == i, jnp.expand_dims(column, -1), rows)
        return table.at[slots].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)

    return [add(table, columns[i * _WIDTH : (i + 1) * _WIDTH]) for i, table in enumerate(tables)]


def joined(tables: list[Array], n_columns: int) -> Array:
    return jnp.concatenate(tables, axis=1)[:, :n_columns]


def sum_columns(n_slots: int, slots: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """All three steps in NumPy, for inputs that are too small to repay a compilation."""
    return np.array([np.bincount(slots, column, n_slots) for column in columns]).T
