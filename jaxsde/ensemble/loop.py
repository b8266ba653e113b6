"""The time loop: rounds of blocks of steps, on all paths of a task at once.

These functions are pure. `transformed` calls them inside the caller's program, and `worker`
compiles them and runs them on a tile.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.ensemble.block import take_block
from jaxsde.ensemble.noise import STEPS_PER_DRAW
from jaxsde.ensemble.plan import Plan
from jaxsde.ensemble.probe import Ticks
from jaxsde.ensemble.recorders.protocol import Record
from jaxsde.ensemble.segments import NEVER, Segment, Trips
from jaxsde.ensemble.state import State
from jaxsde.ensemble.task import Task

T = TypeVar("T")


class Carry(NamedTuple):
    state: State
    records: tuple[Record, ...]


class Ends(NamedTuple):
    """How each path ended."""

    final: Array
    failed: Array
    failure_step: Array


class Outcome(NamedTuple):
    ends: Ends
    first_failure_step: Any
    records: tuple[Record, ...]


def begin(task: Task, plan: Plan) -> Carry:
    # Given a constant start, XLA would spend seconds evaluating its first record while compiling.
    starts = lax.optimization_barrier(task.start.draw().astype(task.dtype))
    values = jnp.broadcast_to(starts.reshape(len(starts), -1).T, (starts[0].size, task.n_paths))
    state = State.starting_at(values, split=plan.split)
    x = state.shown(task.state_shape)
    records = zip(task.probes, plan.capacities, strict=True)
    return Carry(
        state,
        tuple(
            probe.begin(task.timing.t0, x, capacity + plan.spare_rows)
            for probe, capacity in records
        ),
    )


def advance(
    task: Task, plan: Plan, carry: Carry, segment: Segment, trips: Trips | None = None
) -> Carry:
    """Run one segment. Without `trips` one program serves all, but has no reverse derivative."""
    places = jnp.arange(plan.block, dtype=jnp.int32)
    if plan.inline:
        # Given constants, XLA for GPUs computes each step's scalars in a kernel of their own.
        places, noise, timing = lax.optimization_barrier((places, task.noise, task.timing))
        task = dataclasses.replace(task, noise=noise, timing=timing)
    # The way back draws the noise again, which is cheaper than keeping it.
    block = jax.checkpoint(partial(take_block, task, plan, segment), prevent_cse=False)

    def run_round(i: Array, carry: Carry) -> Carry:
        begin = segment.begin + i * segment.round_length
        end = jnp.minimum(begin + segment.round_length, segment.end)
        first = begin - begin % STEPS_PER_DRAW
        if plan.dense:
            state, seen = block(carry.state, first + places, begin, end)
        else:
            state = _repeat(
                trips.blocks if trips else -((first - end) // plan.block),
                lambda j, state: block(state, first + j * plan.block + places, begin, end)[0],
                carry.state,
            )
            seen = jax.tree.map(lambda part: part[None], state)
        if plan.stride is None:
            return Carry(state, carry.records)
        return Carry(state, _record(task, plan, segment, carry.records, seen, begin, end))

    n_rounds = trips.rounds if trips else -((segment.begin - segment.end) // segment.round_length)
    return _repeat(n_rounds, run_round, carry)


def finish(task: Task, carry: Carry) -> Outcome:
    """What the end of the run adds. Rows written on the way stay in the carry."""
    x = carry.state.shown(task.state_shape)
    pairs = zip(task.probes, carry.records, strict=True)
    records = tuple(probe.end(record, task.timing.t_end, x) for probe, record in pairs)
    steps = carry.state.failure_step
    return Outcome(Ends(x, steps < jnp.inf, steps), steps.min(), records)


def _record(
    task: Task,
    plan: Plan,
    segment: Segment,
    records: tuple[Record, ...],
    seen: State,
    begin: Array,
    end: Array,
) -> tuple[Record, ...]:
    """Show the recorders the states `seen` in a round, one for each of its ticks."""
    x = jax.vmap(lambda state: state.shown(task.state_shape))(seen)
    spacing = plan.stride if plan.dense and plan.stride else segment.round_length
    previous = begin + spacing * jnp.arange(len(x), dtype=jnp.int32)
    steps = jnp.minimum(previous + spacing, end)
    at_end = steps == segment.run_end
    t = task.timing.after(segment.origin.plus(steps).to_float(task.dtype))
    ticks = Ticks(jnp.where(at_end, task.timing.t_end, t), x)
    updated = []
    for i, (probe, record) in enumerate(zip(task.probes, records, strict=True)):
        if probe.every is not None:
            whole, remainder = jnp.divmod(segment.next_due[i] - steps, min(probe.every, NEVER))
            due = (previous < end) & (at_end | ((remainder == 0) & (whole <= 0)))
            slots = segment.next_slot[i] + jnp.maximum(-whole, 0)
            sparse = probe.every != plan.stride
            state, rows = probe.observe(record.state, ticks, due, sparse=sparse)
            write = partial(_write, slots, due, as_slab=plan.spare_rows > 0 and not sparse)
            record = Record(state, jax.tree.map(write, record.rows, rows))
        updated.append(record)
    return tuple(updated)


def _write(slots: Array, due: Array, buffer: Array, rows: Array, *, as_slab: bool) -> Array:
    """Put the rows that are due into their slots.

    A slab is faster. It needs consecutive slots, and spare rows to take those that are not due.
    """
    if as_slab:
        return lax.dynamic_update_slice_in_dim(buffer, rows, slots[0], axis=0)
    beyond = len(buffer) + jnp.arange(len(slots), dtype=slots.dtype)
    return buffer.at[jnp.where(due, slots, beyond)].set(rows, mode="drop", unique_indices=True)


def _repeat(count: Array | int, body: Callable[[Array, T], T], carry: T) -> T:
    """A `scan` if `count` is a Python integer, and otherwise a `while_loop`."""
    return lax.fori_loop(0, count, lambda i, carry: body(jnp.asarray(i, jnp.int32), carry), carry)
