"""Cubic interpolation between even points, and its transpose, which deposits mass on them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsde.numerics.arrays import namespace
from jaxsde.numerics.compiling import jit_if_traced

_POINTS = 4


@jit_if_traced("periodic")
def interpolate(values: Any, places: Sequence[Any], periodic: tuple[bool, ...]) -> Any:
    """Over the last axes of `values`, at places that count in units of their index."""
    d, xp = len(places), namespace(values, *places)
    indices, weights = [], []
    for axis, place in enumerate(places):
        index, weight = stencil(place, values.shape[axis - d], periodic[axis])
        shape = (*np.shape(place), *[1] * axis, index.shape[-1], *[1] * (d - axis - 1))
        indices.append(index.reshape(shape))
        weights.append(weight.reshape(shape))
    return math.prod(weights, start=xp.asarray(values)[(..., *indices)]).sum(
        axis=tuple(range(-d, 0))
    )


@jit_if_traced("shape", "periodic")
def deposit(shape: tuple[int, ...], places: Sequence[Any], periodic: tuple[bool, ...]) -> Any:
    """Masses with the first four moments of a unit mass at one place. Some are negative."""
    xp, factors = namespace(*places), []
    for n, place, wraps in zip(shape, places, periodic, strict=True):
        index, weight = stencil(place, n, wraps)
        factors.append(xp.where(index[:, None] == xp.arange(n), weight[:, None], 0).sum(axis=0))
    return functools.reduce(lambda product, factor: product[..., None] * factor, factors)


def stencil(place: Any, n: int, periodic: bool) -> tuple[Any, Any]:
    """The indices and Lagrange weights of the nearest points, along a new last axis."""
    xp, count = namespace(place), min(_POINTS, n)
    first = xp.floor(place) - (count - 1) // 2
    first = first if periodic else xp.clip(first, 0, n - count)
    local = place - first
    weights = [
        functools.reduce(xp.multiply, [(local - j) / (i - j) for j in range(count) if j != i])
        for i in range(count)
    ]
    return (first.astype(int)[..., None] + xp.arange(count)) % n, xp.stack(weights, axis=-1)
