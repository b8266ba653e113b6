"""Splits a span of time into stages, each of which one series covers.

A stage's error is its last coefficient times the growth of its terms, so one whose terms grow too
far is tried again over less time. Polynomials serve until a factorization would be cheaper.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from jaxsde.markov.flow import Flow
from jaxsde.markov.series import Basis, Polynomial, Rational, coefficients
from jaxsde.markov.summation import Sum, Summer

_TIMES_PER_STAGE = 128
_MOST_STAGES = 100_000
_ROUNDING = 2e-16
_SKEW = 6.0  # Over the root of a stage's jumps. It nearly doubles the terms, and allows drift.
_FIRST_BOLDNESS = 0.02  # The share by which a step grows after a failure. It then doubles.
_MOST_GROWTH_OF_STEP = 8
_SQUARED_TERMS_PER_JUMP = 70


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    """The last row of `weights` ends the stage. The first `n_wanted` are at the wanted times."""

    basis: Basis
    weights: np.ndarray
    n_wanted: int


def stages(
    flow: Flow, v: np.ndarray, times: np.ndarray, tolerance: float
) -> Iterator[tuple[Stage, np.ndarray]]:
    """Stages that reach each of the increasing positive times, with their results."""
    summed, least = Summer(flow), max(tolerance * 1e-7, _ROUNDING)
    limit = max(tolerance * 1e-3 / least, 30)
    pace = _Pace(flow, summed.can_compile, limit)
    for _ in range(_MOST_STAGES):
        basis, step = pace.propose(times[0], times[:_TIMES_PER_STAGE][-1])
        wanted = times[times <= step]
        weights = coefficients(basis, np.union1d(wanted, step), least)
        if isinstance(basis, Rational) and not flow.has_real_spectrum:
            found = summed(basis, v, np.vstack([weights, basis.erased(weights.shape[1])]), limit)
            erases = flow.norm(found.values[-1]) > tolerance * flow.norm(v) / 10
            found = Sum(found.values[:-1], math.inf if erases else found.growth, found.n_terms)
        else:
            found = summed(basis, v, weights, limit)
        if pace.accepts(basis, step, found, weights.shape[1]):
            yield Stage(basis, weights, len(wanted)), found.values
            v, times = found.values[-1], times[len(wanted) :] - step
            if not len(times):
                return
    raise ValueError(
        f"Reaching the last time takes more than {_MOST_STAGES:,} stages, since the density keeps "
        "moving and hardly spreads. Ask for a shorter span."
    )


class _Pace:
    """Chooses each stage's basis and step from how the earlier ones went."""

    def __init__(self, flow: Flow, is_compiled: bool, limit: float) -> None:
        self._flow, self._limit, self._elapsed = flow, limit, 0.0
        sides = flow.rates.lattice.shape
        # A factorization and its solves cost about as much as this many polynomial terms.
        self._even_terms = (8_000 if is_compiled else 2_000) * (
            max(1, min(sides) / 12) if len(sides) > 2 else 1
        )
        self._longest = self._even_terms**2 / _SQUARED_TERMS_PER_JUMP / flow.fastest
        self._even_step = self._longest
        self._reach: dict[type, float] = {Polynomial: math.inf, Rational: math.inf}
        self._boldness = dict.fromkeys(self._reach, _FIRST_BOLDNESS)

    def propose(self, first: float, last: float) -> tuple[Basis, float]:
        """For the next wanted time, and the last that one stage may cover."""
        step = min(self._reach[Rational], 10 * first, last)
        if step > self._even_step and not self._flow.has_real_spectrum:
            # Only then have the fast modes that it would erase had time to die.
            step = min(step, _MOST_GROWTH_OF_STEP * self._elapsed)
        if step > self._even_step:
            return Rational.for_step(self._flow, step), step
        step = min(self._reach[Polynomial], self._longest, last)
        has_failed = self._reach[Polynomial] < math.inf
        skew = min(1, _SKEW / math.sqrt(self._flow.fastest * step))
        return Polynomial(self._flow, skew * has_failed), step

    def accepts(self, basis: Basis, step: float, found: Sum, n_terms: int) -> bool:
        kind = type(basis)
        if not found.growth <= self._limit:
            self._reach[kind] = step * np.clip(0.8 * found.n_terms / n_terms, 1 / 16, 0.7)
            self._boldness[kind] = _FIRST_BOLDNESS
            return False
        grown = step * (1 + self._boldness[kind])
        self._boldness[kind] = min(2 * self._boldness[kind], _MOST_GROWTH_OF_STEP)
        if kind is Polynomial and step == self._reach[kind]:
            self._even_step = min(self._longest, step * self._even_terms / n_terms)
        self._reach[kind] = max(self._reach[kind], grown)
        self._reach[Rational] += step
        self._elapsed += step
        return True
