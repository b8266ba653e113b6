"""L-BFGS within a trust region, in coordinates that the Fisher information whitens.

Far from the maximum the information changes at each step. L-BFGS then starts anew each time, which
makes its step that of Fisher scoring. The step is a pure function: NumPy runs it between passes
over a long record, and JAX under `vmap` for the bootstrap.
"""

from functools import cache
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsde.fitting.geometry import Frame, Point
from jaxsde.fitting.parameters import Bounds
from jaxsde.fitting.sums import Sums
from jaxsde.numerics.arrays import namespace

CLOSE_ENOUGH = 0.05  # Standard errors from the maximum, where kinks or rounding allow no better.
_MEMORY = 8
_STALE = 0.25  # The relative change of the information at which L-BFGS starts anew.
_SLACK = 0.3  # A loss of log-likelihood that a smaller gradient outweighs.
_MOST_FAILURES = 14  # In a row.
_MOST_CLOSE_STEPS = 12


class Objective(Protocol):
    @property
    def count(self) -> Any:
        """Of the increments."""

    @property
    def is_traced(self) -> bool: ...

    def sums(self, theta: Any, directions: Any) -> Sums: ...


class Limits(NamedTuple):
    bounds: Bounds | None
    most_steps: int
    tolerance: float = 1e-4  # In standard errors from the maximum.

    def within(self, n_steps: int) -> "Limits":
        return self._replace(most_steps=min(self.most_steps, n_steps))


class Summit(NamedTuple):
    """Where a search ended."""

    point: Point
    distance: Any  # To the maximum, in standard errors.
    history: Any  # The log-likelihood after each step, and NaN past the last.


class _Course(NamedTuple):
    """A run of L-BFGS, whose coordinates count `units`."""

    units: Any
    information: Any  # Along the units, when it began.
    position: Any
    slopes: Any
    heading: Any


class _State(NamedTuple):
    point: Point
    distance: Any
    course: _Course
    memory: Any  # optax's.
    trial: Any
    share: Any  # Of the heading, that leads to the trial.
    reach: Any  # The longest step, in standard errors.
    damping: Any
    n_steps: Any
    n_failures: Any
    n_close: Any


@np.errstate(all="ignore")
def search(objective: Objective, start: Any, limits: Limits, frame: Frame | None = None) -> Summit:
    """Climb from `start`. A frame from nearby saves a step."""

    def point_at(theta: Any, frame: Frame) -> Point:
        return Point.of(theta, objective.sums(theta, frame.directions), frame)

    def is_running(state: _State) -> Any:
        is_there = (state.distance <= limits.tolerance) | (state.n_close > _MOST_CLOSE_STEPS)
        is_stuck = (state.n_failures >= _MOST_FAILURES) | ~state.point.is_finite
        # The first point may not show the weak axes.
        return (state.n_steps < 1) | (
            ~(is_there & (state.n_steps > 1)) & ~is_stuck & (state.n_steps <= limits.most_steps)
        )

    def step(state: _State) -> _State:
        new = point_at(state.trial, state.point.frame)
        return _advance(state, new, limits.bounds, objective.count**0.5)

    xp = jnp if objective.is_traced else np
    state = _initial(xp.asarray(start), frame or Frame.plain(len(start)), xp)
    history = xp.full(limits.most_steps + 1, np.nan)
    if objective.is_traced:

        def recorded(carry: tuple[_State, Any]) -> tuple[_State, Any]:
            state = step(carry[0])
            return state, carry[1].at[state.n_steps - 1].set(state.point.log_likelihood)

        state, history = lax.while_loop(
            lambda carry: is_running(carry[0]), recorded, (state, history)
        )
    else:
        while is_running(state):
            state = step(state)
            history[state.n_steps - 1] = state.point.log_likelihood
    return Summit(state.point, state.distance, history)


def distance_to_maximum(point: Point, bounds: Bounds | None) -> Any:
    """In standard errors, if the log-likelihood were quadratic."""
    xp = namespace(point.root)
    units = point.principal(_pushed_out(point, bounds)).units()
    return xp.where(point.is_finite, xp.sqrt((point.slopes(units) ** 2).sum()), np.inf)


def _initial(start: Any, frame: Frame, xp: Any) -> _State:
    zero, vector, matrix = xp.zeros(()), xp.zeros_like(start), xp.zeros(2 * start.shape)
    point = Point(start, zero > 0, Sums(zero, vector, matrix, matrix), frame, matrix, frame, vector)
    course = _Course(matrix, matrix + np.nan, vector, vector, vector)
    count, far = xp.zeros((), np.int32), zero + np.inf
    memory = _empty_memory(len(start))
    return _State(point, far, course, memory, start, zero, far, zero, count, count, count)


def _advance(state: _State, new: Point, bounds: Bounds | None, most_reach: Any) -> _State:
    """Take the trial point or leave it, and choose the next."""
    xp, course = namespace(new.root), state.course
    distance, gain = (
        distance_to_maximum(new, bounds),
        new.log_likelihood - state.point.log_likelihood,
    )
    promised = state.share * course.slopes @ course.heading
    is_better = (gain >= 0.1 * promised) | ((gain > -_SLACK) & (distance < 0.9 * state.distance))
    point, distance = _select(is_better, (new, distance), (state.point, state.distance))
    n_failures = xp.where(is_better, 0, state.n_failures + 1)

    # The longest step moves the law of an increment by about its own width.
    taken = state.share * course.heading @ course.units
    length = xp.sqrt(state.point.information(taken))
    reach = xp.minimum(
        xp.where(is_better, xp.maximum(state.reach, 3 * length), length / 3), most_reach
    )
    # Where shorter steps fail too, the weak axes are at fault.
    weakness = length**2 / xp.maximum(((taken * state.point.frame.scale) ** 2).sum(), 1e-300)
    damping = xp.where(
        n_failures > 1, xp.maximum(2.0**n_failures * state.damping, weakness), state.damping
    )
    damping = xp.where(is_better, damping / 4, damping)

    units = _free_units(point, bounds, damping)
    slopes = point.slopes(course.units)
    is_fresh = abs(point.information(course.units) - course.information).max() < _STALE
    is_fresh &= (units.any(axis=0) == course.units.any(axis=0)).all() & (
        state.damping < 1e-3 * weakness
    )
    is_curved = (course.slopes - slopes) @ course.heading > 0
    goes_on = is_fresh & xp.where(is_better, is_curved, n_failures < 2)
    position = course.position + is_better * state.share * course.heading
    course = _select(
        goes_on,
        course._replace(position=position, slopes=slopes),
        _Course(units, point.information(units), 0 * position, point.slopes(units), course.heading),
    )
    heading, memory = _lbfgs(xp is np)(course.slopes, course.position, state.memory, ~goes_on)
    is_retry = goes_on & ~is_better
    heading, memory = _select(
        is_retry, (course.heading, state.memory), (xp.asarray(heading), memory)
    )
    share, trial = _trial(point, heading @ course.units, reach, bounds)
    return _State(
        *(point, distance, course._replace(heading=heading), memory, trial, share, reach, damping),
        *(state.n_steps + 1, n_failures, state.n_close + (distance <= CLOSE_ENOUGH)),
    )


def _trial(point: Point, step: Any, reach: Any, bounds: Bounds | None) -> tuple[Any, Any]:
    """The share of a step that stays within reach and the bounds, and where it leads."""
    xp, theta = namespace(step), point.theta
    length = xp.sqrt(point.information(step))
    share = xp.where(length > reach, reach / length, 1.0)
    if bounds is None:
        return share, theta + share * step
    wall = xp.where(step > 0, bounds.high, bounds.low)
    room = xp.where((step != 0) & (wall != theta), (wall - theta) / step, np.inf)
    share = xp.minimum(share, room.min())
    return share, bounds.clip(xp.where(room <= share, wall, theta + share * step))


def _free_units(point: Point, bounds: Bounds | None, damping: Any) -> Any:
    """For the parameters that neither the gradient nor the step takes past a bound."""
    is_held = _pushed_out(point, bounds)
    units = point.principal(is_held).units(damping)
    if bounds is None:
        return units
    is_held |= _leaves(point.theta, point.slopes(units) @ units, bounds)
    return point.principal(is_held).units(damping)


def _pushed_out(point: Point, bounds: Bounds | None) -> Any:
    if bounds is None:
        return None
    return _leaves(point.theta, point.slopes(np.eye(len(point.theta))), bounds)


def _leaves(theta: Any, direction: Any, bounds: Bounds) -> Any:
    return ((theta <= bounds.low) & (direction < 0)) | ((theta >= bounds.high) & (direction > 0))


def _select(condition: Any, chosen: Any, other: Any) -> Any:
    if namespace(condition) is np:
        return chosen if condition else other
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def _transformation() -> Any:
    import optax

    return optax.scale_by_lbfgs(_MEMORY, scale_init_precond=False)


@cache
def _empty_memory(size: int) -> Any:
    shapes = jax.eval_shape(_transformation().init, np.zeros(size))
    return jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)


@cache
def _lbfgs(is_outermost: bool) -> Any:
    def heading(slopes: Any, position: Any, memory: Any, anew: Any) -> Any:
        memory = _select(anew, _transformation().init(position), memory)
        descent, memory = _transformation().update(-slopes, memory, position)
        return -descent, memory

    # It runs in microseconds either way, and compiles in half the time without optimization.
    options = {"xla_backend_optimization_level": 0} if is_outermost else None
    return jax.jit(heading, compiler_options=options)
