"""The covariance of an estimate, and the parameters for which there is none."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxsde.fitting.geometry import Point
from jaxsde.fitting.parameters import Bounds
from jaxsde.fitting.search import Objective
from jaxsde.fitting.sums import Question
from jaxsde.numerics.arrays import namespace
from jaxsde.numerics.decompositions import eigh

KINDS = "sandwich", "hessian"
_MOST_WITH_HESSIAN = 32  # Parameters. Each takes a pass or two.
_STEPS = 1e-3, 0.3  # In standard errors: the usual, and the longest.
_WILD = 5  # As from a kurtosis of 11.
_CLEAR_OF_ROUNDING = 1e3
_MOST_FOR_CENTRAL = 2**16  # Increments. A longer record's log-likelihood is all but quadratic.
_PLAUSIBLE_CURVATURE = 1e-3, 1e3  # Next to the information.
_SHARE_ROUNDING = 1e-9, 1e-3  # Of a parameter in a flat axis: at best, and beside a weak axis.


class Errors(NamedTuple):
    """The likelihood round an estimate.

    Attributes:
        steps: `stepsᵀ steps` is the covariance, with what is at a bound or flat left out.
        flat: Directions, as rows, in which the likelihood does not change.
        is_peak: Whether it falls in every other direction.
        is_wild: Whether the scores vary far more than the information allows.
    """

    steps: Any
    flat: Any
    rank: Any
    is_at_bound: Any
    is_unidentified: Any
    is_peak: Any
    is_wild: Any

    @classmethod
    @np.errstate(all="ignore")
    def at(
        cls, objective: Objective, point: Point, bounds: Bounds, kind: str, *, curved: bool = True
    ) -> Self:
        """Without `curved`, or for many parameters, the information stands in for the Hessian."""
        xp, theta = namespace(point.root), point.theta
        is_at_bound = bounds.touches(theta)
        principal = point.principal(is_at_bound)
        units, is_flat, identity = principal.units(), principal.is_flat, np.eye(len(theta))
        curved = curved and len(theta) <= _MOST_WITH_HESSIAN
        hessian = _curvature(objective, point, units) + identity * is_flat if curved else identity
        values, vectors = eigh(xp.where(xp.isfinite(hessian).all(), hessian, 0))
        is_peak = (values[0] > _PLAUSIBLE_CURVATURE[0]) & (values[-1] < _PLAUSIBLE_CURVATURE[1])
        values = xp.where(is_peak, values, 1)
        along = point.asked.coordinates(units)
        sizes, axes = eigh(xp.nan_to_num(along @ point.sums.score_products @ along.T))
        if kind == "hessian":
            steps = (vectors / xp.sqrt(values)).T
        else:
            steps = (axes * xp.sqrt(xp.maximum(sizes, 0))).T @ (vectors / values) @ vectors.T
        flat = is_flat[:, None] * principal.frame.axes
        weakest = xp.where(is_flat, 1, principal.strengths).min()
        is_unidentified = (flat**2).sum(axis=0) > xp.clip(1e-13 / weakest, *_SHARE_ROUNDING) ** 2
        is_wild = sizes[-1] > _WILD
        flat = is_unidentified * flat / principal.frame.scale
        return cls(
            steps @ units, flat, (~is_flat).sum(), is_at_bound, is_unidentified, is_peak, is_wild
        )

    @classmethod
    def unknown(cls, theta: Any, bounds: Bounds) -> Self:
        """For a model with too many parameters."""
        size, is_at_bound = len(theta), bounds.touches(theta)
        steps, flat, rank = np.full((1, size), np.nan), np.zeros((0, size)), (~is_at_bound).sum()
        return cls(steps, flat, rank, is_at_bound, np.zeros(size, bool), True, True)

    @property
    def stderr(self) -> Any:
        xp = namespace(self.steps)
        sizes = xp.where(self.is_unidentified, np.inf, xp.sqrt((self.steps**2).sum(axis=0)))
        return xp.where(self.is_at_bound, np.nan, sizes)

    @property
    def covariance(self) -> Any:
        xp, is_known = namespace(self.steps), ~(self.is_at_bound | self.is_unidentified)
        products = xp.where(is_known & is_known[:, None], self.steps.T @ self.steps, np.nan)
        return xp.where(np.eye(len(is_known), dtype=bool), self.stderr**2, products)


def _curvature(objective: Objective, point: Point, units: Any) -> Any:
    """By differences of the gradient, which needs no further program to be compiled."""

    def slopes_at(step: Any) -> Any:
        return objective.sums(Question(point.theta + step, units, False)).gradient

    def slopes_along(steps: Any) -> Any:
        if objective.is_traced:
            return jax.lax.map(slopes_at, steps)
        return np.array([slopes_at(step) if step.any() else point.slopes(units) for step in steps])

    xp = namespace(units)
    size = xp.clip(_CLEAR_OF_ROUNDING * point.rounding, *_STEPS)
    if objective.is_traced or objective.count <= _MOST_FOR_CENTRAL:
        both = slopes_along(size * xp.concatenate([-units, units]))
        hessian = (both[: len(units)] - both[len(units) :]) / (2 * size)
    else:
        hessian = (point.slopes(units) - slopes_along(size * units)) / size
    return (hessian + hessian.T) / 2
