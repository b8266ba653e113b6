"""A recorder as the time loop holds it: traced for one size of tile, and checked."""

import dataclasses
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.ensemble.recorders.autocorrelation import Autocorrelation
from jaxsde.ensemble.recorders.functionals import Functional
from jaxsde.ensemble.recorders.kramers_moyal import KramersMoyalRecorder
from jaxsde.ensemble.recorders.moments import Moments
from jaxsde.ensemble.recorders.paths import Final, Paths
from jaxsde.ensemble.recorders.protocol import Record, Recorder, Statistic
from jaxsde.model.advice import ExplainedError, explained_errors
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced, trace


class Ticks(NamedTuple):
    """States that the time loop offers to the recorders, stacked on a first axis."""

    t: Array
    x: Array


class Probe(Protocol):
    """A pytree, so that the loop is compiled for what it does and not for its numbers."""

    @property
    def every(self) -> int | None: ...

    @property
    def shapes(self) -> Record:
        """The shapes and dtypes of the state and of one row."""

    def begin(self, t: Array, x: Array, capacity: int) -> Record:
        """A record with room for `capacity` rows, of which the first holds the start."""

    def observe(self, state: Any, ticks: Ticks, due: Array, *, sparse: bool) -> Record:
        """Update at the ticks that are due. There is a row for each tick, due or not.

        With `sparse`, most ticks may not be due. Without it, those that are come first.
        """

    def end(self, record: Record, t: Array, x: Array) -> Record:
        """What the end of the run adds. Rows written on the way are left out."""


@pytree
@dataclasses.dataclass(frozen=True)
class _TracedProbe:
    init: Traced
    update: Traced
    summarize: Traced | None  # Cuts the last state down to what `merge` and `finish` need.
    every: int | None = dataclasses.field(metadata={"static": True})

    @property
    def shapes(self) -> Record:
        return Record(*self.update.output)

    def begin(self, t: Array, x: Array, capacity: int) -> Record:
        if self.every is None:
            return Record(self.init(x), None)
        state, row = self.update(self.init(x), t, x)
        return Record(
            state,
            jax.tree.map(lambda a: jnp.zeros((capacity, *a.shape), a.dtype).at[0].set(a), row),
        )

    def observe(self, state: Any, ticks: Ticks, due: Array, *, sparse: bool) -> Record:
        def skip(state: Any, t: Array, x: Array) -> tuple[Any, Any]:
            return state, jax.tree.map(jnp.zeros_like, self.shapes.rows)

        def visit(state: Any, tick: tuple[Array, Ticks]) -> tuple[Any, Any]:
            is_due, (t, x) = tick
            if sparse:
                return lax.cond(is_due, self.update, skip, state, t, x)
            new_state, row = self.update(state, t, x)
            return jax.tree.map(lambda a, b: jnp.where(is_due, a, b), new_state, state), row

        if sparse or jax.tree.leaves(state):
            return Record(*lax.scan(visit, state, (due, ticks)))
        return Record(*jax.vmap(self.update)(state, *ticks))

    def end(self, record: Record, t: Array, x: Array) -> Record:
        state, row = self.update(record.state, t, x) if self.every is None else (record.state, None)
        return Record(state if self.summarize is None else self.summarize(state), row)


def make_probe(recorder: Recorder, x: jax.ShapeDtypeStruct) -> Probe:
    """Trace a recorder for a group of paths of the shape and dtype of `x`."""
    if isinstance(recorder, KramersMoyalRecorder):
        return recorder.probe(x)
    if isinstance(recorder, Functional):
        recorder = Final()  # Its follower does the work.
    if type(recorder) in (Paths, Final, Moments) and isinstance(recorder, Hashable):
        return _traced_once(recorder, x, jax.enable_x64.value)
    return _traced(recorder, x)


@lru_cache
def _traced_once(recorder: Recorder, x: jax.ShapeDtypeStruct, x64: bool) -> Probe:
    """For recorders that run none of the user's code, and so cannot go stale."""
    return _traced(recorder, x)


def _traced(recorder: Recorder, x: jax.ShapeDtypeStruct) -> Probe:
    subject = f"The recorder {type(recorder).__name__}"

    def update(state: Any, t: Array, x: Array) -> tuple[Any, Any]:
        result = recorder.update(state, t, x)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ExplainedError(f"{subject} must return (state, row) from `update`.")
        if _shapes(result[0]) != _shapes(state):
            raise ExplainedError(f"{subject} must keep its state shaped as `init` makes it.")
        return result

    with explained_errors(subject, f"a group of paths of shape {x.shape}"):
        init = trace(recorder.init, x)
        t = jax.ShapeDtypeStruct((), x.dtype)
        updated = trace(update, init.output, t, x)
        summarize = (
            trace(recorder.summarize, init.output)
            if isinstance(recorder, Autocorrelation)
            else None
        )
        probe = _TracedProbe(init, updated, summarize, recorder.every)
    if _dtypes(probe.shapes.state) != _dtypes(init.output):
        raise ValueError(f"{subject} must keep the dtypes that `init` gives its state.")
    has_path_axis = (leaf.shape[:1] == x.shape[:1] for leaf in jax.tree.leaves(probe.shapes))
    if not isinstance(recorder, Statistic) and not all(has_path_axis):
        raise ValueError(
            f"{subject} returns arrays without the paths on their first axis, "
            "so it needs a `merge` that combines two groups of paths."
        )
    return probe


def _shapes(tree: Any) -> Any:
    return jax.tree.structure(tree), [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]


def _dtypes(tree: Any) -> list[Any]:
    return [leaf.dtype for leaf in jax.tree.leaves(tree)]
