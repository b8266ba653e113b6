"""The edges of bins, and the exact bin of a value."""

import numbers
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.numerics.arguments import whole_number
from jaxsde.numerics.arrays import AnyArray, namespace
from jaxsde.numerics.compiling import unfused

MOST_BINS = 10**7


def read_edges(bins: Any, range: Any) -> np.ndarray:
    """Edges from a count and `(low, high)`, or from the edges themselves."""
    if isinstance(bins, numbers.Number):
        ends = np.asarray(range)
        if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not np.isfinite(ends).all():
            raise ValueError(
                f"A count of bins needs a finite range=(low, high), not {range!r}. "
                "Or give the edges as `bins`."
            )
        edges = np.linspace(range[0], range[1], whole_number("bins", bins, 1, MOST_BINS) + 1)
    elif range is not None:
        raise ValueError("With `range`, bins must be a whole number.")
    else:
        edges = np.asarray(bins)
    if edges.ndim != 1 or len(edges) < 2 or edges.dtype.kind not in "iuf":
        raise ValueError(f"bins must be a count, or two or more edges, not {bins!r}.")
    edges = edges.astype(np.float64)
    if not (increases := edges[1:] > edges[:-1]).all():
        i = increases.argmin()
        raise ValueError(f"The edges of bins must increase, but {edges[i + 1]} follows {edges[i]}.")
    return edges


def rounded_up(edges: np.ndarray, dtype: Any) -> np.ndarray:
    """For each edge, the least number of `dtype` that is not below it."""
    rounded = edges.astype(dtype)
    return np.where(rounded < edges, np.nextafter(rounded, np.inf), rounded)


def is_even(thresholds: np.ndarray) -> bool:
    """Whether the spacing is so nearly equal that `rank` can do without a search."""
    n_bins = len(thresholds) - 1
    if n_bins < 1:
        return False
    with np.errstate(all="ignore"):
        places = (thresholds - thresholds[0]) * (n_bins / (thresholds[-1] - thresholds[0]))
        return bool(np.abs(places - np.arange(n_bins + 1)).max() < 0.25)


def rank(
    values: AnyArray, thresholds: AnyArray, *, even: bool, is_reused: bool = False
) -> AnyArray:
    """How many of the thresholds each value has reached. The rank of NaN is arbitrary.

    `is_reused` keeps the table look-up out of the loops that follow, which it would slow down.
    """
    low, n_bins = thresholds[0], len(thresholds) - 1
    if not even:
        return namespace(values).searchsorted(thresholds, values, side="right")
    # Arithmetic finds the nearest threshold, and one comparison settles the side exactly.
    place = (values - low) * (n_bins / (thresholds[-1] - low)) + 0.5
    if isinstance(values, np.ndarray):
        index = np.fmin(np.fmax(place, 0), n_bins).astype(np.intp)
        return index + (values >= thresholds[index])
    nearest = jnp.clip(place, 0, n_bins).astype(jnp.int32)
    look_up = partial(unfused, nearest.ravel()[0] <= n_bins, _look_up) if is_reused else _look_up
    threshold = look_up(jnp.asarray(thresholds), nearest)
    return nearest + (values >= threshold).astype(jnp.int32)


def _look_up(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
