"""What the exact results of several models share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxsde.model.per_path import unmarked
from jaxsde.model.sde import SDE


def exact(method: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """Let a method that is written for float64 arrays take numbers, lists and JAX arrays."""

    @functools.wraps(method)
    def converting(self: SDE, *args: ArrayLike, **named: ArrayLike) -> np.ndarray:
        return method(self, *map(_floats, args), **{k: _floats(v) for k, v in named.items()})

    return converting


def parameters(model: SDE, *names: str) -> list[np.ndarray]:
    """Parameters as float64 arrays. One that differs between paths gives a result for each."""
    return [_floats(unmarked(model.params[name])) for name in names]


def _floats(value: ArrayLike) -> np.ndarray:
    return np.asarray(value, np.float64)


def relaxed(rate: np.ndarray, t: np.ndarray) -> np.ndarray:
    """`(1 - exp(-rate t)) / rate`, which is `t` at a rate of zero."""
    from scipy.special import exprel

    return t * exprel(-rate * t)


def require_stationary(condition: Any, requirement: str) -> None:
    if not np.all(condition):
        raise ValueError(f"There is no stationary law unless {requirement}.")


def normal_density(x: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.exp(-((x - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
