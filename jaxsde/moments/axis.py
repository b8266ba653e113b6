"""The bins of one coordinate."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from jaxsde.numerics.arrays import AnyArray, namespace
from jaxsde.numerics.binning import is_even, rank, rounded_up
from jaxsde.numerics.pytrees import pytree

_KERNEL_REACH = 4.0  # In bandwidths.


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Axis:
    """Half-open bins. The numbers are leaves, so new edges need no compilation.

    Attributes:
        centers: Where the bins nominally lie. An outer bin may reach much further.
        origin: Positions are summed from here, which keeps their digits far from zero.
        unit: A power of two near a bin's width. In this unit high powers do not underflow.
    """

    edges: Any
    centers: Any
    origin: float
    unit: float
    period: float | None
    bandwidth: float | None
    even: bool = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        edges: np.ndarray,
        *,
        reach: tuple[float, float] | None = None,
        period: float | None = None,
        bandwidth: float | None = None,
    ) -> Self:
        """With `reach`, the two outer bins are stretched to those limits."""
        finite = edges
        if not math.isfinite(edges[-1] - edges[0]):
            known = edges[np.isfinite(edges)]
            low, high = (known[0], known[-1]) if len(known) else (0.0, 0.0)
            margin = (high - low) / len(edges) or 1.0
            finite = np.clip(edges, low - margin, high + margin)
        if period is not None and not edges[-1] - edges[0] <= period * (1 + 1e-9):
            raise ValueError(
                f"The bins span {edges[-1] - edges[0]:g}, which is more than period={period:g}."
            )
        centers, middle = finite[:-1] / 2 + finite[1:] / 2, (len(edges) - 1) // 2
        unit = 2.0 ** math.frexp(finite[middle + 1] - finite[middle])[1]
        if reach is not None:
            edges = np.concatenate([reach[:1], edges[1:-1], reach[1:]])
        origin = float(centers[middle])
        return cls(edges, centers, origin, unit, period, bandwidth, is_even(edges[1:-1]))

    def __len__(self) -> int:
        return len(self.centers)

    def rounded_to(self, dtype: Any) -> "Axis":
        """The axis that puts each number of `dtype` into the same bin as this one does."""
        origin = float(np.asarray(self.origin, dtype))
        edges, centers = rounded_up(self.edges, dtype), self.centers.astype(dtype)
        return dataclasses.replace(self, edges=edges, centers=centers, origin=origin)

    def locate(self, x: AnyArray) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Each value's bin, whether it lies within the edges, and its position in units."""
        xp = namespace(x)
        if self.period is not None:
            x = x - self.period * xp.floor((x - self.edges[0]) / self.period)
            x = xp.where((x < self.edges[0]) | (x >= self.edges[0] + self.period), self.edges[0], x)
        is_inside = (x >= self.edges[0]) & (x < self.edges[-1])
        index = xp.zeros(x.shape, int)
        if len(self) > 1:
            index = rank(x, self.edges[1:-1], even=self.even, is_reused=True)
        return index, is_inside, (x - self.origin) / self.unit

    def steps(self, x: AnyArray) -> AnyArray:
        """The increments between neighbours, in units."""
        return self.shortest(x[1:] - x[:-1]) / self.unit

    def shortest(self, difference: Any) -> Any:
        if self.period is None:
            return difference
        return difference - self.period * namespace(difference).round(difference / self.period)

    def kernel(self) -> tuple[np.ndarray, np.ndarray]:
        """The weight of bin j in the estimate for bin i, and how many units wrapping moves it."""
        direct = self.centers - self.centers[:, None]
        distance = self.shortest(direct)
        z = distance / self.bandwidth
        weights = np.where(np.abs(z) <= _KERNEL_REACH, np.exp(-(z**2) / 2), 0)
        return weights, (distance - direct) / self.unit

    def kernel_overlap(self, increment: AnyArray) -> AnyArray:
        """The mean product of the weights of two samples an increment apart, relative to none."""
        assert self.bandwidth is not None
        width = (self.centers[-1] - self.centers[0]) / max(len(self) - 1, 1) / self.unit
        variance = (self.bandwidth / self.unit) ** 2 + width**2 / 12
        return namespace(increment).exp(increment**2 * (-0.25 / variance))
