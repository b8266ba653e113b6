"""The stationary law of a process in detailed balance, as a sum of logarithms."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.markov.lattice import Move, ahead, opposite
from jaxsde.markov.rates import Rates
from jaxsde.numerics.arrays import namespace

_IMBALANCE = 1e-11


def log_balanced(rates: Rates) -> np.ndarray | None:
    """The logarithm of a law under which each jump is as frequent as its reverse, if one exists."""
    lattice, d = rates.lattice, len(rates.lattice.shape)
    if not all((rate > 0)[lattice.stays(move)].all() for move, rate in rates.jumps.items()):
        return None
    ratios = {move: _log_ratio(rates, move) for move in rates.jumps if move > opposite(move)}
    potential = np.zeros(())
    for axis in range(d):
        steps = ratios[lattice.along(axis)][(..., *[0] * (d - axis - 1))]
        potential = potential[..., None] + np.cumsum(steps, axis=-1) - steps
    allowed = _IMBALANCE + 1e-14 * abs(potential).max()
    for move, ratio in ratios.items():
        if (abs(ahead(potential, move) - potential - ratio) > allowed)[lattice.stays(move)].any():
            return None
    return potential


@jax.jit
def birth_death_law(rates: Rates) -> Array:
    """The law on a line, which is always balanced. Its derivatives hold across any barrier."""
    steps = _log_ratio(rates, (1,))[:-1]
    # Summed outwards from the peak, so that float32 keeps its digits where the mass is.
    is_past_peak = jnp.arange(len(steps)) >= jnp.argmax(jnp.pad(jnp.cumsum(steps), (1, 0)))
    after = jnp.cumsum(jnp.where(is_past_peak, steps, 0))
    before = lax.cumsum(jnp.where(is_past_peak, 0, steps), reverse=True)
    return jax.nn.softmax(jnp.pad(after, (1, 0)) - jnp.pad(before, (0, 1)))


def _log_ratio(rates: Rates, move: Move) -> Any:
    there, back = rates.jumps[move], ahead(rates.jumps[opposite(move)], move)
    xp = namespace(there)
    total = xp.where(there + back > 0, there + back, 1)

    def log_share(rate: Any) -> Any:
        tiny = xp.finfo(rate.dtype).tiny
        return xp.log(xp.where(rate / total > tiny, rate / total, tiny))

    return log_share(there) - log_share(back)
