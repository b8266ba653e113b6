"""Cubic interpolation between even points, and its transpose, which deposits mass on them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsde.numerics.arrays import namespace

_POINTS = 4


def interpolate(values: Any, places: Sequence[Any], periodic: Sequence[bool]) -> Any:
    """Over the last axes of `values`, at places that count in units of their index."""
    d, xp = len(places), namespace(values, *places)
    indices, weights = [], xp.ones((), values.dtype)
    for axis, place in enumerate(places):
        index, weight = stencil(place, values.shape[axis - d], periodic[axis])
        shape = (*np.shape(place), *[1] * axis, index.shape[-1], *[1] * (d - axis - 1))
        indices.append(index.reshape(shape))
        weights = weights * weight.reshape(shape)
    return (xp.asarray(values)[(..., *indices)] * weights).sum(axis=tuple(range(-d, 0)))


def deposit(shape: Sequence[int], places: Sequence[Any], periodic: Sequence[bool]) -> Any:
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
