"""How far to extrapolate: a higher degree leaves less bias, and amplifies the scatter."""

import math
from collections.abc import Sequence

import numpy as np

from jaxsde.moments.axis import Axis
from jaxsde.moments.extrapolation import (
    decay_from,
    is_measurement_noise,
    relative_bias,
    relative_spread,
)
from jaxsde.moments.pilot import Pilot

_LEAST_LAGS = 4
_MOST_DEGREE = 5
_LOOK_AHEAD = 9  # Steps. No default has more lags.
_LEAST_WHOLE, _LEAST_WHOLE_SHARE = 16, 0.1  # Of the samples, those that must have all their lags.
_MOST_SMOOTH_DECAY = 0.1
_LEAST_FOR_SLOPES = 1000
# By order, the predicted bias that is allowed, in errors of the whole record: at the mean decay,
# and at the steepest. Set on OU and double wells, for intervals that cover at the least scatter.
_ALLOWED = {1: (1.0, 2.0), 2: (2.0, 8.0)}
_FAR_OUT = 0.05  # The share of samples at either end where the drift's slope is not trusted.


def default_lags(degree: int) -> int:
    return max(_LEAST_LAGS, degree + 2)


def choose_degrees(pilot: Pilot, lags: int | None, axes: Sequence[Axis]) -> tuple[int, int, int]:
    """The most lags that gaps allow, and the degrees for the drift and for d2.

    Each is the lowest whose bias hides in the error of the whole record.
    """
    series, x = pilot.series, pilot.windows(_LOOK_AHEAD + 1, axes)
    steps = np.array([axis.steps(rows) for axis, rows in zip(axes, x, strict=True)])
    reaches = np.logical_and.accumulate(~np.isnan(steps).any(axis=0))
    counts = reaches.sum(axis=1)
    most_lags = lags or int((counts >= max(_LEAST_WHOLE, _LEAST_WHOLE_SHARE * counts[0])).sum())
    if most_lags <= 1:
        return 1, 0, 0

    depth = min(most_lags, 3)
    starts, steps = x[:, 0, reaches[depth - 1]], steps[:, :depth].compress(reaches[depth - 1], 2)
    decays, steepest, smooth = zip(*map(_decay, axes, starts, steps), strict=True)
    # The whole record has smaller errors than the pilot, so allow for what this cannot see.
    decay = max(decays) + (max(steps.shape[2], 1) ** -0.5 if len(series) > x.shape[2] else 0)
    stretch = 1 if series.sampling.is_regular else 1.5  # Long intervals get more weight.
    n = max(counts[:depth][-1] * len(series) / x.shape[2], 1)

    def bias(lags: int, degree: int, order: int) -> float:
        pairs = zip((decay, max(steepest)), _ALLOWED[order], strict=True)
        return max(
            relative_bias(lags, degree, stretch * a, order) / allowed for a, allowed in pairs
        )

    for of_d2 in range(1, min(most_lags - 1, _MOST_DEGREE) + 1):
        used = lags or min(default_lags(of_d2), most_lags)
        if bias(used, of_d2, 2) <= relative_spread(used, of_d2) / math.sqrt(n):
            break
    # The drift has a larger relative error than d2, unless it outweighs the noise.
    error = 0 if any(smooth) else math.sqrt(2 / max(decay * n, 1))
    lower = (each for each in range(1, of_d2) if bias(used, each, 1) <= error)
    return most_lags, next(lower, of_d2), of_d2


def _decay(axis: Axis, starts: np.ndarray, steps: np.ndarray) -> tuple[float, float, bool]:
    """The memory lost in an interval, on average and at most, and whether motion is smooth."""
    n, power = len(starts), np.vdot(steps, steps) / len(steps)
    if not power > 0:
        return 0.0, 0.0, False
    first, second = steps[[1, -1]] @ steps[0] / power
    if is_measurement_noise(first, second, n**-0.5):  # A higher degree would only amplify it.
        return max(decay_from(second), 0), 0.0, False
    decay = decay_from(first)
    decay = decay if decay > 0 else min(-decay, _MOST_SMOOTH_DECAY)
    is_smooth = bool(first > 3 * n**-0.5)
    if axis.period is not None or n < _LEAST_FOR_SLOPES:
        return decay, 0.0, is_smooth
    x = starts / axis.unit
    least = power / (2 * n * x.var() or np.inf)  # Precise where the correlation is not.
    return max(decay, least), _steepest(x, steps[0]), is_smooth


def _steepest(x: np.ndarray, step: np.ndarray) -> float:
    """The greatest restoring slope of a cubic through the steps, as in the walls of a well."""
    ordered = np.sort(x)
    low, high = ordered[[int(_FAR_OUT * len(x)), -1 - int(_FAR_OUT * len(x))]]
    if low == high:
        return 0.0
    u = (2 * x - (low + high)) / (high - low)
    is_near = np.abs(u) < 1.5
    u, step = u[is_near], step[is_near]
    powers = np.array([np.ones_like(u), u, u * u, u * u * u])
    _, a, b, c = np.linalg.lstsq(powers @ powers.T, powers @ step)[0]
    return float(max(-a, 2 * abs(b) - a - 3 * c) * 2 / (high - low))
