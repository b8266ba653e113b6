"""Propagation under rates that change in time.

A step is two exponentials of fixed blends of the rates, a Magnus method of fourth order without
commutators. Its nodes include both ends, so a switch cannot hide between two steps. It cannot
step past the time in which the process relaxes, so concrete work may turn to an implicit method.
"""

import collections
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from jaxsde.markov.implicit import implicit_steps
from jaxsde.markov.propagation import propagate
from jaxsde.markov.rates import Rates, blend
from jaxsde.numerics.arrays import is_traced, namespace, without_gradient
from jaxsde.numerics.host import checked

Schedule = Callable[[Any], Rates]  # From a time to the rates. It must be a pytree.

_BLEND = np.array([3, 4, -1]) / 12
_LEAST_STEPS = 24
_MOST_STEPS = 100_000
_MOST_TRACED_STEPS = 1024
_MANY_STEPS = 500
_CREEP = 0.01  # A step that changes the solution by less is shorter than an implicit one would be.
_MOST_FACTORED_IN_3D = 24**3


class _Course(NamedTuple):
    v: Any
    t: Any
    step: Any
    reached: Any  # How many of the wanted times.
    taken: Any  # How many steps.


def propagate_driven(
    schedule: Schedule,
    stops: Any,
    start: Any,
    times: np.ndarray,
    tolerance: float,
    *,
    backward: bool = False,
) -> Any:
    """As `propagate`, from time zero, to concrete times. No step passes over one of the stops."""
    distinct, order = np.unique(np.append(0, times), return_inverse=True)
    walk = _Walk(schedule, stops, distinct[1:], tolerance, backward)
    if len(distinct) == 1:
        return namespace(start).stack([start] * len(times))
    results = walk.traced(start) if is_traced((schedule, start)) else walk.concrete(start)
    return results[order[1:]]


class _Walk(NamedTuple):
    schedule: Schedule
    stops: Any
    times: np.ndarray
    tolerance: float
    backward: bool

    def concrete(self, start: np.ndarray) -> np.ndarray:
        course, results = _Course(start, 0.0, np.inf, 0, 0), [start]
        n_creeping = 0
        while self._goes_on(course, _MOST_STEPS):
            if self._prefers_implicit(course, n_creeping):
                results += self._implicit(course)
                break
            before, course = course, self._attempt(course)
            creeps = abs(course.v - before.v).sum() < _CREEP * abs(before.v).sum()
            n_creeping = (n_creeping + 1) * creeps
            if course.reached == len(results):
                results.append(course.v)
        self._require_end(len(results) - 1, _MOST_STEPS)
        return np.stack(results)

    def _prefers_implicit(self, course: _Course, n_creeping: int) -> bool:
        """Factorizations are cheap on a line, and else pay once many short steps change little."""
        has_far_to_go = self.times[-1] - course.t > _MANY_STEPS * course.step
        can_factor = course.v.ndim < 3 or course.v.size <= _MOST_FACTORED_IN_3D
        return course.v.ndim == 1 or (n_creeping > _LEAST_STEPS and has_far_to_go and can_factor)

    def _implicit(self, course: _Course) -> Iterator[np.ndarray]:
        span, waiting = self.times[-1], collections.deque(self.times[course.reached :])
        steps = implicit_steps(
            self.schedule,
            course.v,
            (float(course.t), span),
            lambda t: min(span / _LEAST_STEPS, self._next_stop(t) - t),
            self.tolerance,
            self.backward,
        )
        for end, solution in itertools.islice(steps, _MOST_STEPS):
            while waiting and waiting[0] <= end:
                yield solution(waiting.popleft()).reshape(course.v.shape)

    def traced(self, start: Any) -> Any:
        """Find the steps in a loop of unknown length, then take them again in a scan."""
        fixed = self._replace(schedule=without_gradient(self.schedule))
        most = _MOST_TRACED_STEPS + len(self.times)

        def search(state: Any) -> Any:
            course, ends, reached = state
            course = fixed._attempt(course)
            is_open = jnp.arange(most + 1) >= course.taken
            ends = jnp.where(is_open, course.t, ends)
            return course, ends, jnp.where(is_open, course.reached, reached)

        start = jnp.asarray(start)
        zero = jnp.zeros((), start.dtype)
        first = _Course(lax.stop_gradient(start), zero, zero + np.inf, 0, 0)
        course, ends, reached = lax.while_loop(
            lambda state: self._goes_on(state[0], most),
            search,
            (first, jnp.zeros(most + 1, start.dtype), jnp.zeros(most + 1, int)),
        )

        @jax.checkpoint
        def replay(v: Any, span: Any) -> tuple[Any, Any]:
            v = lax.cond(
                _in_any_batch(span[1] > span[0]), lambda: self._steps(v, *span)[0], lambda: v
            )
            return v, v

        _, states = lax.scan(replay, start, (ends[:-1], ends[1:]))
        rows = jnp.searchsorted(reached[1:], jnp.arange(1, len(self.times) + 1))
        results = jnp.concatenate([start[None], states[rows]])
        return checked(results, lambda reached: self._require_end(reached, most), course.reached)

    def _attempt(self, course: _Course) -> _Course:
        xp, span = namespace(course.v), self.times[-1]
        v, t, eps = course.v, course.t, xp.finfo(course.v.dtype).eps
        goal = xp.asarray(self.times, v.dtype)[course.reached]
        planned = xp.minimum(course.step, span / _LEAST_STEPS)
        end = xp.minimum(t + planned, limit := xp.minimum(goal, self._next_stop(t)))
        halves, whole = self._steps(v, t, end)
        norm = xp.max if self.backward else xp.sum
        error = norm(abs(halves - whole)) / xp.maximum(norm(abs(v)), xp.finfo(v.dtype).tiny)
        # The constant part lets a step across a switch pass, once it is short enough.
        allowed = self.tolerance * (2 * (end - t) / span + 1e-3) + 4 * eps
        is_good = (error <= allowed) | (end - t <= 4 * eps * end)
        factor = xp.clip(0.85 * (allowed / (error + 1e-30)) ** 0.25, 0.1, 4)
        return _Course(
            xp.where(is_good, halves, v),
            xp.where(is_good, end, t),
            xp.maximum(
                factor * (end - t), xp.where(is_good & (end == limit), planned, 2 * eps * end)
            ),
            course.reached + (is_good & (end == goal)),
            course.taken + is_good,
        )

    def _steps(self, v: Any, t: Any, end: Any) -> tuple[Any, Any]:
        """The results of two half steps and of one whole step."""
        nodes = _at_each(self.schedule, t + (end - t) * np.linspace(0, 1, 5, dtype=v.dtype))
        half = (end - t) / 2
        halves = self._step(self._step(v, nodes[:3], half), nodes[2:], half)
        return halves, self._step(v, nodes[::2], 2 * half)

    def _step(self, v: Any, nodes: list[Rates], length: Any) -> Any:
        time = namespace(length).reshape(length, 1)
        for weights in (_BLEND, _BLEND[::-1]):
            rates = blend(weights.tolist(), nodes)
            (v,) = propagate(rates, v, time, self.tolerance / 100, backward=self.backward)
        return v

    def _next_stop(self, t: Any) -> Any:
        xp = namespace(t, self.stops)
        return xp.where(self.stops > t + 1e-6 * self.times[-1], self.stops, np.inf).min()

    def _goes_on(self, course: _Course, most: int) -> Any:
        return (course.reached < len(self.times)) & (course.taken < most) & (course.step > 0)

    def _require_end(self, reached: Any, most: int) -> None:
        if reached < len(self.times):
            raise ValueError(
                f"The coefficients change too fast to reach a tolerance of {self.tolerance:g} in "
                f"{most:,} steps. Raise `tolerance`, or evolve over shorter spans with `t0`."
            )


@custom_vmap
def _in_any_batch(condition: Any) -> Any:
    """Under `vmap`, a branch on a condition that differs within the batch is never skipped."""
    return condition


_in_any_batch.def_vmap(lambda size, is_batched, condition: (_in_any_batch(condition.any()), False))


def _at_each(schedule: Schedule, times: Any) -> list[Rates]:
    if not is_traced(times):
        return list(map(schedule, times))
    stacked = lax.map(schedule, times)  # So that it is compiled once.
    return [jax.tree.map(operator.itemgetter(i), stacked) for i in range(len(times))]
