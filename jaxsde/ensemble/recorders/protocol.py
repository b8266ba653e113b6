"""What a recorder is. The protocols are structural; inheriting from them only adds defaults."""

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from jax import Array

from jaxsde.ensemble.clock import Clock, Times
from jaxsde.numerics.pytrees import pytree


class Sample(NamedTuple):
    """What a recorder with a `for_run` method is told of its run."""

    clock: Clock
    n_paths: int | None  # None for a single path without an axis.
    antithetic: bool = False  # Paths 2k and 2k + 1 are a pair, and not independent.


class Record(NamedTuple):
    """What a recorder holds at the end: its last state, and its rows stacked over time."""

    state: Any
    rows: Any


@dataclasses.dataclass(frozen=True, eq=False)
class TimedResult:
    """The base of results that have a row for each recorded time."""

    times: Times = dataclasses.field(metadata={"static": True}, repr=False)
    # A sweep or `vmap` gives this an axis too, which shapes alone would not tell from the times'.
    _scalar: Any = dataclasses.field(default=np.float32(0), kw_only=True, repr=False)

    @property
    def t(self) -> np.ndarray:
        """The recorded times, always as NumPy float64."""
        return self.times.t

    @property
    def is_stacked(self) -> bool:
        """Whether each array has a first axis for several runs."""
        return np.ndim(self._scalar) > 0


def require_single(is_stacked: bool) -> None:
    if is_stacked:
        raise ValueError("This result holds several runs. Take one of them: run.at(i).")


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Recorded(TimedResult):
    """The result of a recorder that has no `finish` of its own."""

    state: Any
    rows: Any


@runtime_checkable
class Recorder(Protocol):
    """Keeps something about each path, so its state and rows have the paths on their first axis.

    `init` and `update` are traced by JAX. They see a group of paths, `x`, of shape
    `(paths, *state)`, in which a failed path is NaN.

    Attributes:
        every: Update at the start, each time this many steps are done, and at the end.
            With None, update only at the end; the rows then have no time axis.
    """

    if TYPE_CHECKING:  # Read-only for type checkers, and free for subclasses to assign.

        @property
        def every(self) -> int | None: ...

    def init(self, x: Array) -> Any:
        """The state before the first update, from the starts: a pytree of arrays."""
        return None

    def update(self, state: Any, t: Array, x: Array) -> tuple[Any, Any]:
        """The new state, and a row to store for this time. Either may be None."""

    def finish(self, record: Record, times: Times) -> Any:
        """The result that the user gets."""
        return Recorded(times, *record)


@runtime_checkable
class Statistic(Recorder, Protocol):
    """A recorder that sums over paths. Its floats are NaN once any path has failed."""

    def merge(self, a: Record, b: Record) -> Record:
        """The record of two groups of paths together.

        Outside transformations, this and `finish` get NumPy arrays widened to 64 bits.
        """


def check_every(every: Any) -> None:
    if every is not None and not (isinstance(every, numbers.Integral) and int(every) >= 1):
        raise ValueError(
            f"`every` counts steps, so it must be a positive integer or None, not {every!r}."
        )
