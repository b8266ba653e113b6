"""Cubic B-splines on the unit box, and their fit with a penalty on curvature."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from jaxsde.numerics.arrays import namespace

_INTERVALS = {1: 32, 2: 12, 3: 5}  # Along each axis, by the number of axes.
_CUBICS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
_PENALTIES = np.logspace(-6, 6, 49)


def basis(u: Sequence[Any], is_periodic: Sequence[bool]) -> tuple[Any, Any]:
    """The indices and values of the splines that are not zero at `u`, along a new last axis."""
    xp, n = namespace(*u), _INTERVALS[len(u)]
    index, value = 0, 1
    for i, (coordinate, wraps) in enumerate(zip(u, is_periodic, strict=True)):
        # Each axis has an array axis for its four splines.
        place = xp.expand_dims(
            (coordinate % 1 if wraps else coordinate) * n, tuple(range(-len(u), 0))
        )
        shape = (4,) + (1,) * (len(u) - 1 - i)
        first = xp.clip(xp.floor(place), 0, n - 1)
        s, own = place - first, first.astype(int) + np.arange(4).reshape(shape)
        a, b, c, d = _CUBICS.T.reshape(4, *shape).astype(s.dtype)
        index = index * _size(n, wraps) + (own % n if wraps else own)
        value = value * (a + s * (b + s * (c + s * d)))
    flat = (*u[0].shape, -1)
    return xp.reshape(index, flat), xp.reshape(value, flat)


class Splines:
    """Fits to values that are means over some nodes, given as `(nodes, values, axes)`."""

    def __init__(self, is_periodic: Sequence[bool], nodes: np.ndarray) -> None:
        from scipy import sparse

        self._is_periodic = is_periodic
        self._sizes = [_size(_INTERVALS[len(is_periodic)], wraps) for wraps in is_periodic]
        index, value = basis(list(np.moveaxis(nodes, -1, 0)), is_periodic)
        rows = np.broadcast_to(np.arange(nodes.shape[1])[:, None], index.shape)
        self.design = sparse.csr_array(
            (value.ravel() / len(nodes), (rows.ravel(), index.ravel())),
            shape=(nodes.shape[1], math.prod(self._sizes)),
        )

    def fit(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Weights are inverse variances. The penalty is the one that makes the data likeliest."""
        from scipy import linalg

        slope, curvature = self._penalties
        normal = (self.design.T @ (self.design * weights[:, None])).toarray()
        scale = np.trace(normal) / np.trace(curvature)
        # A trace of a penalty on slopes settles those that the data leave open.
        whole = normal + scale * (curvature + 1e-9 * slope)
        bent, vectors = linalg.eigh(scale * curvature, whole)
        bent = np.where(bent > 1e-11, np.minimum(bent, 1), 0)
        mean = np.average(values, weights=weights)
        projected = vectors.T @ (self.design.T @ (weights * (values - mean)))
        precisions = 1 - bent + _PENALTIES[:, None] * bent
        deviance = (np.log(precisions) - projected**2 / precisions).sum(axis=1)
        best = np.argmin(deviance - np.count_nonzero(bent) * np.log(_PENALTIES))
        return mean + vectors @ (projected / precisions[best])

    @cached_property
    def _penalties(self) -> tuple[np.ndarray, np.ndarray]:
        def along(axis: int, order: int) -> np.ndarray:
            factors: list[Any] = [np.eye(size) for size in self._sizes]
            rows = factors[axis]
            rows = np.vstack([rows, rows[:order]]) if self._is_periodic[axis] else rows
            differences = np.diff(rows, order, axis=0)
            factors[axis] = differences.T @ differences
            return reduce(np.kron, factors)

        axes = range(len(self._sizes))
        slope, curvature = (np.sum([along(i, order) for i in axes], axis=0) for order in (1, 2))
        return slope, curvature


def _size(intervals: int, is_periodic: bool) -> int:
    return intervals if is_periodic else intervals + 3
