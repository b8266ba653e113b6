"""The time loop: rounds of blocks of steps, on all paths of a task at once.

These functions are pure. `transformed` calls them inside the caller's program, and `worker`
compiles them and runs them on a tile.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.ensemble.block import differentiable_block, take_block
from jaxsde.ensemble.outcome import Ends, Failures, Outcome
from jaxsde.ensemble.plan import Plan
from jaxsde.ensemble.probe import Ticks
from jaxsde.ensemble.recorders.protocol import Record
from jaxsde.ensemble.repetition import Grouping, repeat
from jaxsde.ensemble.roster import Roster, advance_running
from jaxsde.ensemble.segments import NEVER, Segment, Trips
from jaxsde.ensemble.state import State
from jaxsde.ensemble.step import Walkers, first_walkers, stop_step
from jaxsde.ensemble.streams import STEPS_PER_DRAW
from jaxsde.ensemble.task import Task


class Carry(NamedTuple):
    walkers: Walkers
    records: tuple[Record, ...]
    roster: Roster | None


def begin(task: Task, plan: Plan) -> Carry:
    if task.swept:
        return task.for_each_value(lambda task: begin(task, plan))
    walkers = first_walkers(task, split=plan.split)
    x = walkers.state.shown(task.state_shape)
    records = tuple(
        probe.begin(task.timing.t0, x, capacity + plan.spare_rows)
        for probe, capacity in zip(task.probes, plan.capacities, strict=True)
    )
    return Carry(walkers, records, Roster.of_all(task.n_paths, plan.squad) if plan.squad else None)


def advance(
    task: Task,
    plan: Plan,
    carry: Carry,
    segment: Segment,
    trips: Trips | None = None,
    *,
    grouped: bool = False,
) -> Carry:
    """Run one segment. Without `trips` one program serves all, but has no reverse derivative.

    `grouped` loops bound the memory of that derivative, and otherwise only cost time.
    """
    if task.swept:
        return task.for_each_value(
            lambda task, at: advance(task, plan, at, segment, trips, grouped=grouped), carry
        )
    task, places = task.with_constants(), jnp.arange(plan.block, dtype=jnp.int32)
    if plan.inline and not plan.kernel:
        # Given constants, XLA for GPUs computes each step's scalars in a kernel of their own.
        places, noise, timing = lax.optimization_barrier((places, task.noise, task.timing))
        task = dataclasses.replace(task, noise=noise, timing=timing)
    block = partial(differentiable_block(plan) if grouped else partial(take_block, plan), segment)
    rounds, blocks = Grouping.of(*trips, grouped=grouped) if trips else (None, None)
    # Without masks, a block past the end would take its steps.
    is_guarded = not plan.ragged and any(each and each.is_padded for each in (rounds, blocks))

    def run_round(i: Array, carry: Carry) -> Carry:
        begin = segment.begin + i * segment.round_length
        end = jnp.minimum(begin + segment.round_length, segment.end)
        first = begin - begin % STEPS_PER_DRAW
        walkers, records, roster = carry

        def nth_block(task: Task, walkers: Walkers, j: Array) -> Walkers:
            def take(walkers: Walkers) -> Walkers:
                return block(task, walkers, first + j * plan.block + places, begin, end)[0]

            if is_guarded:
                return lax.cond(first + j * plan.block < end, take, lambda same: same, walkers)
            return take(walkers)

        n_blocks = -((first - end) // plan.block)
        if plan.dense:
            walkers, seen = block(task, walkers, first + places, begin, end)
        else:
            if plan.kernel:
                walkers = plan.kernel(task, segment, walkers, begin, end)
                roster = roster and roster.called(task, walkers)
            elif roster is None:
                body = lambda j, walkers: nth_block(task, walkers, j)  # noqa: E731
                walkers = repeat(blocks or n_blocks, body, walkers)
            else:
                age = segment.origin.plus(first).to_float(task.dtype)
                walkers, roster = advance_running(
                    task, plan, nth_block, n_blocks, age, walkers, roster
                )
            seen = jax.tree.map(lambda part: part[None], walkers.state)
        if seen is not None and plan.stride is not None:
            records = _record(task, plan, segment, records, seen, begin, end)
        return Carry(walkers, records, roster)

    n_rounds = -((segment.begin - segment.end) // segment.round_length)
    return repeat(rounds or n_rounds, run_round, carry)


def finish(task: Task, carry: Carry) -> Outcome:
    """What the end of the run adds. Rows written on the way stay in the carry."""
    if task.swept:
        return task.for_each_value(finish, carry)
    state, tallies = carry.walkers.state, carry.walkers.tallies
    x = state.shown(task.state_shape)
    pairs = zip(task.probes, carry.records, strict=True)
    records = tuple(probe.end(record, task.timing.t_end, x) for probe, record in pairs)
    shaped = tuple(
        jnp.asarray(rows).T.reshape(-1, *shape)
        for rows, shape in zip(tallies, task.tally_shapes, strict=True)
    )
    steps = state.failure_step
    ends = Ends(x, steps < jnp.inf, steps, stop_step(task, carry.walkers), shaped)
    return Outcome(ends, Failures(steps.min(), ends.failed.sum(dtype=jnp.int32)), records)


def with_rows(task: Task, carry: Carry, outcome: Outcome) -> Outcome:
    """The outcome with the rows of a carry that has kept them all."""
    records = (
        ended if probe.every is None else ended._replace(rows=running.rows)
        for probe, ended, running in zip(task.probes, outcome.records, carry.records, strict=True)
    )
    return outcome._replace(records=tuple(records))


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
