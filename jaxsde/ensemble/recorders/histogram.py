"""The recorder of distributions."""

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxsde.drawing import curves
from jaxsde.ensemble.clock import Times
from jaxsde.ensemble.recorders.protocol import (
    Record,
    Statistic,
    TimedResult,
    check_every,
    require_single,
)
from jaxsde.ensemble.recorders.summary import summary
from jaxsde.numerics import scatter
from jaxsde.numerics.arrays import AnyArray, namespace
from jaxsde.numerics.binning import is_even, rank, read_edges, rounded_up
from jaxsde.numerics.pytrees import pytree

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class HistogramResult(TimedResult):
    """`counts` has shape `(times, *state, bins)`. The other three count the remaining paths."""

    _edges: tuple[float, ...] = dataclasses.field(metadata={"static": True})
    counts: AnyArray
    below: AnyArray
    above: AnyArray
    failed: AnyArray

    @property
    def edges(self) -> np.ndarray:
        return np.array(self._edges)

    @property
    def centers(self) -> np.ndarray:
        return (self.edges[:-1] + self.edges[1:]) / 2

    @property
    def density(self) -> AnyArray:
        """Normalized by all paths, so it integrates to the share that lies within the edges."""
        return self.counts / self._total[..., None] / np.diff(self.edges)

    def quantile(self, q: ArrayLike) -> AnyArray:
        """Interpolated within a bin, with the axes of `q` last. NaN if it is outside the edges."""
        q = np.asarray(q, float)
        if not ((q >= 0) & (q <= 1)).all():
            raise ValueError(f"Quantiles lie between 0 and 1, and {q} does not.")
        xp = namespace(self.counts)
        wanted = self._total[..., None] * q.ravel() - self.below[..., None]
        cumulative = xp.cumsum(self.counts, axis=-1)
        # The first bin that is not empty and reaches the wanted count.
        short = (cumulative[..., None, :] < wanted[..., None]) | (cumulative[..., None, :] == 0)
        index = xp.minimum(short.sum(axis=-1), len(self._edges) - 2)
        count = xp.take_along_axis(self.counts, index, axis=-1)
        excess = xp.take_along_axis(cumulative, index, axis=-1) - wanted
        edges = xp.asarray(self.edges)
        value = edges[index + 1] - excess / xp.maximum(count, 1) * xp.diff(edges)[index]
        inside = (wanted >= 0) & (excess >= 0) & (count > 0)
        return xp.where(inside, value, np.nan).reshape(self.below.shape + q.shape)

    @property
    def _total(self) -> AnyArray:
        total = self.counts.sum(axis=-1) + self.below + self.above
        return namespace(total).where(self.failed > 0, np.nan, total)

    def __repr__(self) -> str:
        title = (
            f"Histogram: {len(self.centers)} bins from {self._edges[0]:g} to {self._edges[-1]:g}"
        )
        return summary(title, self, median=self.quantile(0.5), below=self.below, above=self.above)

    def plot(self, ax: "Axes | None" = None, *, index: int = -1) -> "Axes":
        """Draw the density at one of the recorded times, by default the last."""
        require_single(self.is_stacked)
        ax = curves.axes(ax, "x", "density")
        density = self.density if self.times.every is None else self.density[index]
        curves.stairs(ax, self.edges, np.asarray(density))
        return ax


@dataclasses.dataclass(frozen=True, eq=False)
class Histogram(Statistic):
    """Counts of each component of the state, with densities and quantiles.

    Args:
        bins: A count of equal bins, or increasing edges. Each bin holds its left edge, and the
            last one its right edge too.
        range: `(low, high)`, needed with a count because paths are binned as they stream by.
        every: Steps between records, or None for the end only.
    """

    bins: int | ArrayLike = 100
    range: tuple[float, float] | None = None
    every: int | None = None

    def __post_init__(self) -> None:
        check_every(self.every)
        if not np.isfinite(self.edges).all():
            raise ValueError("A Histogram needs finite edges.")

    @cached_property
    def edges(self) -> np.ndarray:
        return read_edges(self.bins, self.range)

    def update(self, state: None, t: Array, x: Array) -> tuple[None, Array]:
        thresholds = self._thresholds(x.dtype)
        n_slots = len(thresholds) + 2  # Below, the bins, above, failed.

        def count(values: Array) -> Array:
            slot = rank(values, thresholds, even=is_even(thresholds))
            slot = jnp.where(jnp.isnan(values), n_slots - 1, slot)
            return scatter.count(slot, n_slots)

        return None, (count if x.ndim == 1 else jax.vmap(count, in_axes=1))(x)

    def merge(self, a: Record, b: Record) -> Record:
        return Record(None, a.rows + b.rows)

    def finish(self, record: Record, times: Times) -> HistogramResult:
        slots, edges = record.rows, tuple(self.edges.tolist())
        return HistogramResult(
            times, edges, slots[..., 1:-2], slots[..., 0], slots[..., -2], slots[..., -1]
        )

    def _thresholds(self, dtype: Any) -> np.ndarray:
        """The least numbers of the state's dtype that lie in each bin, and above the last."""
        return rounded_up(np.append(self.edges[:-1], np.nextafter(self.edges[-1], np.inf)), dtype)
