"""What a process gathers until it is lost: times, and the chances of each way out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.markov.elimination import LEAST_LOSS, Elimination, require_resolved_rates
from jaxsde.markov.rates import Rates
from jaxsde.numerics.arrays import is_traced
from jaxsde.numerics.host import differentiable_on_host


def gathered(rates: Rates, rewards: Any) -> Any:
    """For each row of rewards and each start, the mean of their integral over the path.

    A reward of one gives the mean time to loss, which is infinite where that is not certain.
    A reward of the rate of one kind of loss gives that kind's probability.
    """
    if is_traced((rates, rewards)) and rates.is_birth_death:
        return _along_a_line(rates, jnp.asarray(rewards))
    return differentiable_on_host(_gathered, _push, _pull, rewards.shape, rates, rewards)


def _gathered(rates: Rates, rewards: np.ndarray) -> np.ndarray:
    totals = Elimination(rates).solve(rewards, backward=True)
    longest = 1e-20 / LEAST_LOSS / (rates.fastest or 1)
    return np.where(totals > longest, np.inf, totals)


def _solved(rates: Rates, rewards: np.ndarray) -> tuple[np.ndarray, Elimination]:
    elimination = Elimination(rates)
    times = elimination.solve(np.ones(rates.lattice.shape), backward=True)
    require_resolved_rates(rates.fastest * times.max())
    return elimination.solve(rewards, backward=True), elimination


def _push(rates: Rates, rewards: np.ndarray, d_rates: Rates, d_rewards: np.ndarray) -> np.ndarray:
    totals, elimination = _solved(rates, rewards)
    return elimination.solve(d_rewards + d_rates.backward(totals), backward=True)


def _pull(rates: Rates, rewards: np.ndarray, cotangent: np.ndarray) -> tuple[Rates, np.ndarray]:
    totals, elimination = _solved(rates, rewards)
    occupation = elimination.solve(cotangent)
    return rates.gradient(totals, occupation), occupation


@jax.jit
def _along_a_line(rates: Rates, rewards: Array) -> Array:
    """The same elimination as two scans, whose derivatives hold at any height of barrier."""

    def eliminate(before: Any, state: Any) -> Any:
        (lost_before, total_before), (down, up, loss, reward) = before, state
        loss = loss + down * lost_before
        # Scaled, since the derivative of a quotient squares its divisor.
        unit = lax.stop_gradient(loss + up)
        departures = (loss + up) / unit
        total = (reward + down * total_before) / unit / departures
        return (loss / unit / departures, total), (up / unit / departures, total)

    def substitute(above: Array, state: Any) -> tuple[Array, Array]:
        rises, total = state
        return (total + rises * above,) * 2

    nothing = jnp.zeros_like(rewards[:, 0])
    states = rates.jumps[-1,], rates.jumps[1,], rates.loss, rewards.T
    _, eliminated = lax.scan(eliminate, (nothing[0], nothing), states)
    return lax.scan(substitute, nothing, eliminated, reverse=True)[1].T
