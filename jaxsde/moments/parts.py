"""The bin, the weight and the increments of each sample. The code serves NumPy and JAX alike."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsde.moments.axis import Axis
from jaxsde.moments.extrapolation import Extrapolation, dot, regular_extrapolation
from jaxsde.moments.layout import Form
from jaxsde.numerics.arrays import namespace
from jaxsde.numerics.compiling import unfused

# The weight of a sample that has a gap among its lags, and so offers only the direct estimate.
# It decides a bin that holds nothing else, and is as good as absent from any other.
LAST_RESORT = 2.0**-40


class Samples(NamedTuple):
    """Arrays along the samples, and perhaps then paths. The last `form.halo` are only looked at."""

    x: Any  # (components, samples), with NaN for gaps.
    intervals: Any = None  # To the next sample, if sampling is irregular.
    t: Any = None  # If there are windows.


class Parts(NamedTuple):
    """Columns, and lists of them, from which `Terms` follow by plain products.

    The direct estimate from regular samples needs only the first three.
    """

    slot: Any
    positions: list[Any]  # For each axis.
    increments: list[list[Any]]  # For each lag, each component. Zero across a gap.
    weight: Any = None
    values: Any = ()
    lag_count: Any = ()
    lag_time: Any = ()
    alone: Any = ()
    shared: Any = ()


def n_slots(axes: Sequence[Axis]) -> int:
    """The bins, then one slot for samples outside them, and one for those that do not count."""
    return math.prod(map(len, axes)) + 2


def sample_parts(form: Form, axes: Sequence[Axis], samples: Samples, is_counted: Any) -> Parts:
    """`axes` starts with the windows, if there are any."""
    xp, lags = namespace(samples.x), form.lags
    n = samples.x.shape[1] - form.halo
    span = n + lags - 1  # With the later samples whose lags overlap those of the first n.
    state_axes = axes[form.has_windows :]
    is_known = reduce(operator.and_, (~xp.isnan(row) for row in samples.x))
    x = [xp.where(is_known, samples.x[i], axis.origin) for i, axis in enumerate(state_axes)]
    coordinates = [samples.t, *x] if form.has_windows else x
    cell, positions = _locate(axes, [each[:span] for each in coordinates])

    is_step = is_known[:-1] & is_known[1:]
    reaches = _running(is_step, lags, span, operator.and_)
    moved = [_running(each, lags, n, operator.add) for each in map(Axis.steps, state_axes, x)]
    # A sample that has not even one step goes to a slot of its own, so the first lag needs no mask.
    increments = [
        [xp.where(reaches[k][:n], each[k], 0) if k else each[k] for each in moved]
        for k in range(lags)
    ]
    slot = xp.where(reaches[0][:n] & is_counted, cell[:n], n_slots(axes) - 1)
    parts = Parts(slot, [each[:n] for each in positions], increments)
    if lags == 1 and form.is_regular:
        return parts
    if xp is not np:  # Each lag would compute them again.
        cell, reaches[-1] = unfused(cell.ravel()[0] >= 0, lambda *same: same, cell, reaches[-1])
    closeness = [
        _closeness(state_axes, cell[:n], cell[j : j + n], increments[j - 1]) for j in range(1, lags)
    ]
    intervals = None if form.is_regular else xp.where(is_step, samples.intervals[:-1], 1)
    return _extrapolated(form, parts, reaches, intervals, closeness)


def powers(form: Form, increment: Sequence[Any]) -> list[Any]:
    products: dict[tuple[int, ...], Any] = {}
    for monomial in form.monomials:
        factor = increment[monomial[-1]]
        products[monomial] = products[monomial[:-1]] * factor if monomial[:-1] else factor
    return list(products.values())


def _extrapolated(
    form: Form, parts: Parts, reaches: list[Any], intervals: Any, closeness: list[Any]
) -> Parts:
    xp, lags, n = namespace(parts.slot), form.lags, len(parts.slot)
    is_whole, dtype = reaches[-1], parts.positions[0].dtype
    counts = [each[:n].astype(dtype) for each in reaches]
    first_interval, lag_time = 1.0, []
    if not form.is_regular:
        first_interval = intervals[:n]
        lag_time = list(map(operator.mul, counts, _running(intervals, lags, n, operator.add)))
    by_degree = {p: _extrapolation(form, p, intervals, len(is_whole)) for p in set(form.degrees)}
    by_order = [by_degree[degree] for degree in form.degrees]
    whole_weight = is_whole.astype(dtype) / (1 if form.is_regular else by_order[1].variance(1))
    weight = xp.where(is_whole[:n], whole_weight[:n], LAST_RESORT * first_interval)

    def shifted(order: int, shift: int = 0) -> Extrapolation:
        whole = by_order[order - 1]
        return whole if form.is_regular else jax.tree.map(lambda a: a[shift : shift + n], whole)

    def value(monomial: tuple[int, ...], *by_lag: Any) -> Any:
        limit = dot(shifted(len(monomial)).coefficients, by_lag)
        return xp.where(is_whole[:n], weight * limit, LAST_RESORT * by_lag[0])

    values = list(map(value, form.monomials, *(powers(form, each) for each in parts.increments)))
    alone, shared = [], []
    seen = [whole_weight[j : j + n] * close for j, close in enumerate(closeness, 1)]
    for order in range(1, form.order + 1) if lags > 1 else ():
        own = shifted(order)
        covariances = (own.covariance(shifted(order, j), j, order) for j in range(1, lags))
        shared.append(whole_weight[:n] * dot(covariances, seen))
        if not form.is_regular:
            alone.append(weight**2 * own.variance(order))
    return Parts(*parts[:3], weight, values, counts, lag_time, alone, shared)


def _extrapolation(form: Form, degree: int, intervals: Any, length: int) -> Extrapolation:
    if form.is_regular:
        return regular_extrapolation(form.lags, degree)
    return Extrapolation.over([intervals[k : k + length] for k in range(form.lags)], degree)


def _locate(axes: Sequence[Axis], coordinates: Sequence[Any]) -> tuple[Any, list[Any]]:
    indices, inside, positions = zip(*map(Axis.locate, axes, coordinates), strict=True)
    cell = indices[0]
    for axis, index in zip(axes[1:], indices[1:], strict=True):
        cell = cell * len(axis) + index
    is_inside = reduce(operator.and_, inside)
    return namespace(cell).where(is_inside, cell, n_slots(axes) - 2), list(positions)


def _running(array: Any, count: int, length: int, join: Any) -> list[Any]:
    """Each entry joined with the next 0, 1, ... `count - 1`."""
    return list(itertools.accumulate((array[k : k + length] for k in range(count)), join))


def _closeness(axes: Sequence[Axis], cell: Any, later_cell: Any, increment: Sequence[Any]) -> Any:
    """How much of a later sample the estimates see that see this one."""
    if axes[0].bandwidth is None:
        return cell == later_cell
    n_cells = math.prod(map(len, axes))
    in_same_window = cell // n_cells == later_cell // n_cells
    return math.prod(map(Axis.kernel_overlap, axes, increment), start=in_same_window)
