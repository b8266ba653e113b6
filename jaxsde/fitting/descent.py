"""Any optax optimizer, on the whole record or on minibatches, with reverse-mode gradients."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Likelihood
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.record import Record, chunk_length
from jaxsde.fitting.total import total
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.devices import is_cpu

_MOST_STEPS_AT_ONCE = 64  # Few enough for Ctrl-C.
_MOST_DRAWN_AT_ONCE = 2**18


class Descent(NamedTuple):
    optimizer: Any
    n_steps: int
    batch_size: int | None
    seed: np.ndarray


class _State(NamedTuple):
    theta: Array
    last_finite: Array
    of_optimizer: Any


def descend(
    likelihood: Likelihood, record: Record, parameters: Parameters, descent: Descent
) -> tuple[np.ndarray, np.ndarray]:
    """The last parameters, and the loss at each step. The optimizer sees them as `model.params`."""
    import optax

    optimizer, size = optax.with_extra_args_support(descent.optimizer), descent.batch_size
    chunk = chunk_length(record.series.components, device=record.devices[0])

    def step(state: _State, likelihood: Likelihood, batch: Increments) -> tuple[_State, Array]:
        def loss(params: Any) -> Array:
            theta = parameters.flat(params)
            return -total(likelihood, theta, batch, chunk, record.devices) / batch.is_valid.sum()

        params = parameters.shaped(state.theta)
        value, gradient = jax.value_and_grad(loss)(params)
        updates, of_optimizer = optimizer.update(
            gradient, state.of_optimizer, params, value=value, grad=gradient, value_fn=loss
        )
        theta = parameters.bounds.clip(state.theta + parameters.flat(updates))
        onward = _State(theta, state.theta, of_optimizer)
        back = state._replace(theta=(state.theta + state.last_finite) / 2)
        is_finite = jnp.isfinite(value + theta.sum())
        return jax.tree.map(lambda a, b: jnp.where(is_finite, a, b), onward, back), value

    def steps(state: _State, likelihood: Likelihood, drawn: Increments, count: Array) -> Any:
        def body(i: Array, carry: tuple[_State, Array]) -> tuple[_State, Array]:
            state, value = step(carry[0], likelihood, drawn.chunk(i, size) if size else drawn)
            return state, carry[1].at[i].set(value)

        return lax.fori_loop(0, count, body, (state, jnp.zeros(_MOST_STEPS_AT_ONCE)))

    kernel, start = (
        outermost_jit(steps, on_cpu=is_cpu(record.devices)),
        parameters.start,
    )
    state = _State(start, start, optimizer.init(parameters.shaped(jnp.asarray(start))))
    state, losses = jax.tree.map(np.asarray, state), []  # No weak types, which would compile twice.
    for drawn, count in _draws(record, descent):
        state, values = kernel(state, likelihood, drawn, count)
        losses.append(np.asarray(values)[:count])
    return np.asarray(state.last_finite), np.concatenate(losses)


def _draws(record: Record, descent: Descent) -> Iterator[tuple[Increments, int]]:
    """The increments for some steps, and the number of those steps."""
    size, generator = descent.batch_size, np.random.default_rng(descent.seed)
    at_once = int(np.clip(_MOST_DRAWN_AT_ONCE // (size or 1), 1, _MOST_STEPS_AT_ONCE))
    whole: Any = None if size else jax.device_put(record.read().valid())
    for done in range(0, descent.n_steps, at_once):
        drawn = record.drawn(size * at_once, generator) if size else whole
        yield drawn, min(at_once, descent.n_steps - done)
