"""The compiled loops that add samples to the sums, chunk by chunk."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.moments.axis import Axis
from jaxsde.moments.layout import Form
from jaxsde.moments.parts import Samples, sample_parts
from jaxsde.moments.sums import Sums, scattered, table_shapes
from jaxsde.numerics import scatter
from jaxsde.numerics.compiling import unfused
from jaxsde.numerics.devices import SHARED, Devices, summed_over

CPU_CHUNK = 2**11  # The columns of this many samples stay in the cache.
ACCELERATOR_CHUNK = 2**22
_FLOAT32_PIECE = 2**17  # Summed apart, so that no small term is added to a huge sum.


class _Chunk(NamedTuple):
    samples: Samples
    is_counted: Array
    number: Array  # Sets each sample's group.


_ChunkAt = Callable[[Array, int], _Chunk]  # From the first item, and how many.


def sum_sequence(
    form: Form, axes: Sequence[Axis], samples: Samples, first: Any, count: Any, on_cpu: bool
) -> Sums:
    """Sum the first `count` samples. The arrays must hold whole chunks and then the halo."""
    chunk_at = partial(_of_sequence, form, samples, first, count)
    chunk = CPU_CHUNK if on_cpu else samples.x.shape[1] - form.halo
    n_chunks = -(-count // chunk) if on_cpu else 1
    return _sum_chunks(form, axes, samples.x.dtype, chunk_at, 0, n_chunks, chunk, chunk, on_cpu)


def sum_traced_sequence(
    form: Form, axes: Sequence[Axis], samples: Samples, devices: Devices
) -> Sums:
    """Sum all samples, inside a caller's program."""
    count = samples.x.shape[1]
    share = -(-count // max(len(devices), 1))

    def sum_share(place: Any, axes: Sequence[Axis], samples: Samples) -> Sums:
        def own(array: Array) -> Array:
            widths = [(0, 0)] * (array.ndim - 1) + [(0, len(devices) + share + form.halo)]
            padded = jnp.pad(array, widths, constant_values=np.nan if array.ndim == 2 else 1)
            return lax.dynamic_slice_in_dim(padded, place * share, 2 * share + form.halo, -1)

        first = jnp.asarray(place * share, jnp.int32)
        chunk_at = partial(_of_sequence, form, jax.tree.map(own, samples), first, share)
        return _add_pieces(Sums.zeros(form, axes, samples.x.dtype), form, axes, chunk_at, share, 1)

    return summed_over(devices, sum_share, SHARED, SHARED)(axes, samples)


def add_paths(
    total: Sums, form: Form, axes: Sequence[Axis], samples: Samples, first: Array, count: Array
) -> Sums:
    """Add the first `count` times of `samples.x`, which is `(components, times, paths)`."""
    _, length, n_paths = samples.x.shape
    row = jnp.arange(length - form.halo, dtype=jnp.int32)[:, None]

    def chunk_at(start: Array, size: int) -> _Chunk:
        # The last chunk is moved back to fit, and what it then repeats is not counted.
        begin = jnp.minimum(start, n_paths - size)
        path = begin + jnp.arange(size, dtype=jnp.int32)
        x = lax.dynamic_slice_in_dim(samples.x, begin, size, 2, allow_negative_indices=False)
        t = None if samples.t is None else jnp.broadcast_to(samples.t[:, None], x.shape[1:])
        number = first + row + path * form.group_length
        return _Chunk(Samples(x, t=t), (row < count) & (path >= start), number)

    return _add_pieces(total, form, axes, chunk_at, n_paths, len(row))


def _of_sequence(
    form: Form, samples: Samples, first: Any, count: Any, start: Array, size: int
) -> _Chunk:
    def sliced(array: Array) -> Array:
        length, axis = size + form.halo, array.ndim - 1
        return lax.dynamic_slice_in_dim(array, start, length, axis, allow_negative_indices=False)

    place = start + jnp.arange(size, dtype=jnp.int32)
    return _Chunk(jax.tree.map(sliced, samples), place < count, first + place)


def _add_pieces(
    total: Sums, form: Form, axes: Sequence[Axis], chunk_at: _ChunkAt, n_items: int, item_size: int
) -> Sums:
    """An item is what `chunk_at` counts in: one sample, or `item_size` times of one path."""
    dtype = total.table.dtype
    most = _FLOAT32_PIECE if dtype == np.float32 else ACCELERATOR_CHUNK
    n_pieces = min(-(-n_items * item_size // most), n_items)

    def add_all(on_cpu: bool, total: Sums) -> Sums:
        chunk_samples = CPU_CHUNK if on_cpu else most
        n_chunks = -(-n_items // (n_pieces * max(chunk_samples // item_size, 1)))
        size = -(-n_items // (n_pieces * n_chunks))

        def add_piece(i: Array, total: Sums) -> Sums:
            return total + _sum_chunks(
                form, axes, dtype, chunk_at, i * n_chunks, n_chunks, size, size * item_size, on_cpu
            )

        return lax.fori_loop(0, n_pieces, add_piece, total)

    return lax.platform_dependent(
        total, cpu=partial(add_all, True), default=partial(add_all, False)
    )


def _sum_chunks(
    form: Form,
    axes: Sequence[Axis],
    dtype: Any,
    chunk_at: _ChunkAt,
    first: Any,
    count: Any,
    size: int,
    at_once: int,
    on_cpu: bool,
) -> Sums:
    (slots, width), (n_groups, _, grouped_width) = table_shapes(form, axes)
    copies = [1 if on_cpu else scatter.copies_for(n, at_once) for n in (slots, n_groups * slots)]

    def add_chunk(i: Array, tables: list[list[Array]]) -> list[list[Array]]:
        start = jnp.asarray((first + i) * size, jnp.int32)
        samples, is_counted, number = chunk_at(start, size)
        parts = unfused(start >= 0, partial(sample_parts, form, axes), samples, is_counted)
        targets = scattered(form, slots, *jax.tree.map(jnp.ravel, (parts, number)))
        pairs = zip(tables, targets, copies, strict=True)
        return [scatter.add_columns(own, *each, copies=n) for own, each, n in pairs]

    table = scatter.empty_tables(copies[0] * slots, width, dtype)
    groups = scatter.empty_tables(copies[1] * n_groups * slots, grouped_width, dtype)
    groups = groups if n_groups else []
    table, groups = lax.fori_loop(0, count, add_chunk, [table, groups])
    grouped = scatter.joined(groups, grouped_width, copies[1]) if n_groups else jnp.zeros(0, dtype)
    return Sums(
        scatter.joined(table, width, copies[0]), grouped.reshape(n_groups, slots, grouped_width)
    )
