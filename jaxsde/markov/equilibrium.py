"""The stationary law of a process that loses no mass."""

from typing import Any

import numpy as np

from jaxsde.markov.balance import birth_death_law, log_balanced
from jaxsde.markov.elimination import Elimination, require_resolved_rates
from jaxsde.markov.flow import Flow
from jaxsde.markov.rates import Rates
from jaxsde.markov.stages import Stepper
from jaxsde.numerics.arrays import is_traced
from jaxsde.numerics.host import differentiable_on_host

_SAME_LAW = 1e-9
_MOST_DIRECT_IN_3D = 16**3


def stationary_law(rates: Rates) -> Any:
    """The probability of each state."""
    if is_traced(rates) and rates.is_birth_death:
        return birth_death_law(rates)
    return differentiable_on_host(_law, _push, _pull, rates.lattice.shape, rates)


def _law(rates: Rates) -> np.ndarray:
    rates = rates.trimmed()
    if (potential := log_balanced(rates)) is not None:
        return _normalized(np.exp(potential - potential.max()))
    # If two random starts end alike, the law is the only one.
    starts = np.random.default_rng(0).random((2, *rates.lattice.shape))
    is_large = len(rates.lattice.shape) > 2 and rates.lattice.size > _MOST_DIRECT_IN_3D
    if is_large and (law := _by_waiting(rates, starts)) is not None:
        return law
    elimination = Elimination(rates)
    first, second = (_normalized(elimination.solve(rates.fastest * 1e-100 * x)) for x in starts)
    if not abs(first - second).sum() < _SAME_LAW:
        raise ValueError(
            "There is no single stationary law: some parts of the grid cannot be reached from "
            "others. Is the noise zero somewhere? Use `evolve` from the start that you mean."
        )
    return first


def _by_waiting(rates: Rates, starts: np.ndarray) -> np.ndarray | None:
    """In three dimensions it is far cheaper to let starts relax, unless they do so slowly."""
    flow = Flow(rates)
    stepper = Stepper(flow, 1e-10)
    wait = np.array([max(rates.lattice.shape) ** 2 / (8 * flow.fastest or 1)])
    law, gap = _normalized(starts[0]), _normalized(starts[1]) - _normalized(starts[0])
    for _ in range(8):
        before, wait = law, 2 * wait
        law, gap = (stepper.advance(v, wait)[0] for v in (law, gap))
        if flow.norm(gap) < _SAME_LAW * 1e-4 and flow.norm(law - before) < _SAME_LAW**0.5:
            return _normalized(law)
    return None


def _normalized(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum() or np.nan)


def _pinned(rates: Rates) -> tuple[np.ndarray, Elimination]:
    """The law, and a solver made regular by a loss in the likeliest state."""
    law = _law(rates)
    is_likeliest = np.arange(law.size).reshape(law.shape) == law.argmax()
    elimination = Elimination(rates.with_loss(rates.fastest * is_likeliest))
    require_resolved_rates(rates.fastest * elimination.solve(law).sum())
    return law, elimination


def _push(rates: Rates, d_rates: Rates) -> np.ndarray:
    law, elimination = _pinned(rates)
    change = elimination.solve(d_rates.forward(law))
    return change - law * change.sum()


def _pull(rates: Rates, cotangent: np.ndarray) -> tuple[Rates]:
    law, elimination = _pinned(rates)
    value = elimination.solve(cotangent - np.vdot(cotangent, law), backward=True)
    return (rates.gradient(value[None], law[None]),)
