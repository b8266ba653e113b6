"""Splits a span of time into stages, each of which one series covers.

A stage whose terms grow too far is tried again over less time. Polynomials serve until a
factorization would be cheaper.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxsde.markov.flow import Flow
from jaxsde.markov.series import Basis, Polynomial, Rational, Series, erasing_filter
from jaxsde.markov.summation import COMPILED_TIMES, Sum, Summer

_TIMES_PER_STAGE = 128
_MOST_STAGES = 100_000
_GAIN_FROM_SKEW = 4  # In the length of a stage.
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
        self._precision = tolerance / _MOST_STAGES
        self._summer = Summer(flow, self._precision)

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
            series = basis.series(wanted if step in wanted else np.append(wanted, step))
            found = self._sum(basis, v, series)
            if self._pace.accepts(basis, step, found, len(series.exposure)):
                yield Stage(basis, series.weights[:, : found.n_terms], len(wanted)), found.values
                change = self.flow.norm(found.values[-1] - v)
                age = math.inf if change < self._tolerance * self.flow.norm(v) else age + step
                v, times = found.values[-1], times[len(wanted) :] - step

    @functools.cached_property
    def _pace(self) -> "_Pace":
        return _Pace(self.flow, self._summer.can_compile)

    def _sum(self, basis: Basis, v: np.ndarray, series: Series) -> Sum:
        # Traces in the far tails, where the drift is strong, would grow and fail the stage.
        v = np.where(abs(v) < self._precision * abs(v).mean(), 0, v)
        if isinstance(basis, Polynomial) or self.flow.has_real_spectrum:
            return self._summer(basis, v, series)
        with_filter = np.vstack([series.weights, erasing_filter(len(series.exposure))])
        found = self._summer(basis, v, series._replace(weights=with_filter))
        erases = self.flow.norm(found.values[-1]) > self._tolerance * self.flow.norm(v) / 10
        return Sum(found.values[:-1], found.n_terms, found.has_failed or erases)


class _Pace:
    """Chooses each stage's basis and step from how the earlier ones went."""

    def __init__(self, flow: Flow, is_compiled: bool) -> None:
        self._flow = flow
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
        if found.has_failed:
            share = np.clip(found.n_terms / n_terms, 1 / 16, 0.7)
            gains_skew = kind is Polynomial and self._reach[kind] == math.inf
            self._reach[kind] = step * min(1, share * (_GAIN_FROM_SKEW if gains_skew else 1))
            self._boldness[kind] = _FIRST_BOLDNESS
            return False
        grown = step * (1 + self._boldness[kind])
        self._boldness[kind] = min(2 * self._boldness[kind], _MOST_GROWTH_OF_STEP)
        if kind is Polynomial and step == self._reach[kind]:
            self._even_step = min(self._longest, step * self._even_terms / found.n_terms)
        self._reach[kind] = max(self._reach[kind], grown)
        self._reach[Rational] += step
        return True
