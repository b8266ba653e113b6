"""Splits a span of time into stages, each of which one series covers.

A stage's error is its last coefficient times the growth of its terms, so one whose terms grow too
far is tried again over less time. Polynomials serve until a factorization would be cheaper.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxsde.markov.flow import Flow
from jaxsde.markov.series import Basis, Polynomial, Rational, coefficients, erasing_filter
from jaxsde.markov.summation import COMPILED_TIMES, Sum, Summer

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


class Stepper:
    """Advances vectors along one flow. What it learns about the steps serves its later calls."""

    def __init__(self, flow: Flow, tolerance: float) -> None:
        self.flow, self._tolerance = flow, tolerance
        self._least = max(tolerance * 1e-7, _ROUNDING)
        self._limit = max(tolerance * 1e-3 / self._least, 30)
        self._summer = Summer(flow)

    def advance(self, start: np.ndarray, times: np.ndarray) -> np.ndarray:
        """A row for each time."""
        distinct, order = np.unique(times, return_inverse=True)
        n_still = int(np.count_nonzero(distinct * self.flow.fastest == 0))
        parts = [np.tile(start.ravel(), (n_still, 1))] if n_still else []
        moving = self.stages(start.ravel(), distinct[n_still:])
        parts += [values[: stage.n_wanted] for stage, values in moving if stage.n_wanted]
        results = parts[0] if len(parts) == 1 else np.concatenate(parts)
        in_order = results if np.array_equal(distinct, times) else results[order]
        return in_order.reshape(len(times), *start.shape)

    def stages(self, v: np.ndarray, times: np.ndarray) -> Iterator[tuple[Stage, np.ndarray]]:
        """Stages that reach each of the increasing positive times, with their results."""
        age, attempts = 0.0, itertools.count()
        while len(times):
            if next(attempts) == _MOST_STAGES:
                raise ValueError(
                    f"Reaching the last time takes more than {_MOST_STAGES:,} stages, since the "
                    "density keeps moving and hardly spreads. Ask for a shorter span."
                )
            basis, step = self._pace.propose(age, times)
            wanted = times[times <= step]
            weights = coefficients(basis, np.union1d(wanted, step), self._least)
            found = self._sum(basis, v, weights)
            if self._pace.accepts(basis, step, found, weights.shape[1]):
                yield Stage(basis, weights, len(wanted)), found.values
                is_still = self.flow.norm(found.values[-1] - v) < self._tolerance * self.flow.norm(
                    v
                )
                age = math.inf if is_still else age + step
                v, times = found.values[-1], times[len(wanted) :] - step

    @functools.cached_property
    def _pace(self) -> "_Pace":
        return _Pace(self.flow, self._summer.can_compile, self._limit)

    def _sum(self, basis: Basis, v: np.ndarray, weights: np.ndarray) -> Sum:
        # Traces in the far tails, where the drift is strong, would grow and fail the stage.
        v = np.where(abs(v) < 100 * self._least * abs(v).mean(), 0, v)
        if isinstance(basis, Polynomial) or self.flow.has_real_spectrum:
            return self._summer(basis, v, weights, self._limit)
        with_filter = np.vstack([weights, erasing_filter(weights.shape[1])])
        values, growth, n_terms = self._summer(basis, v, with_filter, self._limit)
        erases = self.flow.norm(values[-1]) > self._tolerance * self.flow.norm(v) / 10
        return Sum(values[:-1], math.inf if erases else growth, n_terms)


class _Pace:
    """Chooses each stage's basis and step from how the earlier ones went."""

    def __init__(self, flow: Flow, is_compiled: bool, limit: float) -> None:
        self._flow, self._limit = flow, limit
        self._n_times = COMPILED_TIMES if is_compiled else _TIMES_PER_STAGE
        sides = flow.rates.lattice.shape
        # A factorization and its solves cost about as much as this many polynomial terms.
        self._even_terms = (8_000 if is_compiled else 2_000) * (
            max(1, min(sides) / 12) if len(sides) > 2 else 1
        )
        self._longest = self._even_terms**2 / _SQUARED_TERMS_PER_JUMP / flow.fastest
        self._even_step = self._longest
        self._reach: dict[type, float] = {Polynomial: math.inf, Rational: math.inf}
        self._boldness = dict.fromkeys(self._reach, _FIRST_BOLDNESS)

    def propose(self, age: float, times: np.ndarray) -> tuple[Basis, float]:
        """`age` is how long the fast modes have had to die."""
        step = min(self._reach[Rational], 10 * times[0], times[:_TIMES_PER_STAGE][-1])
        if step > self._even_step and not self._flow.has_real_spectrum:
            step = min(step, _MOST_GROWTH_OF_STEP * age)
        if step > self._even_step:
            return Rational.for_step(self._flow, step), step
        step = min(self._reach[Polynomial], self._longest, times[: self._n_times][-1])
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
        return True
