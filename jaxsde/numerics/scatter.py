"""Sums of many columns by slot, laid out as XLA scatters them fastest."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# A row of four columns is added as one vector, three times faster than its columns one by one.
_WIDTH = 4
_MOST_COPIED_SLOTS = 2**16  # So many stay in a GPU's cache.
_LEAST_FOR_A_COPY = 8  # Values for each of its slots.


def copies_for(n_slots: int, n_values: int) -> int:
    """A GPU adds to one address in turn. With copies of a table, few threads wait for another."""
    most = min(_MOST_COPIED_SLOTS, n_values // _LEAST_FOR_A_COPY) // max(n_slots, 1)
    return 1 << max(most.bit_length() - 1, 0)


def among_copies(slots: Array, n_slots: int, copies: int) -> Array:
    """Neighboring values go to different copies, which lie end to end."""
    if copies == 1:
        return slots
    return slots + n_slots * (lax.iota(slots.dtype, len(slots)) & (copies - 1))


def count(slots: Array, n_slots: int) -> Array:
    """`bincount` for slots that are known to be in range."""

    def count_in(copies: int, slots: Array) -> Array:
        places = among_copies(slots, n_slots, copies)
        counts = jnp.zeros(copies * n_slots, jnp.int32).at[places].add(1, mode="promise_in_bounds")
        return counts.reshape(copies, n_slots).sum(axis=0, dtype=jnp.int32)

    spread = partial(count_in, copies_for(n_slots, len(slots)))
    return lax.platform_dependent(slots, cpu=partial(count_in, 1), default=spread)


def empty_tables(n_slots: int, n_columns: int, dtype: Any) -> list[Array]:
    return [jnp.zeros((n_slots, _WIDTH), dtype) for _ in range(0, n_columns, _WIDTH)]


def add_columns(
    tables: list[Array], slots: Array, columns: Sequence[Array], copies: int
) -> list[Array]:
    def add(table: Array, own: Sequence[Array]) -> Array:
        places = among_copies(slots, len(table) // copies, copies)
        # Selects fuse into the scatter, and `jnp.stack` does not.
        lane = lax.broadcasted_iota(jnp.int32, (len(slots), _WIDTH), 1)
        rows = jnp.zeros(lane.shape, table.dtype)
        for i, column in enumerate(own):
            rows = jnp.where(lane == i, jnp.expand_dims(column, -1), rows)
        return table.at[places].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)

    return [add(table, columns[i * _WIDTH : (i + 1) * _WIDTH]) for i, table in enumerate(tables)]


def joined(tables: list[Array], n_columns: int, copies: int) -> Array:
    whole = jnp.concatenate(tables, axis=1)[:, :n_columns]
    return whole if copies == 1 else whole.reshape(copies, -1, n_columns).sum(axis=0)


def sum_columns(n_slots: int, slots: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """All three steps in NumPy, for inputs that are too small to repay a compilation."""
    return np.array([np.bincount(slots, column, n_slots) for column in columns]).T
