"""What the time loop gives for a group of paths, and how the outcomes of groups combine."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsde.ensemble.recorders.protocol import Record, Recorder, Statistic
from jaxsde.numerics.arrays import namespace


class Ends(NamedTuple):
    """How each path ended."""

    final: Array
    failed: Array
    failure_step: Array
    stop_step: Array | None
    tallies: tuple[Array, ...]


class Failures(NamedTuple):
    first_step: Any  # Infinity if there are none.
    total: Any


class Outcome(NamedTuple):
    """Its *totals* are the failures and the statistics. All else has an axis for the paths."""

    ends: Any
    failures: Any
    records: tuple[Any, ...]

    def totals(self, recorders: Sequence[Recorder]) -> "Outcome":
        pairs = zip(recorders, self.records, strict=True)
        records = (record if isinstance(each, Statistic) else None for each, record in pairs)
        return Outcome(None, self.failures, tuple(records))

    def with_totals(self, totals: "Outcome") -> "Outcome":
        pairs = zip(self.records, totals.records, strict=True)
        records = (own if total is None else total for own, total in pairs)
        return Outcome(self.ends, totals.failures, tuple(records))


def by_path_axis(recorders: Sequence[Recorder], at: Callable[[int], Any], total: Any) -> Outcome:
    """A prefix of an outcome's tree: `at(the axis of the paths)`, or else `total`."""

    def of(recorder: Recorder) -> Any:
        if isinstance(recorder, Statistic):
            return total
        return Record(at(0), at(0 if recorder.every is None else 1))

    return Outcome(at(0), total, tuple(map(of, recorders)))


@np.errstate(invalid="ignore", over="ignore")  # Failed paths are reported once, later.
def merged(a: Outcome, b: Outcome, recorders: Sequence[Any]) -> Outcome:
    """The totals of two groups together."""
    first = namespace(*a.failures).minimum(a.failures.first_step, b.failures.first_step)
    records = (
        Record(*each.merge(*pair)) if isinstance(each, Statistic) else None
        for each, *pair in zip(recorders, a.records, b.records, strict=True)
    )
    return Outcome(None, Failures(first, a.failures.total + b.failures.total), tuple(records))


def joined(outcomes: Sequence[Outcome], recorders: Sequence[Recorder]) -> Outcome:
    """The outcome of consecutive groups of paths."""
    if len(outcomes) == 1:
        return outcomes[0]

    def join(axis: int, *trees: Any) -> Any:
        if axis < 0:
            return None
        return jax.tree.map(lambda *each: namespace(*each).concatenate(each, axis), *trees)

    totals = reduce(lambda a, b: merged(a, b, recorders), outcomes)
    return jax.tree.map(join, by_path_axis(recorders, int, -1), *outcomes).with_totals(totals)
