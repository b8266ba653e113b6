"""Recorders of means over the paths."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax import Array

from jaxsde.drawing import curves
from jaxsde.ensemble.clock import Times
from jaxsde.ensemble.recorders.protocol import (
    Record,
    Sample,
    Statistic,
    TimedResult,
    check_every,
    require_single,
)
from jaxsde.ensemble.recorders.summary import summary
from jaxsde.model.state_function import StateFunction
from jaxsde.numerics.arrays import AnyArray
from jaxsde.numerics.moments import MomentSums
from jaxsde.numerics.pytrees import pytree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Covariances cost the square of the components, so past this they are computed only on request.
_MOST_COMPONENTS_WITH_COVARIANCE = 64


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class MomentsResult(TimedResult):
    """The mean over paths, their unbiased variance, and the standard error of the mean."""

    mean: AnyArray
    variance: AnyArray
    std: AnyArray
    stderr: AnyArray
    _covariance: AnyArray | None

    @property
    def covariance(self) -> AnyArray:
        """A `(d, d)` matrix for each time; for a scalar state, the variance."""
        if self._covariance is None:
            raise AttributeError(
                "No covariance was computed. Only Moments(covariance=True) has one."
            )
        return self._covariance

    def __repr__(self) -> str:
        return summary("Moments", self, mean=self.mean, stderr=self.stderr, variance=self.variance)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the mean over time, shaded to one standard deviation."""
        require_single(self.is_stacked)
        ax = curves.axes(ax, "t", "mean ± standard deviation")
        curves.bands(ax, np.atleast_1d(self.t), self.mean, self.std)
        return ax


@dataclasses.dataclass(frozen=True)
class _Averaging(Statistic):
    """A statistic whose rows are moment sums: of the paths, and of antithetic pairs' means."""

    _antithetic: bool = dataclasses.field(default=False, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        check_every(self.every)

    def for_run(self, sample: Sample) -> Self:
        return dataclasses.replace(self, _antithetic=True) if sample.antithetic else self

    def merge(self, a: Record, b: Record) -> Record:
        return Record(None, list(map(MomentSums.merge, a.rows, b.rows)))

    def finish(self, record: Record, times: Times) -> MomentsResult:
        sums, independent = record.rows[0], record.rows[-1]
        is_scalar = sums.center.ndim == (0 if times.every is None else 1)
        covariance = sums.variance if is_scalar else sums.covariance
        stderr = independent.std / independent.size**0.5
        return MomentsResult(times, sums.mean, sums.variance, sums.std, stderr, covariance)

    def _row(self, samples: Array, *, covariance: bool = False) -> list[MomentSums]:
        pairs = [MomentSums.of(pair_means(samples))] if self._antithetic else []
        return [MomentSums.of(samples, covariance=covariance), *pairs]


def pair_means(samples: Any) -> Any:
    """The independent samples among antithetic ones."""
    return (samples[::2] + samples[1::2]) / 2


@dataclasses.dataclass(frozen=True)
class Moments(_Averaging):
    """The mean, variance and covariance of the state, without storing paths.

    Args:
        every: Steps between records, or None for the end only.
        covariance: Whether to compute it. The default does for up to 64 components.
    """

    every: int | None = 1
    covariance: bool | None = None

    def update(self, state: None, t: Array, x: Array) -> tuple[None, list[MomentSums]]:
        is_small = x.shape[-1] <= _MOST_COMPONENTS_WITH_COVARIANCE
        wanted = is_small if self.covariance is None else self.covariance
        return None, self._row(x, covariance=wanted and x.ndim == 2)


@dataclasses.dataclass(frozen=True)
class Expectation(_Averaging):
    """The mean over paths of a function, with its standard error.

    Args:
        function: Takes one path's state, and `t` by name if it wants it. It returns an array.
        every: Steps between records, or None for the end only.
    """

    function: Callable[..., Any]
    every: int | None = None

    @cached_property
    def _function(self) -> StateFunction:
        return StateFunction("function of an Expectation", self.function)

    @property
    def uses_time(self) -> bool:
        return self._function.uses_time

    def update(self, state: None, t: Array, x: Array) -> tuple[None, list[MomentSums]]:
        return None, self._row(jax.vmap(lambda one: self._function(one, t, {}))(x))
