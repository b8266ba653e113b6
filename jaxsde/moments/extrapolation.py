"""The limit of M(τ)/τ at τ = 0, as a weighted sum over the lags of each single sample.

A polynomial in τ is fitted to `increment**n / τ` by least squares. Its value at zero is linear in
those powers, so each sample yields one number, and a bin's estimate is their mean.
"""

import itertools
import math
import operator
from collections.abc import Iterable
from functools import cache, reduce
from typing import Any, NamedTuple, Self

import numpy as np

_SAFETY = 1.25  # A nonlinear model has faster modes than its mean decay shows.
_LEAST_PERSISTENCE = 0.3  # As a share of that of OU. A nonlinear model has faster modes as well.
_LEAST_NOISE_CORRELATION = 0.02


class Extrapolation(NamedTuple):
    """Lists over the lags. They hold arrays over the samples, or numbers if those are all alike.

    Attributes:
        coefficients: The factors of the powers of the increments.
        loadings: The factors of the single steps, each of which enters its own lag and all longer.
        growth: For the orders 1 and 2, what each step adds to τ and to τ².
    """

    coefficients: list[Any]
    loadings: list[Any]
    growth: tuple[list[Any], list[Any]]

    @classmethod
    def over(cls, intervals: list[Any], degree: int) -> Self:
        tau = list(itertools.accumulate(intervals))
        weights = _intercept_weights(tau, degree)
        coefficients = [weight / each for weight, each in zip(weights, tau, strict=True)]
        loadings = list(itertools.accumulate(coefficients[::-1]))[::-1]
        of_squares = [step * (2 * each - step) for step, each in zip(intervals, tau, strict=True)]
        return cls(coefficients, loadings, (intervals, of_squares))

    def variance(self, order: int) -> Any:
        return self.covariance(self, 0, order)

    def covariance(self, later: Self, shift: int, order: int) -> Any:
        """With the number of the sample `shift` later, for Brownian motion, up to a constant.

        Orders above 2 come from jumps, which add up over the steps as the first order does.
        """
        growth = later.growth[order == 2]
        return dot(self.loadings[shift:], map(operator.mul, later.loadings, growth))


@cache
def regular_extrapolation(lags: int, degree: int) -> Extrapolation:
    return Extrapolation.over([1.0] * lags, degree)


def relative_bias(lags: int, degree: int, decay: float, order: int = 2) -> float:
    """What is left of the bias, if correlations fall by `exp(-decay)` in an interval."""
    rate = max(_SAFETY * order * decay, 1e-12)
    saturating = -np.expm1(-rate * np.arange(1, lags + 1)) / rate
    return abs(float(saturating @ regular_extrapolation(lags, degree).coefficients) - 1)


def relative_spread(lags: int, degree: int) -> float:
    """The standard deviation of one sample's estimate of d2, relative to d2."""
    return math.sqrt(2 * regular_extrapolation(lags, degree).variance(2))


def decay_from(correlation: float) -> float:
    """The decay in an interval, from the correlation of successive increments, as for OU."""
    return -float(np.log(max(1 + 2 * correlation, 0.05)))


def is_measurement_noise(first: float, second: float, margin: float) -> bool:
    """From the correlations of increments one and two apart.

    Relaxation makes both negative. Measurement noise, or rounding, only the first.
    """
    expected = _LEAST_PERSISTENCE * first * max(1 + 2 * first, 0)
    return first < -max(margin, _LEAST_NOISE_CORRELATION) and second > expected + margin


def dot(a: Iterable[Any], b: Iterable[Any]) -> Any:
    """A sum of products, as far as the shorter goes. Unrolled, it is faster in XLA than a `sum`."""
    return reduce(operator.add, map(operator.mul, a, b))


def _intercept_weights(tau: list[Any], degree: int) -> list[Any]:
    """By the recurrence of orthogonal polynomials, which needs no solve for each sample."""
    # Each polynomial is held by its values at the lags, and last at zero.
    points = [*tau, 0.0]
    previous, current, previous_norm = [0.0] * len(points), [1.0] * len(points), 1.0
    weights = [0.0] * len(tau)
    for _ in range(degree + 1):
        squares = [value * value for value in current[:-1]]
        norm = sum(squares)
        share, center, ratio = current[-1] / norm, dot(tau, squares) / norm, norm / previous_norm
        weights = [weight + share * value for weight, value in zip(weights, current, strict=False)]
        values = zip(points, current, previous, strict=True)
        previous, current = (
            current,
            [(at - center) * now - ratio * then for at, now, then in values],
        )
        previous_norm = norm
    return weights
