"""The sums behind every estimate. Those of two parts of the data simply add."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.moments.axis import Axis
from jaxsde.moments.layout import Form
from jaxsde.moments.parts import Parts, Samples, n_slots, sample_parts
from jaxsde.moments.terms import Terms, sample_terms
from jaxsde.numerics import scatter
from jaxsde.numerics.compiling import unfused

N_GROUPS = 32
_GROUP_LENGTH_IN_LAGS = 16
_MOST_GROUPED_SLOTS = 2**13
CPU_CHUNK = 2**11  # The columns of this many samples stay in the cache.
_TRACED_PIECE = 2**17  # Summed apart, so that float32 adds no small term to a huge sum.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Sums:
    """Tables with a row for each slot.

    Attributes:
        table: `(slots, columns)`, with the columns of `Terms`.
        groups: `(groups, slots, columns)`. The weights and the values up to order 2 again, apart
            for stretches of the record in turn. Overlapping lags correlate neighbouring bins, and
            the scatter of these groups shows by how much. Empty for a single lag.
    """

    table: Any
    groups: Any

    @classmethod
    def zeros(cls, form: Form, axes: Sequence[Axis], xp: Any, dtype: Any) -> Self:
        table, groups = table_shapes(form, axes)
        return cls(xp.zeros(table, dtype), xp.zeros(groups, dtype))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.table + other.table, self.groups + other.groups)


@cache
def column_slices(form: Form) -> Terms:
    """Where each of the terms lies in a table, read off one made-up sample."""
    axes = [Axis.of(np.array([0.0, 1.0]))] * (form.has_windows + form.components)
    ones = np.ones(1 + form.halo)
    samples = Samples(np.stack([ones] * form.components), ones, ones)
    terms = sample_terms(form, sample_parts(form, axes, samples, True))
    bounds = itertools.accumulate(map(len, terms), initial=0)
    return Terms._make(itertools.starmap(slice, itertools.pairwise(bounds)))


def table_shapes(form: Form, axes: Sequence[Axis]) -> tuple[tuple[int, int], tuple[int, int, int]]:
    slots = n_slots(axes)
    n_groups = N_GROUPS if form.lags > 1 and slots <= _MOST_GROUPED_SLOTS else 0
    return (slots, column_slices(form)[-1].stop), (n_groups, slots, 1 + form.n_diffusive)


def sum_in_numpy(form: Form, axes: Sequence[Axis], samples: Samples, first: int) -> Sums:
    """`first` is the number of the first sample in the whole record."""
    (slots, _), grouped = table_shapes(form, axes)
    with np.errstate(all="ignore"):
        parts = sample_parts(form, axes, samples, True)
        slot, terms = parts.slot, sample_terms(form, parts)
    table = scatter.sum_columns(slots, slot, _columns(terms))
    if not grouped[0]:
        return Sums(table, np.zeros(grouped))
    slot = slot + slots * _group(form, first + np.arange(len(slot)))
    groups = scatter.sum_columns(N_GROUPS * slots, slot, _grouped_columns(form, terms))
    return Sums(table, groups.reshape(grouped))


def sum_in_chunks(
    form: Form, axes: Sequence[Axis], samples: Samples, first: Any, count: Any, chunk: int
) -> Sums:
    """Sum the first `count` samples. The arrays must hold whole chunks and then the halo."""
    (slots, width), (n_groups, _, grouped_width) = table_shapes(form, axes)

    def parts_of(part: Samples, number: Array) -> Parts:
        is_counted = number + jnp.arange(chunk, dtype=jnp.int32) < count
        if part.is_halo is not None:
            is_counted &= ~part.is_halo[:chunk]
        return sample_parts(form, axes, part, is_counted)

    def add_chunk(i: Array, tables: tuple[list[Array], list[Array]]) -> Any:
        number = (i * chunk).astype(jnp.int32)
        part = _sliced(samples, number, chunk + form.halo)
        parts = unfused(number >= 0, parts_of, part, number)
        slot, terms = parts.slot, sample_terms(form, parts)
        group = _group(form, first + number + jnp.arange(chunk, dtype=jnp.int32))
        return (
            scatter.add_columns(tables[0], slot, _columns(terms)),
            scatter.add_columns(tables[1], slot + slots * group, _grouped_columns(form, terms)),
        )

    dtype = samples.x.dtype
    table = scatter.empty_tables(slots, width, dtype)
    groups = scatter.empty_tables(n_groups * slots, grouped_width, dtype) if n_groups else []
    table, groups = lax.fori_loop(0, -(-count // chunk), add_chunk, (table, groups))
    grouped = scatter.joined(groups, grouped_width) if n_groups else jnp.zeros(0, dtype)
    return Sums(scatter.joined(table, width), grouped.reshape(n_groups, slots, grouped_width))


def add_traced(total: Sums, form: Form, axes: Sequence[Axis], samples: Samples, first: Any) -> Sums:
    """Add all samples, inside a caller's program. Gaps are assumed after the last."""
    length = samples.x.shape[1]
    chunk = min(CPU_CHUNK, length)
    n_pieces = -(-length // _TRACED_PIECE)
    piece = -(-length // (n_pieces * chunk)) * chunk

    def pad(array: Any) -> Array:
        after = n_pieces * piece + form.halo - length
        fill = True if array.dtype == bool else np.nan if array.ndim == 2 else 1
        return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, after)], constant_values=fill)

    padded = jax.tree.map(pad, samples)

    def add_piece(i: Array, total: Sums) -> Sums:
        part, start = _sliced(padded, i * piece, piece + form.halo), first + i * piece

        def summed(chunk: int) -> Any:
            return lambda part, start: sum_in_chunks(form, axes, part, start, piece, chunk)

        return total + lax.platform_dependent(part, start, cpu=summed(chunk), default=summed(piece))

    return lax.fori_loop(0, n_pieces, add_piece, total)


def group_cycle(form: Form) -> int:
    """After this many samples the groups repeat."""
    return N_GROUPS * _group_length(form)


def _group_length(form: Form) -> int:
    return _GROUP_LENGTH_IN_LAGS << (form.lags - 1).bit_length()


def _group(form: Form, number: Any) -> Any:
    return (number >> (_group_length(form).bit_length() - 1)) & (N_GROUPS - 1)


def _columns(terms: Terms) -> list[Any]:
    return [column for columns in terms for column in columns]


def _grouped_columns(form: Form, terms: Terms) -> list[Any]:
    return [*terms.weight, *terms.value[: form.n_diffusive]]


def _sliced(samples: Samples, start: Array, length: int) -> Samples:
    return jax.tree.map(
        lambda a: lax.dynamic_slice_in_dim(
            a, start, length, a.ndim - 1, allow_negative_indices=False
        ),
        samples,
    )
