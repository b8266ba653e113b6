"""The time loop: rounds of blocks of steps, on all paths of a task at once.

These functions are pure. `transformed` calls them inside the caller's program, and `concrete`
compiles them and runs them on tiles.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.ensemble.noise import STEPS_PER_DRAW
from jaxsde.ensemble.plan import Plan
from jaxsde.ensemble.probe import Ticks
from jaxsde.ensemble.recorders.protocol import Record
from jaxsde.ensemble.segments import NEVER, Segment, Trips
from jaxsde.ensemble.state import State, shown
from jaxsde.ensemble.task import Task


class Carry(NamedTuple):
    state: State
    records: tuple[Record, ...]


class Outcome(NamedTuple):
    final: Array
    failure_step: Array
    records: tuple[Record, ...]


def begin(task: Task, plan: Plan) -> Carry:
    starts = task.start.draw().astype(task.dtype)
    values = jnp.broadcast_to(starts.reshape(len(starts), -1).T, (starts[0].size, task.n_paths))
    x = shown(values, task.state_shape)
    records = zip(task.probes, plan.capacities, strict=True)
    return Carry(
        State.starting_at(values, split=plan.split),
        tuple(probe.begin(task.timing.t0, x, capacity) for probe, capacity in records),
    )


def advance(
    task: Task, plan: Plan, carry: Carry, segment: Segment, trips: Trips | None = None
) -> Carry:
    """Run one segment. Without `trips` one program serves all, but has no reverse derivative."""
    # The way back draws the noise again, which is cheaper than keeping it.
    block = jax.checkpoint(partial(_block, task, plan, segment), prevent_cse=False)

    def run_round(i: Array, carry: Carry) -> Carry:
        begin = segment.begin + i * segment.round_length
        end = jnp.minimum(begin + segment.round_length, segment.end)
        first = begin - begin % STEPS_PER_DRAW
        if plan.dense:
            state, values = block(carry.state, first, begin, end)
        else:
            state = _repeat(
                trips.blocks if trips else -((first - end) // plan.block),
                lambda j, state: block(state, first + j * plan.block, begin, end)[0],
                carry.state,
            )
            values = state.values[None]
        if plan.stride is None:
            return Carry(state, carry.records)
        return Carry(state, _record(task, plan, segment, carry.records, values, begin, end))

    n_rounds = trips.rounds if trips else -((segment.begin - segment.end) // segment.round_length)
    return _repeat(n_rounds, run_round, carry)


def finish(task: Task, carry: Carry) -> Outcome:
    """What the end of the run adds. Rows written on the way stay in the carry."""
    x = shown(carry.state.values, task.state_shape)
    pairs = zip(task.probes, carry.records, strict=True)
    records = tuple(probe.end(record, task.timing.t_end, x) for probe, record in pairs)
    return Outcome(x, carry.state.failure_step, records)


def _block(
    task: Task, plan: Plan, segment: Segment, state: State, first: Array, begin: Array, end: Array
) -> tuple[State, Array | None]:
    """Take those of the block's steps, from `first` on, that lie between `begin` and `end`.

    A dense plan also gets the values after each stride.
    """
    noise = task.noise.block(segment.origin.plus(first), plan.block, inline=plan.inline)
    root_dt, root_last_dt = jnp.sqrt(task.timing.dt), jnp.sqrt(task.timing.last_dt)

    def step(state: State, j: Array | int) -> tuple[State, Array | None]:
        index = first + j
        # A discarded step still sees a time inside the run, where the model is defined.
        steps_before = segment.origin.plus(jnp.minimum(index, end - 1)).to_float(task.dtype)
        t = task.timing.t0 + steps_before * task.timing.dt
        dt, root, active = task.timing.dt, root_dt, None
        if plan.ragged:
            is_last = index == segment.run_end - 1
            dt = jnp.where(is_last, task.timing.last_dt, dt)
            root = jnp.where(is_last, root_last_dt, root)
            active = (index >= begin) & (index < end)
        terms = task.terms(state.values, t, dt, noise(j, root))
        state = state.add(terms, steps_before + 1, active)
        return state, state.values if plan.dense else None

    if plan.inline:
        seen = []
        for j in range(plan.block):
            state, values = step(state, j)
            seen.append(values)
        values = jnp.stack(seen) if plan.dense else None
    else:
        state, values = lax.scan(step, state, jnp.arange(plan.block, dtype=jnp.int32))
    return state, values[plan.stride - 1 :: plan.stride] if plan.dense else None


def _record(
    task: Task,
    plan: Plan,
    segment: Segment,
    records: tuple[Record, ...],
    values: Array,
    begin: Array,
    end: Array,
) -> tuple[Record, ...]:
    """Show the recorders the `values` of a round, one for each of its ticks."""
    spacing = plan.stride if plan.dense else segment.round_length
    previous = begin + spacing * jnp.arange(len(values), dtype=jnp.int32)
    steps = jnp.minimum(previous + spacing, end)
    at_end = steps == segment.run_end
    t = task.timing.t0 + segment.origin.plus(steps).to_float(task.dtype) * task.timing.dt
    ticks = Ticks(
        jnp.where(at_end, task.timing.t_end, t),
        jax.vmap(lambda each: shown(each, task.state_shape))(values),
    )
    updated = []
    for i, (probe, record) in enumerate(zip(task.probes, records, strict=True)):
        if probe.every is not None:
            whole, remainder = jnp.divmod(segment.next_due[i] - steps, min(probe.every, NEVER))
            due = (previous < end) & (at_end | ((remainder == 0) & (whole <= 0)))
            slots = segment.next_slot[i] + jnp.maximum(-whole, 0)
            record = probe.observe(record, ticks, due, slots, sparse=probe.every != plan.stride)
        updated.append(record)
    return tuple(updated)


def _repeat(count, body, carry):
    """A `scan` when `count` is a Python integer."""
    if isinstance(count, int):
        indices = lambda c, _: ((c[0] + 1, body(*c)), None)
        return lax.scan(indices, (jnp.int32(0), carry), length=count)[0][1]
    return lax.fori_loop(jnp.int32(0), count, body, carry)
