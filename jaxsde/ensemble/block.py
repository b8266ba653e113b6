"""One block of steps: the innermost part of the time loop."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.ensemble.packing import packed, unpacked
from jaxsde.ensemble.plan import Plan
from jaxsde.ensemble.segments import Segment
from jaxsde.ensemble.state import State
from jaxsde.ensemble.step import Step, Walkers, take_step
from jaxsde.ensemble.streams import Layout
from jaxsde.ensemble.task import Task
from jaxsde.numerics.compiling import unfused
from jaxsde.numerics.derivatives import differentiated_as
from jaxsde.numerics.index import WideIndex


def differentiable_block(plan: Plan) -> Callable[..., tuple[Walkers, State | None]]:
    """`take_block`, whose way back draws the noise again. That is cheaper than keeping it."""
    plain = partial(take_block, plan)
    redone = jax.checkpoint(partial(take_block, plan.way_back or plan), prevent_cse=False)
    return differentiated_as(plain, redone, keeps_value=True) if plan.way_back else redone


def take_block(
    plan: Plan,
    segment: Segment,
    task: Task,
    walkers: Walkers,
    index: Array,
    begin: Array,
    end: Array,
) -> tuple[Walkers, State | None]:
    """Take those of the steps in `index` that lie between `begin` and `end`.

    A dense plan also gets the states after each stride.
    """
    steps, numbers = _steps(task, plan, segment, index, begin, end), segment.origin.plus(index)
    true = steps.done[0] > 0  # The compiler cannot tell.
    if not plan.packs_arrival:
        return _take_steps(plan, task, walkers, steps, numbers, true)

    def as_one_output(walkers: Walkers) -> Array:
        going_on = walkers._replace(rest=walkers.state.rows) if task.stoppers else walkers
        return packed(walkers, _take_steps(plan, task, going_on, steps, numbers, true)[0], start)

    start = steps.done[0] - 1
    return unpacked(walkers, unfused(true, as_one_output, walkers), start), None


def _take_steps(
    plan: Plan, task: Task, walkers: Walkers, steps: Step, numbers: WideIndex, true: Array
) -> tuple[Walkers, State | None]:
    layout = Layout(plan.inline, plan.split, true if plan.holds_noise else None, plan.native)
    draws = task.noise.block(numbers, layout)
    # Traced once, however many a block unrolls.
    one_step = jax.jit(partial(take_step, task, dates_failures=plan.dates_failures))

    def take(walkers: Walkers, place: Any, step: Step) -> tuple[Walkers, State | None]:
        root_dt = jnp.sqrt(task.timing.dt) if step.root_dt is None else step.root_dt
        walkers = one_step(walkers, step, draws(place, root_dt))
        # The whole state, since XLA would run the step again to get the values alone.
        return walkers, walkers.state if plan.dense else None

    if plan.inline:
        states = []
        for place in range(plan.block):
            walkers, kept = take(walkers, place, jax.tree.map(itemgetter(place), steps))
            states.append(kept)
        history = jax.tree.map(lambda *parts: jnp.stack(parts), *states)
    else:
        places = jnp.arange(plan.block, dtype=jnp.int32)
        walkers, history = lax.scan(lambda each, xs: take(each, *xs), walkers, (places, steps))
    if history is None or plan.stride is None:
        return walkers, None
    return walkers, jax.tree.map(itemgetter(slice(plan.stride - 1, None, plan.stride)), history)


def _steps(
    task: Task, plan: Plan, segment: Segment, index: Array, begin: Array, end: Array
) -> Step:
    timing = task.timing
    # A discarded step still sees a time inside the run, where the model is defined.
    inside = jnp.minimum(index, end - 1) if plan.ragged else index
    before = segment.origin.plus(inside).to_float(task.dtype)
    steps = Step(timing.after(before), None, None, before + 1, None)
    if not plan.ragged:
        return steps
    is_last = index == segment.run_end - 1
    dt = jnp.where(is_last, timing.last_dt, timing.dt)
    if plan.native:  # A kernel then takes both roots before its loop. XLA would add two calls.
        root = jnp.where(is_last, jnp.sqrt(timing.last_dt), jnp.sqrt(timing.dt))
    else:
        root = jnp.sqrt(dt)
    return steps._replace(dt=dt, root_dt=root, active=(index >= begin) & (index < end))
