"""The time loop: rounds of blocks of steps, on all paths of a task at once.

These functions are pure. `transformed` calls them inside the caller's program, and `concrete`
compiles them and runs them on tiles.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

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

T = TypeVar("T")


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


class _Step(NamedTuple):
    """What all paths share in one step, or arrays of that for the steps of a block."""

    place: Array | int  # In the block.
    t: Array
    dt: Array
    root_dt: Array
    done: Array  # The number of steps once it is taken.
    active: Array | None


def _block(
    task: Task, plan: Plan, segment: Segment, state: State, first: Array, begin: Array, end: Array
) -> tuple[State, Array | None]:
    """Take those of the block's steps, from `first` on, that lie between `begin` and `end`.

    A dense plan also gets the values after each stride.
    """
    timing = task.timing
    noise = task.noise.block(segment.origin.plus(first), plan.block, inline=plan.inline)

    def describe(place: Array | int) -> _Step:
        index = first + place
        # A discarded step still sees a time inside the run, where the model is defined.
        before = segment.origin.plus(jnp.minimum(index, end - 1)).to_float(task.dtype)
        dt, active = timing.dt, None
        if plan.ragged:
            dt = jnp.where(index == segment.run_end - 1, timing.last_dt, dt)
            active = (index >= begin) & (index < end)
        return _Step(place, timing.t0 + before * timing.dt, dt, jnp.sqrt(dt), before + 1, active)

    def take(state: State, step: _Step) -> tuple[State, State | None]:
        terms = task.terms(state.values, step.t, step.dt, noise(step.place, step.root_dt))
        state = state.add(terms, step.done, step.active)
        # The whole state, since XLA would run the step again to get the values alone.
        return state, state if plan.dense else None

    if plan.inline:
        states = []
        for place in range(plan.block):
            state, kept = take(state, describe(place))
            states.append(kept)
        history = jax.tree.map(lambda *parts: jnp.stack(parts), *states)
    else:
        state, history = lax.scan(take, state, describe(jnp.arange(plan.block, dtype=jnp.int32)))
    if history is None or plan.stride is None:
        return state, None
    return state, jax.vmap(lambda each: each.values)(history)[plan.stride - 1 :: plan.stride]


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


def _repeat(count: Array | int, body: Callable[[Array, T], T], carry: T) -> T:
    """A `scan` if `count` is a Python integer, and otherwise a `while_loop`."""
    return lax.fori_loop(0, count, lambda i, carry: body(jnp.asarray(i, jnp.int32), carry), carry)
