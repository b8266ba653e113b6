"""One step of all paths: the scheme, then walls and jumps, then what follows the paths."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.draws import Draws
from jaxsde.ensemble.followers.protocol import Move
from jaxsde.ensemble.followers.targets import Arrival, Target
from jaxsde.ensemble.lanes import Rows, over_paths
from jaxsde.ensemble.schemes.protocol import PathModel
from jaxsde.ensemble.state import State
from jaxsde.ensemble.task import Task
from jaxsde.model.driven import CORRELATION_TIME
from jaxsde.numerics.index import WideIndex


class Walkers(NamedTuple):
    """All that is kept for each path. Every array has the paths on its last axis."""

    state: State
    color: Rows | None  # `θ η`, for colored noise.
    tallies: tuple[Rows, ...]  # One for each follower.
    # If given, this holds where paths stopped, and their states go on. Then no step has to wait for
    # the test of the one before.
    rest: Rows | None = None


class Step(NamedTuple):
    """What all paths share in one step, or arrays of that for the steps of a block."""

    t: Array
    dt: Array | None  # None where all steps have the regular length.
    root_dt: Array | None
    done: Array  # The number of steps once this one is taken.
    active: Array | None  # None where no step is discarded.


def first_walkers(task: Task, *, split: bool) -> Walkers:
    # Given a constant start, XLA would spend seconds evaluating its first record while compiling.
    starts = lax.optimization_barrier(task.start.draw().astype(task.dtype))
    if task.walls is not None:
        starts = jax.vmap(task.walls.admitted)(starts)
    values = jnp.broadcast_to(starts.reshape(len(starts), -1).T, (starts[0].size, task.n_paths))
    state = State.starting_at(values, split=split)

    def one_path(inputs: Any, x: Array) -> list[Array]:
        params, dice = inputs
        tallies = [each.start(x, task.timing.t0, params) for each in task.followers]
        if dice is None:
            return tallies
        z = dice.start_color(task.brownian_shape).astype(x.dtype)
        return [*tallies, z * jnp.sqrt(params[CORRELATION_TIME] / 2)]

    dice = task.noise.dice(WideIndex.of(0)) if task.is_colored else None
    found = over_paths(one_path, (task.params, dice), (state.rows, task.state_shape))
    color = found.pop() if task.is_colored else None
    return Walkers(state, color, tuple(found))


def stop_step(task: Task, walkers: Walkers) -> Array | None:
    """For each path, the steps until it stopped, or infinity. None if no path can stop."""
    marks = [walkers.tallies[i][0] for i in task.stoppers]
    return functools.reduce(jnp.minimum, marks) if marks else None


def is_running(task: Task, walkers: Walkers) -> Array:
    """For each path of a task whose paths can stop, whether it has neither stopped nor failed."""
    return (walkers.state.failure_step == np.inf) & (stop_step(task, walkers) == np.inf)


def take_step(
    task: Task, walkers: Walkers, step: Step, draws: Draws, *, dates_failures: bool = True
) -> Walkers:
    state, color, tallies, rest = walkers
    dt = task.timing.dt if step.dt is None else step.dt
    counts = step.active  # Whether the step counts for a path.
    if (stopped_at := stop_step(task, walkers)) is not None:
        goes_on = (stopped_at if isinstance(state.packed, list) else stopped_at[None]) == np.inf
        counts = goes_on if counts is None else goes_on & counts
    moves = counts if rest is None else step.active
    inputs = task.params, task.constants, draws.dice
    x, dw = (state.rows, task.state_shape), (draws.dw, task.brownian_shape)
    extra = draws.extra, (task.noise.needs.extra,)
    if color is not None:
        filtered = functools.partial(_filtered, task, dt)
        integral, held = over_paths(filtered, inputs, (color, task.brownian_shape), dw, extra)
        color, dw = _masked(counts, held, color), (integral, task.brownian_shape)
    terms = over_paths(functools.partial(_terms, task, step.t, dt), inputs, x, dw, extra)
    state = state.add(terms, step.done if dates_failures else None, moves)
    if not task.has_events:
        return Walkers(state, color, tallies)

    unstopped, after, *followed = over_paths(
        functools.partial(_events, task, step._replace(dt=dt)),
        inputs,
        x,
        (state.rows, task.state_shape),
        (draws.excess, task.state_shape),
        *zip(tallies, task.tally_shapes, strict=True),
    )
    if rest is not None:
        rest, after = _masked(counts, after, rest), unstopped
    if task.walls or task.jumps or (task.stoppers and rest is None):
        state = state.moved_to(_masked(moves, after, state.rows), step.done)
    return Walkers(state, color, _masked(counts, tuple(followed), tallies), rest)


def _masked(mask: Array | None, new: Any, old: Any) -> Any:
    return new if mask is None else jax.tree.map(functools.partial(jnp.where, mask), new, old)


def _model(task: Task, dt: Array, inputs: Any) -> PathModel:
    params, constants, _ = inputs
    if constants is not None:
        constants = jax.tree.map(functools.partial(jnp.where, dt == task.timing.dt), *constants)
    return PathModel(task.coefficients, params, constants)


def _filtered(
    task: Task, dt: Array, inputs: Any, held: Array, dw: Array, extra: Array
) -> Sequence[Array]:
    return _model(task, dt, inputs).constants.passed(held, Draws(dw, extra))


def _terms(
    task: Task, t: Array, dt: Array, inputs: Any, x: Array, dw: Array, extra: Array
) -> Sequence[Array]:
    draws = Draws(dw, extra, dice=inputs[-1])
    return task.scheme.terms(_model(task, dt, inputs), x, t, dt, draws)


def _events(
    task: Task, step: Any, inputs: Any, before: Array, free: Array, excess: Any, *tallies: Array
) -> list[Array]:
    """Where one path would end its step, where it does if it stops, and its new tallies."""
    model, walls = _model(task, step.dt, inputs), task.walls
    g = model.noise(before, step.t)
    after = free if walls is None else walls.reflected(free, g)
    if task.jumps is not None:
        after = task.jumps.after(after, step.t, step.dt, model.params, inputs[-1])
        after = after if walls is None else walls.confined(after)
    span = step.dt * model.constants.roughness if task.is_colored else step.dt
    reach = None if excess is None else excess * span
    move = Move(before, free, after, step.t, step.dt, model.params, g, reach)

    arrivals = {
        i: lax.stop_gradient(each).arrival(lax.stop_gradient(move))
        for i, each in enumerate(task.followers)
        if isinstance(each, Target)
    }
    lasted: Any = 1
    if task.stoppers:
        share, place = functools.reduce(Arrival.or_sooner, (arrivals[i] for i in task.stoppers))
        if walls is not None and math.prod(place.shape) > 1:
            place = walls.confined(place)
        move, lasted = move.cut_short(share <= 1, share, place), jnp.minimum(share, 1)

    def followed(i: int, tally: Array) -> Array:
        if i not in arrivals:
            return task.followers[i].follow(tally, move)
        share = arrivals[i].share
        mark = step.done - 1 + share * (step.dt / task.timing.dt)
        return jnp.where((tally == np.inf) & (share <= lasted), mark, tally)

    return [after, move.after, *map(followed, range(len(tallies)), tallies)]
