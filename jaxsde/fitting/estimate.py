"""A function of a fitted model, with the error that the parameters' errors give it."""

import dataclasses
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import jax
import numpy as np

from jaxsde.drawing.table import resolved
from jaxsde.fitting.errors import Errors
from jaxsde.fitting.parameters import Parameters
from jaxsde.model.sde import SDE
from jaxsde.numerics.arguments import finite_number

_DIFFERENCE = 1e-3  # Standard errors.
_LEAK = 1e-6  # A change along a flat axis, next to those of its parameters, that is not rounding.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """Both have the shape, or the pytree, of what the function returned."""

    value: Any
    stderr: Any

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        z = normal_quantile(level)
        return (
            jax.tree.map(lambda value, error: value - z * error, self.value, self.stderr),
            jax.tree.map(lambda value, error: value + z * error, self.value, self.stderr),
        )

    def __repr__(self) -> str:
        if isinstance(self.value, float):
            return f"{resolved(self.value, self.stderr)} ± {self.stderr:.3g}"
        return f"Estimate(value={self.value}, stderr={self.stderr})"


def tail_share(level: Any) -> float:
    if not 0 < finite_number("level", level) < 1:
        raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level}.")
    return (1 - level) / 2


def normal_quantile(level: Any) -> float:
    return -NormalDist().inv_cdf(tail_share(level))


def delta_method(
    function: Callable[[SDE], Any], parameters: Parameters, theta: np.ndarray, errors: Errors
) -> Estimate:
    def at(theta: Any) -> Any:
        return function(parameters.model_at(theta))

    def stderr(value: np.ndarray, jacobian: Any) -> Any:
        jacobian = np.asarray(jacobian)
        is_free = abs(jacobian @ errors.flat.T) > _LEAK * (abs(jacobian) @ abs(errors.flat.T))
        size = np.linalg.norm(jacobian @ errors.steps.T, axis=-1)
        return np.where(is_free.any(axis=-1), np.inf, size)[()]

    value = jax.tree.map(lambda each: np.asarray(each, float)[()], at(theta))
    try:
        jacobians = jax.jacfwd(at)(theta)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError):
        # Written in NumPy or SciPy, as the catalog's stationary laws are.
        jacobians = _differences(at, theta, errors)
    return Estimate(value, jax.tree.map(stderr, value, jacobians))


def _differences(at: Callable[[Any], Any], theta: np.ndarray, errors: Errors) -> Any:
    sizes = _DIFFERENCE * np.linalg.norm(errors.steps, axis=0)
    sizes = np.where(sizes > 0, sizes, 1e-6 * abs(theta) * errors.is_unidentified)

    def column(step: np.ndarray, size: float) -> Any:
        def quotient(above: Any, below: Any) -> Any:
            return (np.asarray(above, float) - np.asarray(below, float)) / (2 * size or 1)

        return jax.tree.map(quotient, at(theta + step), at(theta - step))

    return jax.tree.map(lambda *each: np.stack(each, -1), *map(column, np.diag(sizes), sizes))
