"""The recorder of autocorrelations, from paths that are never stored."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.drawing import curves
from jaxsde.drawing.table import table
from jaxsde.ensemble.clock import Times
from jaxsde.ensemble.recorders.moments import pair_means
from jaxsde.ensemble.recorders.protocol import (
    Record,
    Sample,
    Statistic,
    TimedResult,
    require_single,
)
from jaxsde.numerics.arguments import finite_number, whole_number
from jaxsde.numerics.arrays import AnyArray, is_traced
from jaxsde.numerics.moments import MomentSums
from jaxsde.numerics.pytrees import pytree

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class AutocorrelationResult(TimedResult):
    """Arrays of shape `(lags + 1, *state)`. `stderr` is that of `covariance`, from the paths."""

    covariance: AnyArray
    correlation: AnyArray
    stderr: AnyArray
    _n_lags: int = dataclasses.field(metadata={"static": True})

    @property
    def lag(self) -> np.ndarray:
        """In units of time."""
        return np.arange(self._n_lags + 1) * self.times.interval

    def __repr__(self) -> str:
        if is_traced(self) or self.is_stacked:
            return f"Autocorrelation at {len(self.lag):,} lags"
        names = "lag", "correlation", "covariance", "stderr"
        columns = {name: getattr(self, name) for name in names}
        return f"Autocorrelation\n{table(columns, rows_at_each_end=4)}"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        require_single(self.is_stacked)
        ax = curves.axes(ax, "lag", "autocorrelation")
        curves.bands(ax, self.lag, self.correlation, self.stderr / self.covariance[:1])
        return ax


class _Running(NamedTuple):
    """For each path. The last three have the lags first, and are measured from `origin`."""

    seen: Array
    origin: Array
    recent: Array
    products: Array
    sums: Array


class _Summary(NamedTuple):
    """Over the paths, by the law of total covariance."""

    within: MomentSums  # Each path's covariance about its own mean.
    means: MomentSums
    scatter: MomentSums  # Each independent sample's whole contribution.


@dataclasses.dataclass(frozen=True, eq=False)
class Autocorrelation(Statistic):
    """Each component's autocovariance, averaged over paths and time as for a stationary process.

    Args:
        lags: The longest lag, in records.
        every: Steps between records.
        after: The time before which samples are left out, while the paths forget their start.
    """

    lags: int
    every: int = 1
    after: float | None = None
    _sample: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    needs_float64 = True  # For its long sums.

    def __post_init__(self) -> None:
        vars(self).update(
            lags=whole_number("lags", self.lags, 1), every=whole_number("every", self.every, 1)
        )

    def for_run(self, sample: Sample) -> Self:
        bound = dataclasses.replace(self, _sample=sample)
        if len(bound._used) <= self.lags:
            raise ValueError(
                f"{self.lags} lags need more than the {len(bound._used)} records that this run has"
                + ("." if self.after is None else f" from t = {self.after} on.")
            )
        return bound

    def init(self, x: Array) -> _Running:
        zeros = jnp.zeros((self.lags + 1, *x.shape), x.dtype)
        return _Running(jnp.zeros((), int), jax.lax.stop_gradient(x), zeros, zeros, zeros)

    def update(self, state: _Running, t: Array, x: Array) -> tuple[_Running, None]:
        # Compared as floats, which are data to the compiled program.
        seen, y = state.seen.astype(x.dtype), (x - state.origin)[None]
        is_used = (seen - self._lags(x) >= float(self._used.start)) & (
            seen < float(self._used.stop)
        )
        recent = jnp.concatenate([y, state.recent[:-1]])
        products = state.products + jnp.where(is_used, y * recent, 0)
        sums = state.sums + jnp.where(is_used, y + recent, 0)
        return _Running(state.seen + 1, state.origin, recent, products, sums), None

    def summarize(self, state: _Running) -> _Summary:
        pairs = float(len(self._used)) - self._lags(state.origin)
        shift = state.sums / (2 * pairs)
        within = jnp.moveaxis(state.products / pairs - shift**2, 0, 1)
        means = jnp.moveaxis(state.origin[None] + shift, 0, 1)
        whole = within + (means - means.mean(axis=0, keepdims=True)) ** 2
        independent = pair_means(whole) if self._sample.antithetic else whole
        return _Summary(*map(MomentSums.of, (within, means, independent)))

    def merge(self, a: Record, b: Record) -> Record:
        return Record(_Summary(*map(MomentSums.merge, a.state, b.state)), None)

    def finish(self, record: Record, times: Times) -> AutocorrelationResult:
        within, means, scatter = record.state
        between = means.scale**2 * (means.squares - means.deviations**2 / means.size) / means.size
        covariance, stderr = within.mean + between, scatter.std / scatter.size**0.5
        correlation = covariance / covariance[:1]
        return AutocorrelationResult(times, covariance, correlation, stderr, self.lags)

    @property
    def _used(self) -> range:
        """The numbers of the records that count."""
        times = Times(self._sample.clock, self.every)
        after = times.t0 if self.after is None else finite_number("after", self.after)
        return range(max(0, math.ceil((after - times.t0) / times.interval - 1e-9)), times.n_regular)

    def _lags(self, x: Array) -> Array:
        return jnp.arange(self.lags + 1, dtype=x.dtype).reshape(-1, *[1] * x.ndim)
