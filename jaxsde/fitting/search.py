"""L-BFGS within a trust region, in coordinates that the Fisher information whitens.

Far from the maximum the information changes at each step. L-BFGS then starts anew each time, which
makes its step that of Fisher scoring. The step is a pure function: NumPy runs it between passes
over a long record, and JAX under `vmap` for the bootstrap.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxsde.fitting.course import Course
from jaxsde.fitting.geometry import Frame, Point
from jaxsde.fitting.parameters import Bounds
from jaxsde.fitting.sums import Question, Sums
from jaxsde.numerics.arrays import namespace

CLOSE_ENOUGH = 0.05  # Standard errors from the maximum, where kinks or rounding allow no better.
_QUICK = 0.1  # A step that leaves less of the distance than this shows nothing to learn.
_SLACK = 0.3  # A loss of log-likelihood that a smaller gradient outweighs.
_MOST_FAILURES = 14  # In a row.
_MOST_CLOSE_STEPS = 12


class Objective(Protocol):
    @property
    def count(self) -> Any:
        """Of the increments."""

    @property
    def is_traced(self) -> bool: ...

    def sums(self, question: Question) -> Sums: ...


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


class _State(NamedTuple):
    point: Point
    distance: Any
    course: Course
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

    def is_running(state: _State) -> Any:
        is_there = (state.distance <= limits.tolerance) | (state.n_close > _MOST_CLOSE_STEPS)
        is_stuck = (state.n_failures >= _MOST_FAILURES) | ~state.point.is_finite
        # The first point may not show the weak axes.
        return (state.n_steps < 1) | (
            ~(is_there & (state.n_steps > 1)) & ~is_stuck & (state.n_steps <= limits.most_steps)
        )

    def step(state: _State) -> _State:
        new = point_at(objective, state.trial, state.point.frame)
        # The longest step moves the law of an increment by about its own width.
        return _advance(state, new, limits.bounds, most_reach=objective.count**0.5)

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


def point_at(objective: Objective, theta: Any, frame: Frame) -> Point:
    return Point.of(theta, objective.sums(Question(theta, frame.directions)), frame)


def distance_to_maximum(point: Point, bounds: Bounds | None) -> Any:
    """In standard errors, if the log-likelihood were quadratic."""
    xp = namespace(point.root)
    units = point.principal(_pushed_out(point, bounds)).units()
    return xp.where(point.is_finite, xp.sqrt((point.slopes(units) ** 2).sum()), np.inf)


def _initial(start: Any, frame: Frame, xp: Any) -> _State:
    zero, vector, matrix = xp.zeros(()), xp.zeros_like(start), xp.zeros(2 * start.shape)
    point = Point(start, zero > 0, Sums(zero, vector, matrix, matrix), frame, matrix, frame, vector)
    course, count, far = Course.empty(start), xp.zeros((), np.int32), zero + np.inf
    return _State(point, far, course, start, zero, far, zero, count, count, count)


def _advance(state: _State, new: Point, bounds: Bounds | None, most_reach: Any) -> _State:
    """Take the trial point or leave it, and choose the next."""
    xp, course, old = namespace(new.root), state.course, state.point
    distance, gain = distance_to_maximum(new, bounds), new.log_likelihood - old.log_likelihood
    promised = state.share * course.slopes @ course.heading
    is_better = (gain >= 0.1 * promised) | ((gain > -_SLACK) & (distance < 0.9 * state.distance))
    point, distance = _select(is_better, (new, distance), (old, state.distance))
    n_failures = xp.where(is_better, 0, state.n_failures + 1)

    taken = state.share * course.heading @ course.units
    length = xp.sqrt(old.information(taken))
    reach = xp.where(is_better, xp.maximum(state.reach, 3 * length), length / 3)
    # Where shorter steps fail too, the weak axes are at fault.
    weakness = length**2 / xp.maximum(((taken * old.frame.scale) ** 2).sum(), 1e-300)
    more_damping = xp.maximum(2.0**n_failures * state.damping, weakness)
    damping = xp.where(n_failures > 1, more_damping, state.damping / (1 + 3 * is_better))

    is_worth_learning = (distance > _QUICK * state.distance) & (state.damping < 1e-3 * weakness)
    anew = Course.along(_free_units(point, bounds, damping), point, course.memory)
    goes_on = is_worth_learning & course.is_fresh(point, anew) & (n_failures < 2)
    goes_on &= ~is_better | ((course.slopes - point.slopes(course.units)) @ course.heading > 0)
    learned = _when(goes_on & is_better, lambda: course.moved(state.share, point), course)
    course = _select(goes_on, learned, anew)
    reach = xp.minimum(reach, most_reach)
    share, trial = _trial(point, course.heading @ course.units, reach, bounds)
    counts = state.n_steps + 1, n_failures, state.n_close + (distance <= CLOSE_ENOUGH)
    return _State(point, distance, course, trial, share, reach, damping, *counts)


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
    return _when(condition, lambda: chosen, other)


def _when(condition: Any, compute: Callable[[], Any], other: Any) -> Any:
    if namespace(condition) is np:
        return compute() if condition else other
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), compute(), other)
