"""Checks of the plain numbers that public calls take."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsde.numerics.arrays import is_floating, is_traced


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """Accepts 1e6 as well as 10**6."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"{name} cannot be traced by jit, vmap or grad. Pass a Python integer.")
    if isinstance(value, jax.Array | np.ndarray) and value.shape == ():
        value = value.item()
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and value % 1 == 0 and least <= value <= most):
        limits = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def finite_number(name: str, value: Any) -> float:
    if is_traced(value):
        raise ValueError(
            f"{name} sets the layout of the work, so it cannot be traced by jit, vmap or grad. "
            "Pass a Python number, or mark it with static_argnames."
        )
    array = np.asarray(value)
    if array.shape or array.dtype.kind not in "iuf" or not np.isfinite(array):
        raise ValueError(f"{name} must be one finite number, not {value!r}.")
    return float(array)


def real_array(name: str, value: Any) -> Any:
    """As float64 in NumPy, unless it is traced."""
    if is_traced(value):
        traced = jnp.asarray(value)
        return traced if is_floating(traced) else traced.astype(float)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {value!r}.")
    return array.astype(np.float64, copy=False)


def positive_number(name: str, value: Any) -> float:
    if (number := finite_number(name, value)) <= 0:
        raise ValueError(f"{name} must be positive, not {number}.")
    return number
