"""Recorders that store states."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxsde.drawing import curves
from jaxsde.ensemble.clock import Times
from jaxsde.ensemble.recorders.protocol import (
    Record,
    Recorder,
    TimedResult,
    check_every,
    require_single,
)
from jaxsde.numerics.pytrees import pytree

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class PathsResult(TimedResult):
    """`x` has shape `(times, paths, *state)`, less the axes that the run does not have."""

    x: Array

    def __repr__(self) -> str:
        return f"Paths: x of shape {self.x.shape}"

    def plot(self, ax: "Axes | None" = None, *, most: int = 50) -> "Axes":
        """Draw the first `most` paths."""
        if self.times.every is None:
            raise ValueError("Paths(every=None) holds a single time, so there are no curves.")
        require_single(self.is_stacked)
        ax = curves.axes(ax, "t", "x")
        x = np.asarray(self.x)
        curves.bundles(ax, self.t, x[:, :most] if x.ndim > 1 else x[:, None])
        return ax


@dataclasses.dataclass(frozen=True)
class Paths(Recorder):
    """Store the start, the state after each `every` steps, and the end."""

    every: int | None = 1

    def __post_init__(self) -> None:
        check_every(self.every)

    def update(self, state: None, t: Array, x: Array) -> tuple[None, Array]:
        return None, x

    def finish(self, record: Record, times: Times) -> PathsResult:
        return PathsResult(times, record.rows)


@dataclasses.dataclass(frozen=True)
class Final(Recorder):
    """Store nothing beyond `run.final`, which every run has."""

    every: None = dataclasses.field(default=None, init=False, repr=False)

    def update(self, state: None, t: Array, x: Array) -> tuple[None, None]:
        return None, None

    def finish(self, record: Record, times: Times) -> None:
        return None
