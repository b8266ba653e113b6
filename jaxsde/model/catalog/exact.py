"""What the exact results of several models share."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxsde.model.per_path import unmarked
from jaxsde.model.sde import SDE
from jaxsde.numerics.arrays import namespace


def exact(method: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """Let a method that is written for float64 arrays take numbers, lists and JAX arrays."""

    @functools.wraps(method)
    def converting(self: SDE, *args: ArrayLike, **named: ArrayLike) -> np.ndarray:
        return method(self, *map(_floats, args), **{k: _floats(v) for k, v in named.items()})

    return converting


def parameters(model: SDE, *names: str) -> list[np.ndarray]:
    """Parameters as float64 arrays. One that differs between paths gives a result for each."""
    return [_floats(unmarked(model.params[name])) for name in names]


def _floats(value: Any) -> Any:
    """What JAX traces is left to it: the likelihoods differentiate the laws of transitions."""
    return value if isinstance(value, jax.core.Tracer) else np.asarray(value, np.float64)


def exp(x: np.ndarray) -> np.ndarray:
    return namespace(x).exp(x)


def relaxed(rate: np.ndarray, t: np.ndarray) -> np.ndarray:
    """`(1 - exp(-rate t)) / rate`, which is `t` at a rate of zero."""
    z = -rate * t
    xp = namespace(z)
    # Near zero, the quotient's derivative would cancel to nothing.
    is_small = abs(z) < xp.finfo(z.dtype).eps ** 0.25
    safe = xp.where(is_small, 1, z)
    return t * xp.where(is_small, 1 + z / 2 * (1 + z / 3 * (1 + z / 4)), xp.expm1(safe) / safe)


def require_stationary(condition: Any, requirement: str) -> None:
    if not np.all(condition):
        raise ValueError(f"There is no stationary law unless {requirement}.")


def normal_density(x: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.exp(-((x - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
