"""The occupied bins as measurements of drift and d2, to which curves can be fitted."""

import dataclasses
from functools import cached_property
from typing import Self

import numpy as np

from jaxsde.moments.binned import Binned
from jaxsde.moments.layout import Layout
from jaxsde.moments.splines import Splines

_WELL_FILLED = 20  # Samples from which a bin's own variance is worth something.
_LEAST_GROUPS = 8
_LOG_VARIANCE_SCATTER = 30.0  # The variance of the logarithm of a bin's variance, times its size.


@dataclasses.dataclass(frozen=True, eq=False)
class Observations:
    """Arrays with a row for each bin. Values are in the sums' units, which `scale` converts."""

    layout: Layout
    x: np.ndarray  # (bins, components)
    spread: np.ndarray  # (bins, components, components)
    size: np.ndarray  # (bins,)
    values: np.ndarray  # (bins, monomials): the drift's components, then the entries of d2.
    own_variances: np.ndarray
    group_shares: np.ndarray  # (bins, groups, monomials): each group's part in a value's error.
    scale: np.ndarray
    interval: float

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, binned: Binned) -> Self:
        binned = dataclasses.replace(binned, is_smoothed=False)  # Bins must not share samples.
        n, weight = binned.layout.form.n_diffusive, np.asarray(binned.raw.weight)
        used = (weight[..., 0] > 0) & np.isfinite(binned.raw.square[..., :n]).all(axis=-1)
        if not np.isfinite(np.asarray(binned.variance)[used]).any():
            raise ValueError("Too few samples for a model: no bin holds two.")
        values, groups = np.asarray(binned.mean)[used, :n], np.asarray(binned.groups)[used]
        groups = groups[:, groups[..., 0].sum(axis=0) > 0]
        shares = (groups[..., 1:] - groups[..., :1] * values[:, None]) / weight[used][:, None]
        arrays = binned.x, binned.spread, binned.size[..., 0], binned.variance[..., :n]
        x, spread, size, variances = (np.asarray(each)[used] for each in arrays)
        scale, interval = binned.scale[:n], float(binned.tau[0])
        return cls(binned.layout, x, spread, size, values, variances, shares, scale, interval)

    @cached_property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The corner and the sides of the region that the data cover, or of a whole period."""
        deviation = np.linalg.norm(self.spread, axis=-1)
        low = (self.x - deviation).min(axis=0)
        sides = (self.x + deviation).max(axis=0) - low
        for i, axis in enumerate(self.layout.axes):
            sides[i] = axis.period or sides[i] or axis.unit
        return low, sides

    @cached_property
    def is_periodic(self) -> tuple[bool, ...]:
        return tuple(axis.period is not None for axis in self.layout.axes)

    @cached_property
    def nodes(self) -> np.ndarray:
        """`(2 d, bins, d)`: points in the unit box with the mean and covariance of each bin."""
        low, sides = self.box
        offsets = np.moveaxis(self.spread, -1, 0) * len(sides) ** 0.5
        return (self.x + np.concatenate([offsets, -offsets]) - low) / sides

    @cached_property
    def splines(self) -> Splines:
        return Splines(self.is_periodic, self.nodes)

    @cached_property
    def variances(self) -> np.ndarray:
        """Smoothed over the bins. A bin's own would favour those that came out low by chance."""
        columns = []
        for values, own in zip(self.values.T, self.own_variances.T, strict=True):
            is_known = own > 1e-24 * values**2  # Equal increments in a bin say nothing.
            if not is_known.any():
                columns.append((1e-12 * np.mean(values**2) + 1e-100) / self.size)
                continue
            is_used = is_known & (self.size >= min(_WELL_FILLED, np.median(self.size[is_known])))
            logarithm = np.log(np.where(is_used, own * self.size, 1))
            weights = is_used * self.size / (_LOG_VARIANCE_SCATTER + 0.01 * self.size)
            smooth = self.splines.design @ self.splines.fit(logarithm, weights)
            limits = logarithm[is_used].min(), logarithm[is_used].max() + 3
            columns.append(np.exp(np.clip(smooth, *limits)) / self.size)
        return np.transpose(columns)

    def covariance(self, influence: np.ndarray, column: int) -> np.ndarray:
        """Of `influence @ values[:, column]`."""
        if (n_groups := self.group_shares.shape[1]) >= _LEAST_GROUPS:
            parts = influence @ self.group_shares[..., column]
            # Widened as by Student's t, so that 1.96 errors still make a 95% interval.
            return parts @ parts.T * (n_groups / (n_groups - 3.5))
        own = self.own_variances[:, column]
        variances = np.where(self.size >= _WELL_FILLED, own, self.variances[:, column])
        return (influence * variances) @ influence.T
