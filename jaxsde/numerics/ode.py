"""Many short ordinary differential equations at once, each with steps of its own.

Every array has the equations along its last axis. The method is the classical Runge-Kutta step,
and a fifth stage that estimates the error of a third-order one. Each stage needs only the one
before, so they form a loop and the rates are compiled once. Derivatives hold the steps fixed.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.numerics.arrays import is_floating
from jaxsde.numerics.leaves import chosen_leaves

MOST_ATTEMPTS = 256
_PATIENCE = 16  # Attempts, after which an equation that could not finish at its pace is given up.
_SHORT = 1 / 32  # Of the span.
_NODES = 0, 1 / 2, 1 / 2, 1, 1 / 4
_SOLUTION = 1 / 6, 1 / 3, 1 / 3, 1 / 6, 0
_ERROR = -1 / 10, 2 / 15, -1 / 3, 1 / 30, 4 / 15  # These cancel every term below the fourth order.


class System(Protocol):
    """A pytree. Derivatives are with respect to its leaves."""

    @property
    def span(self) -> Array: ...

    def start(self) -> Any:
        """The state at time zero, a constant."""

    def rates(self, state: Any, elapsed: Array) -> Any: ...

    def excess(self, error: Any, state: Any) -> Array:
        """The error of a step that led to `state`, in units of what is tolerated."""


class _Progress(NamedTuple):
    state: Any
    elapsed: Array
    step: Array
    attempts: Array
    last: tuple[Any, Array, Array]  # The state, time and length of the last step; 0 if rejected.


def integrate(system: System) -> Any:
    """The state after the span, or NaN where it cannot be reached. For forward derivatives."""
    return _result(system, _advance(system, MOST_ATTEMPTS))


@jax.custom_vjp
def integrate_reversibly(system: System) -> Any:
    """The same, for reverse derivatives."""
    return integrate(system)


def _forward(system: System) -> tuple[Any, tuple[System, _Progress]]:
    progress = _advance(system, MOST_ATTEMPTS)
    return _result(system, progress), (system, progress)


def _backward(saved: tuple[System, _Progress], cotangent: Any) -> tuple[Any]:
    """Earlier steps are computed again. Most equations take one, so storing would cost more."""
    system, progress = saved
    floats, rebuild = chosen_leaves(system, list(map(is_floating, jax.tree.leaves(system))))

    def undo(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        progress, cotangent, total = carry
        state, elapsed, h = progress.last
        _, pull = jax.vjp(lambda f, y: _step(rebuild(f), y, elapsed, h)[0], floats, state)
        gained, cotangent = pull(cotangent)
        earlier = _advance(system, progress.attempts - 1)
        return earlier, cotangent, jax.tree.map(jnp.add, total, gained)

    start = progress, cotangent, jax.tree.map(jnp.zeros_like, floats)
    *_, total = lax.while_loop(lambda carry: carry[0].attempts > 0, undo, start)
    return (rebuild(total, lambda _: None),)


integrate_reversibly.defvjp(_forward, _backward)


def _advance(system: System, most_attempts: Any) -> _Progress:
    span = lax.stop_gradient(system.span)

    def is_running(progress: _Progress) -> Array:
        is_crawling = (progress.attempts >= _PATIENCE) & (
            progress.step * (_PATIENCE * MOST_ATTEMPTS) < span
        )
        is_unfinished = (progress.elapsed < span) & ~is_crawling
        return is_unfinished.any() & (progress.attempts < most_attempts)

    def attempt(progress: _Progress) -> _Progress:
        state, elapsed, step, attempts, _ = progress
        h = jnp.minimum(step, span - elapsed)
        new, error = _step(system, state, elapsed, h)
        # Across a jump in the rates, no step is short enough. So very short ones may err more.
        excess = (
            lax.stop_gradient(system.excess(error, new)) * jnp.minimum(h / (_SHORT * span), 1) ** 2
        )
        is_good = excess <= 1
        growth = jnp.clip(0.9 * lax.rsqrt(jnp.sqrt(excess)), 0.2, 5)
        return _Progress(
            state=jax.tree.map(lambda new, old: jnp.where(is_good, new, old), new, state),
            elapsed=jnp.where(is_good, jnp.where(h < span - elapsed, elapsed + h, span), elapsed),
            step=h * jnp.where(jnp.isnan(excess), 0.2, growth),
            attempts=attempts + 1,
            last=(state, elapsed, jnp.where(is_good, h, 0)),
        )

    state, zero = system.start(), jnp.zeros_like(span)
    start = _Progress(state, zero, span, jnp.int32(0), (state, zero, zero))
    return lax.while_loop(is_running, attempt, start)


def _step(system: System, state: Any, elapsed: Array, h: Array) -> tuple[Any, Any]:
    def moved(origin: Any, weight: Any, rates: Any) -> Any:
        return jax.tree.map(lambda y, rate: y + weight * h * rate, origin, rates)

    def stage(carry: tuple[Any, ...], row: Array) -> tuple[tuple[Any, ...], None]:
        # The sums lag by a stage, or XLA would compute the rates again for each of them.
        (rates, new, error), (node, for_solution, for_error) = carry, row
        new, error = (
            moved(new, for_solution, rates),
            moved(error, for_error, lax.stop_gradient(rates)),
        )
        return (system.rates(moved(state, node, rates), elapsed + node * h), new, error), None

    table = jnp.array([_NODES, (0, *_SOLUTION[:-1]), (0, *_ERROR[:-1])], h.dtype).T
    zero = jax.tree.map(jnp.zeros_like, state)
    (rates, new, error), _ = lax.scan(stage, (zero, state, zero), table)
    return new, moved(error, _ERROR[-1], rates)


def _result(system: System, progress: _Progress) -> Any:
    is_finished = progress.elapsed >= system.span
    return jax.tree.map(lambda each: jnp.where(is_finished, each, jnp.nan), progress.state)
