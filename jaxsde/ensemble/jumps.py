"""The jumps of one path within one step, however many there are."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.draws import Dice
from jaxsde.ensemble.scope import Scope
from jaxsde.model.driven import JumpLaw
from jaxsde.numerics.derivatives import differentiated_as, refusing_derivatives
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced

# In one step. A path that has more fails.
MOST_JUMPS = 10_000
MOST_DIFFERENTIATED_JUMPS = 16

_RATE_HAS_NO_DERIVATIVE = (
    "A path is not a smooth function of its jump rate, so this gradient would be wrong. Hold what "
    "the rate depends on fixed, or compare runs on one key, as `sweep` does."
)


class _Wait(NamedTuple):
    x: Array
    left: Array  # Of the step, at the next jump. Negative if that comes after its end.
    number: Array


@pytree
@dataclasses.dataclass(frozen=True)
class Jumps:
    rate: Traced
    size: Traced  # After the parameters, it takes normals and a key.

    @classmethod
    def of(cls, law: JumpLaw, scope: Scope) -> Self:
        def size(x: Array, t: Array, params: dict[str, Any], z: Array, key: Array) -> Array:
            return law.size(x, t, {**params, "z": z, "key": key})

        key = jax.ShapeDtypeStruct((), jax.random.key_dtype("threefry2x32"))
        jumps = cls(
            scope.traced("The jump rate", law.rate),
            scope.traced("The jump size", size, scope.x, key),
        )
        if jumps.rate.output.shape or jumps.size.output.shape != scope.x.shape:
            raise ValueError(
                f"The jump rate must be a scalar and the size have the state's shape "
                f"{scope.x.shape}, but their shapes are {jumps.rate.output.shape} and "
                f"{jumps.size.output.shape}."
            )
        return jumps

    def after(self, x: Array, t: Array, dt: Array, params: dict[str, Any], dice: Dice) -> Array:
        """The state after the jumps of a step. A coarsened step has those of its shorter ones."""
        if dice.substeps is None:
            return _jumped(self, x, t + dt / 2, dt, params, dice)
        short = dt / dice.substeps.astype(dt.dtype)

        def substep(i: Array, x: Array) -> Array:
            middle = t + (i.astype(dt.dtype) + 0.5) * short
            return _jumped(self, x, middle, short, params, dice.within(i))

        return lax.fori_loop(np.uint32(0), dice.substeps, substep, x)


def _jumped_by(
    repeat: Callable[..., _Wait],
    jumps: Jumps,
    x: Array,
    t: Array,
    dt: Array,
    params: Any,
    dice: Dice,
) -> Array:
    """Draw waiting times until the step is used up. The rate may change with each jump."""

    def waited(x: Array, left: Array, number: Array) -> _Wait:
        rate = refusing_derivatives(jumps.rate(x, t, params), _RATE_HAS_NO_DERIVATIVE)
        left = left - dice.exponential(number).astype(x.dtype) / abs(rate)
        return _Wait(x, jnp.where(rate >= 0, left, np.nan), number)

    def jump(wait: _Wait) -> _Wait:
        z = dice.normals(wait.number, x.shape).astype(x.dtype)
        size = jumps.size(wait.x, t, params, z, dice.key(wait.number))
        return waited(wait.x + size, wait.left, wait.number + 1)

    last = repeat(jump, waited(x, dt, jnp.zeros((), jnp.int32)))
    return last.x * jnp.where(last.left <= 0, 1, np.nan).astype(x.dtype)


def _until_done(jump: Callable[[_Wait], _Wait], wait: _Wait) -> _Wait:
    return lax.while_loop(lambda wait: (wait.left > 0) & (wait.number < MOST_JUMPS), jump, wait)


def _a_fixed_number_of_times(jump: Callable[[_Wait], _Wait], wait: _Wait) -> _Wait:
    def if_due(_: Any, wait: _Wait) -> _Wait:
        return jax.tree.map(partial(jnp.where, wait.left > 0), jump(wait), wait)

    return lax.fori_loop(0, MOST_DIFFERENTIATED_JUMPS, if_due, wait)


# Reverse mode cannot follow a loop of unknown length.
_jumped = differentiated_as(
    partial(_jumped_by, _until_done), partial(_jumped_by, _a_fixed_number_of_times)
)
