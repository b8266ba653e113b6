"""One block of steps: the innermost part of the time loop."""

from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.ensemble.plan import Plan
from jaxsde.ensemble.segments import Segment
from jaxsde.ensemble.state import Rows, State
from jaxsde.ensemble.task import Task


class _Step(NamedTuple):
    """What all paths share in one step, or arrays of that for the steps of a block."""

    t: Array
    dt: Array | None  # None where all steps have the regular length.
    root_dt: Array | None
    done: Array  # The number of steps once this one is taken.
    active: Array | None  # None where no step is discarded.


def take_block(
    task: Task, plan: Plan, segment: Segment, state: State, index: Array, begin: Array, end: Array
) -> tuple[State, State | None]:
    """Take those of the steps in `index` that lie between `begin` and `end`.

    A dense plan also gets the states after each stride.
    """
    steps = _steps(task, plan, segment, index, begin, end)
    noise = task.noise.block(segment.origin.plus(index), inline=plan.inline, split=plan.split)

    @jax.jit  # Traced once, however many steps a block unrolls.
    def add_step(state: State, step: _Step, dw: Rows) -> State:
        dt = task.timing.dt if step.dt is None else step.dt
        return state.add(task.terms(state.rows, step.t, dt, dw), step.done, step.active)

    def take(state: State, place: Any, step: _Step) -> tuple[State, State | None]:
        root_dt = jnp.sqrt(task.timing.dt) if step.root_dt is None else step.root_dt
        state = add_step(state, step, noise(place, root_dt))
        # The whole state, since XLA would run the step again to get the values alone.
        return state, state if plan.dense else None

    if plan.inline:
        states = []
        for place in range(plan.block):
            state, kept = take(state, place, jax.tree.map(itemgetter(place), steps))
            states.append(kept)
        history = jax.tree.map(lambda *parts: jnp.stack(parts), *states)
    else:
        places = jnp.arange(plan.block, dtype=jnp.int32)
        state, history = lax.scan(lambda state, xs: take(state, *xs), state, (places, steps))
    if history is None or plan.stride is None:
        return state, None
    return state, jax.tree.map(itemgetter(slice(plan.stride - 1, None, plan.stride)), history)


def _steps(
    task: Task, plan: Plan, segment: Segment, index: Array, begin: Array, end: Array
) -> _Step:
    timing = task.timing
    # A discarded step still sees a time inside the run, where the model is defined.
    before = segment.origin.plus(jnp.minimum(index, end - 1)).to_float(task.dtype)
    steps = _Step(timing.after(before), None, None, before + 1, None)
    if not plan.ragged:
        return steps
    dt = jnp.where(index == segment.run_end - 1, timing.last_dt, timing.dt)
    return steps._replace(dt=dt, root_dt=jnp.sqrt(dt), active=(index >= begin) & (index < end))
