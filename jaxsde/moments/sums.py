"""The sums behind every estimate. Those of two parts of the data simply add."""

import dataclasses
import itertools
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxsde.moments.axis import Axis
from jaxsde.moments.layout import N_GROUPS, Form
from jaxsde.moments.parts import Parts, Samples, n_slots, sample_parts
from jaxsde.moments.terms import Terms, sample_terms
from jaxsde.numerics import scatter
from jaxsde.numerics.pytrees import pytree

_MOST_GROUPED_SLOTS = 2**13


@pytree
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
    def zeros(cls, form: Form, axes: Sequence[Axis], dtype: Any) -> Self:
        table, groups = table_shapes(form, axes)
        return cls(jnp.zeros(table, dtype), jnp.zeros(groups, dtype))

    @np.errstate(over="ignore", invalid="ignore")  # The last slot holds arbitrary numbers.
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


def scattered(form: Form, slots: int, parts: Parts, number: Any) -> list[tuple[Any, list[Any]]]:
    """The slots and the columns to add: for the table, and for the groups laid end to end."""
    terms = sample_terms(form, parts)
    group = (number >> (form.group_length.bit_length() - 1)) & (N_GROUPS - 1)
    return [
        (parts.slot, [column for columns in terms for column in columns]),
        (parts.slot + slots * group, [parts.weight, *terms.value[: form.n_diffusive]]),
    ]


def sum_in_numpy(form: Form, axes: Sequence[Axis], samples: Samples, first: int) -> Sums:
    """`first` is the number of the first sample in the whole record."""
    (slots, _), grouped = table_shapes(form, axes)
    with np.errstate(all="ignore"):
        parts = sample_parts(form, axes, samples, True)
        table, groups = scattered(form, slots, parts, np.arange(first, first + len(parts.slot)))
    by_group = scatter.sum_columns(N_GROUPS * slots, *groups) if grouped[0] else np.zeros(0)
    return Sums(scatter.sum_columns(slots, *table), by_group.reshape(grouped))
