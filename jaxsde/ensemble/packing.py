"""Fits a scalar state and its one passage time into the single output that a CPU can fuse.

A path arrives once. In that block it gives up its rounding error, and a number far larger than any
error or step count takes that place. It holds the time of the arrival within the block, and that of
a failure if one followed.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxsde.ensemble.state import State
from jaxsde.ensemble.step import Walkers

_FLAG = 2.0**100
_LONGEST_BLOCK = 8
_RADIX = 2 * _LONGEST_BLOCK


def packed(before: Walkers, after: Walkers, start: Array) -> Array:
    """`start` counts the steps before the block."""
    (state,), ((old,),), ((new,),) = after.state.packed, before.tallies, after.tallies
    x, note = state.real, state.imag
    if after.rest is not None:
        x, note = jnp.where(new < jnp.inf, after.rest[0], x), jnp.where(new < jnp.inf, 0, note)
    arrival, failure = (jnp.clip(steps - start, 0, _LONGEST_BLOCK) for steps in (new, note))
    code = 1 + arrival + jnp.where(jnp.isfinite(x), 0, _RADIX * failure)
    return lax.complex(x, jnp.where(new == old, jnp.minimum(note, _FLAG / 2), _FLAG * code))


def unpacked(before: Walkers, both: Array, start: Array) -> Walkers:
    x, note = both.real, both.imag
    has_arrived, code = note >= _FLAG, note * (1 / _FLAG)
    failure = jnp.floor(code * (1 / _RADIX))
    arrival = jnp.where(has_arrived, start + (code - _RADIX * failure - 1), before.tallies[0][0])
    note = jnp.where(has_arrived, jnp.where(jnp.isfinite(x), 0, start + failure), note)
    return before._replace(state=State([lax.complex(x, note)]), tallies=([arrival],))
