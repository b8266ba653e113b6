"""Finds the times at which a model changes, so that no step passes over a pulse or a period."""

from typing import Any

import numpy as np

from jaxsde.density.field import Field
from jaxsde.density.grid import Grid
from jaxsde.numerics.arrays import namespace, without_gradient

_TIMES = 2**14
_STATES = 8


def events(field: Field, grid: Grid, t0: float, span: float) -> Any:
    """The spans since `t0` at which a step should end, among infinities."""
    random, elapsed = np.random.default_rng(0), np.linspace(0, span, _TIMES)
    shares = (np.arange(_STATES) + 0.5) / _STATES
    states = np.stack([random.permutation(x[(shares * len(x)).astype(int)]) for x in grid.axes])
    points = np.broadcast_to(states[..., None], (*states.shape, _TIMES))
    drift, d2 = without_gradient(field)(points, np.tile(t0 + elapsed, _STATES))
    xp = namespace(drift, d2)
    signals = xp.concatenate([each.reshape(-1, _TIMES) for each in (drift, d2)])
    signals = xp.where(xp.isfinite(signals), signals, 0)  # The steps themselves report those.
    noise = 100 * xp.finfo(signals.dtype).eps * abs(signals).max(axis=1, keepdims=True)
    signals = signals / (xp.ptp(signals, axis=1, keepdims=True) + 1e3 * noise + 1e-30)
    # Twice in each period, and at both ends of whatever bends far more than the rest.
    laps = xp.floor(xp.cumsum(abs(xp.diff(signals)).max(axis=0)))
    bend = xp.pad(abs(xp.diff(signals, 2)).max(axis=0), 1)
    is_peak = 1.01 * bend[1:-1] >= xp.maximum(bend[:-2], bend[2:])
    is_sharp = is_peak & (bend[1:-1] > 30 * xp.median(bend) + 1e-4)
    return xp.where(is_sharp | (xp.diff(laps, prepend=0)[:-1] > 0), elapsed[1:-1], np.inf)
