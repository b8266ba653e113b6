"""What the exact results of several models share."""

import abc
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxsde.model.per_path import map_per_path
from jaxsde.model.sde import SDE


def floats(*values: Any) -> list[np.ndarray]:
    return [np.asarray(value, np.float64) for value in values]


def parameters(model: SDE, *names: str) -> list[np.ndarray]:
    """Parameters as float64 arrays. One that differs between paths gives a result for each."""
    return floats(*(map_per_path(lambda values: values, model.params[name]) for name in names))


def relaxed(rate: np.ndarray, t: ArrayLike) -> np.ndarray:
    """`(1 - exp(-rate t)) / rate`, which is `t` at a rate of zero."""
    from scipy.special import exprel

    return np.asarray(t) * exprel(-rate * t)


def require_stationary(condition: Any, requirement: str) -> None:
    if not np.all(condition):
        raise ValueError(f"There is no stationary law unless {requirement}.")


class GaussianSDE(SDE, abc.ABC):
    """A scalar model whose state, from a fixed start, is Gaussian at all times."""

    @abc.abstractmethod
    def mean(self, x0: ArrayLike, t: ArrayLike) -> np.ndarray: ...

    @abc.abstractmethod
    def variance(self, x0: ArrayLike, t: ArrayLike) -> np.ndarray: ...

    def density(self, x: ArrayLike, x0: ArrayLike, t: ArrayLike) -> np.ndarray:
        return normal_density(x, self.mean(x0, t), self.variance(x0, t))


def normal_density(x: ArrayLike, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.exp(-((x - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
