"""Linear systems in a generator, solved without subtracting rates.

An LU factorization finds each pivot as a difference, and so loses any rate below 1e-16 of the
largest: the weights of two deep wells come out arbitrary. After Grassmann, Taksar and Heyman, the
pivots here are sums of the rates that remain, which keeps the relative accuracy of every entry.
"""

from typing import NamedTuple

import numpy as np

from jaxsde.markov.dissection import Level, dissect
from jaxsde.markov.rates import Rates
from jaxsde.numerics.machine import require_memory

LEAST_LOSS = 1e-280  # Relative to the fastest rate. It keeps every system regular and finite.
_LOST_PROBABILITY = 1e-12
_MOST_DIFFERENTIATED_JUMPS = 1e13
_ENTRIES_AT_ONCE = 2**17


class _Factors(NamedTuple):
    """Of one level. Columns are the states that jumps come from."""

    stay: np.ndarray  # The mean times spent in the inner states before leaving them.
    leave: np.ndarray  # The probabilities of leaving for each outer state.
    enter: np.ndarray  # The rates from outer to inner states.


class Elimination:
    """Solves `-G x = b` and `-Gᵀ u = b`, for one or several `b` along the first axis."""

    def __init__(self, rates: Rates) -> None:
        rates = rates.trimmed()
        self._unit, self._size = rates.fastest or 1.0, rates.lattice.size
        self._levels = dissect(rates.lattice, tuple(rates.jumps))
        subject = f"A linear solve on {' × '.join(map(str, rates.lattice.shape))} cells"
        require_memory(_bytes(self._levels), subject, "Use fewer cells.")
        jumps = np.concatenate([rate.ravel() for rate in rates.jumps.values()]) / self._unit
        loss = np.append(rates.loss / self._unit + LEAST_LOSS, 0)
        self._factors = []
        remaining = np.zeros((0, 0, 0))
        for level in self._levels:
            loss[-1] = 1
            factors, remaining = _eliminate(level, jumps, loss, remaining)
            on_the_way = loss[level.inner][:, None] @ factors.stay @ factors.enter
            np.add.at(loss, level.outer.ravel(), on_the_way.ravel())
            self._factors.append(factors)

    def solve(self, b: np.ndarray, *, backward: bool = False) -> np.ndarray:
        rows = b.reshape(-1, self._size)
        scale = abs(rows).sum(axis=1, keepdims=True)
        scale[scale == 0] = 1
        solved = np.stack([self._solve_one(row, backward) for row in rows / scale])
        with np.errstate(over="ignore"):
            return (solved * (scale / self._unit)).reshape(b.shape)

    def _solve_one(self, b: np.ndarray, backward: bool) -> np.ndarray:
        x = np.append(b, 0)
        steps = list(zip(self._levels, self._factors, strict=True))
        for level, (stay, leave, enter) in steps:
            own = x[level.inner]
            if backward:
                x[level.inner] = own = _times(stay.mT, own)
            np.add.at(x, level.outer.ravel(), _times(enter.mT if backward else leave, own).ravel())
        for level, (stay, leave, enter) in reversed(steps):
            own = x[level.inner] + _times(leave.mT if backward else enter, x[level.outer])
            x[level.inner] = own if backward else _times(stay, own)
        return x[:-1]


def require_resolved_rates(n_jumps: float) -> None:
    """A derivative subtracts values in neighboring states, which rounding swamps in the end."""
    if n_jumps > _MOST_DIFFERENTIATED_JUMPS:
        raise ValueError(
            f"This result spans {n_jumps:.0e} jumps between cells, and its derivative is accurate "
            f"only up to {_MOST_DIFFERENTIATED_JUMPS:.0e}. Take differences of its values instead."
        )


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _bytes(levels: list[Level]) -> int:
    sizes = [(*level.inner.shape, level.outer.shape[1]) for level in levels]
    kept = sum(boxes * s * (s + 2 * m) for boxes, s, m in sizes)
    passing = max(2 * boxes * m**2 + 4 * (s + m) ** 2 for boxes, s, m in sizes)
    return 8 * (kept + passing)


def _eliminate(
    level: Level, jumps: np.ndarray, loss: np.ndarray, from_below: np.ndarray
) -> tuple[_Factors, np.ndarray]:
    """The level's factors, and the rates that it leaves among each box's outer states."""
    (n_boxes, s), m = level.inner.shape, level.outer.shape[1]
    factors = _Factors(*(np.empty((n_boxes, *shape)) for shape in ((s, s), (m, s), (s, m))))
    remaining = np.empty((n_boxes, m, m))
    at_once = max(1, _ENTRIES_AT_ONCE // (s + m + 1) ** 2)
    for start in range(0, n_boxes, at_once):
        part = slice(start, min(start + at_once, n_boxes))
        fronts = _fronts(level, part, jumps, from_below)
        out, enter = fronts[:, s:, :s], fronts[:, :s, s:]
        stay = _occupation(fronts[:, :s, :s], loss[level.inner[part]] + out.sum(axis=1))
        factors.stay[part], factors.enter[part] = stay, enter
        np.matmul(out, stay, out=factors.leave[part])
        np.matmul(factors.leave[part], enter, out=remaining[part])
        remaining[part] += fronts[:, s:, s:]
    return factors, remaining


def _fronts(level: Level, part: slice, jumps: np.ndarray, from_below: np.ndarray) -> np.ndarray:
    n_boxes, width = part.stop - part.start, level.inner.shape[1] + level.outer.shape[1] + 1
    fronts = np.zeros(n_boxes * width**2)
    low, high = np.searchsorted(level.places, [part.start * width**2, part.stop * width**2])
    np.add.at(
        fronts, level.places[low:high] - part.start * width**2, jumps[level.entries[low:high]]
    )
    children = slice(2 * part.start, 2 * part.stop)
    columns = level.from_children[children]
    rows = (columns + np.arange(len(columns))[:, None] // 2 * width) * width
    np.add.at(fronts, (rows[:, :, None] + columns[:, None]).ravel(), from_below[children].ravel())
    return fronts.reshape(n_boxes, width, width)[:, :-1, :-1]


def _occupation(within: np.ndarray, outflow: np.ndarray) -> np.ndarray:
    """The inverse of `-G` on blocks with the given rates inside and out of them."""
    diagonal = np.arange(outflow.shape[1])
    matrix = -within
    matrix[:, diagonal, diagonal] = 0
    matrix[:, diagonal, diagonal] = outflow - matrix.sum(axis=1)
    if len(diagonal) <= 1:
        return 1 / matrix
    if outflow.max() < _LOST_PROBABILITY:
        return _occupation_by_halves(within, outflow)
    # LAPACK is right, entry by entry, if its chances of leaving add up to one.
    try:
        stay = np.linalg.inv(matrix)
    except np.linalg.LinAlgError:
        return _occupation_by_halves(within, outflow)
    with np.errstate(over="ignore", invalid="ignore"):
        leaks = ~(abs(_times(stay.mT, outflow) - 1).max(axis=1) < _LOST_PROBABILITY)
    if leaks.any():
        stay[leaks] = _occupation_by_halves(within[leaks], outflow[leaks])
    return stay


def _occupation_by_halves(within: np.ndarray, outflow: np.ndarray) -> np.ndarray:
    k = outflow.shape[1] // 2
    across, back = within[:, k:, :k], within[:, :k, k:]
    first = _occupation(within[:, :k, :k], outflow[:, :k] + across.sum(axis=1))
    crossing, returning = across @ first, first @ back
    second = _occupation(
        within[:, k:, k:] + crossing @ back, outflow[:, k:] + _times(returning.mT, outflow[:, :k])
    )
    corner = returning @ second
    return np.block([[first + corner @ crossing, corner], [second @ crossing, second]])
