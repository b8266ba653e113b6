"""What each sample adds to the sums of its bin. The code serves NumPy and JAX alike."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax

from jaxsde.moments.axis import Axis
from jaxsde.moments.extrapolation import Extrapolation, dot, regular_extrapolation
from jaxsde.moments.layout import Form
from jaxsde.numerics.arrays import namespace

# The weight of a sample that has a gap among its lags, and so offers only the direct estimate.
# It counts in a bin that holds nothing else, and is lost in rounding in any other.
_LAST_RESORT = 2.0**-40


class Samples(NamedTuple):
    """Arrays along the samples. The last `form.halo` are only looked ahead to."""

    x: Any  # (components, samples), with NaN for gaps.
    intervals: Any = None  # To the next sample, if sampling is irregular.
    t: Any = None  # If there are windows.
    is_halo: Any = None  # Marks further samples that are only looked ahead to.


class Terms(NamedTuple):
    """Lists of columns, for a sample of weight w whose estimate of a coefficient is y.

    Once summed they are arrays, with the columns last. A list is left empty where it would only
    repeat another.
    """

    weight: Any  # w
    position: Any  # w x, for each component
    position_squared: Any  # w x²
    value: Any  # w y, for each monomial
    square: Any  # (w y)²
    weight_squared: Any = ()  # w²
    weighted_value: Any = ()  # w² y
    time: Any = ()  # w t
    alone: Any = ()  # The variance of w y for Brownian motion, at the orders 1 and 2.
    shared: Any = ()  # Likewise its covariance with later samples that the same bin sees.
    lag_count: Any = ()  # For each lag.
    lag_time: Any = ()
    lag_power: Any = ()  # For each lag, each monomial of the increment.


def n_slots(axes: Sequence[Axis]) -> int:
    """The bins, then one slot for samples outside them, and one for those that do not count."""
    return math.prod(map(len, axes)) + 2


def sample_terms(
    form: Form, axes: Sequence[Axis], samples: Samples, is_counted: Any
) -> tuple[Any, Terms]:
    """Each sample's slot and terms. `axes` starts with the windows, if there are any."""
    xp, lags = namespace(samples.x), form.lags
    n = samples.x.shape[1] - form.halo
    span = n + lags - 1  # With the later samples whose lags overlap those of the first n.
    state_axes = axes[form.has_windows :]
    is_known = reduce(operator.and_, (~xp.isnan(row) for row in samples.x))
    x = [
        xp.where(is_known, row, axis.origin)
        for row, axis in zip(samples.x, state_axes, strict=True)
    ]
    coordinates = [samples.t, *x] if form.has_windows else x
    cell, positions = _locate(axes, [each[:span] for each in coordinates])

    def running(array: Any, length: int, join: Any) -> list[Any]:
        return list(itertools.accumulate((array[k : k + length] for k in range(lags)), join))

    is_step = is_known[:-1] & is_known[1:]
    reaches = running(is_step, span, operator.and_)
    slot = xp.where(reaches[0][:n] & is_counted, cell[:n], n_slots(axes) - 1)
    steps = [axis.steps(row) for row, axis in zip(x, state_axes, strict=True)]
    increments = list(zip(*(running(each, n, operator.add) for each in steps), strict=True))
    powers = [_powers(form, increments[0])] + [
        _powers(form, [xp.where(reaches[k][:n], each, 0) for each in increments[k]])
        for k in range(1, lags)
    ]
    positions = [each[:n] for each in positions]
    ones = xp.ones(n, samples.x.dtype)
    if lags == 1 and form.is_regular:
        return slot, _weighted(form, ones, positions, powers[0])

    is_whole = reaches[-1]
    intervals = None if form.is_regular else xp.where(is_step, samples.intervals[:-1], 1)
    extrapolation = _extrapolation(form, intervals, span)
    whole_weight = is_whole.astype(ones.dtype) / (
        1 if form.is_regular else extrapolation.variance(1)
    )

    def shifted(shift: int) -> Extrapolation:
        if form.is_regular:
            return extrapolation
        return jax.tree.map(lambda each: each[shift : shift + n], extrapolation)

    own, first_interval = shifted(0), 1 if intervals is None else intervals[:n]
    weight = xp.where(is_whole[:n], whole_weight[:n], _LAST_RESORT * first_interval)
    values = [
        xp.where(is_whole[:n], weight * dot(own.coefficients, by_lag), _LAST_RESORT * by_lag[0])
        for by_lag in zip(*powers, strict=True)
    ]
    terms = _weighted(form, weight, positions, values)._replace(
        weight_squared=[weight**2],
        weighted_value=[weight * value for value in values],
        lag_count=[each[:n].astype(ones.dtype) for each in reaches],
        lag_power=[power for by_monomial in powers for power in by_monomial],
    )
    if intervals is not None:
        taus = running(intervals, n, operator.add)
        terms = terms._replace(lag_time=list(map(operator.mul, terms.lag_count, taus)))
    if lags == 1:
        return slot, terms

    shifts = range(1, lags)
    later = [shifted(j) for j in shifts]
    seen = [
        whole_weight[j : j + n] * _closeness(form, axes, cell[:n], cell[j:][:n], increments[j - 1])
        for j in shifts
    ]
    shared = [
        whole_weight[:n] * dot(map(own.covariance, later, shifts, [order] * lags), seen)
        for order in (1, 2)
    ]
    alone = [] if form.is_regular else [weight**2 * own.variance(i) for i in (1, 2)]
    return slot, terms._replace(alone=alone, shared=shared)


def _extrapolation(form: Form, intervals: Any, length: int) -> Extrapolation:
    if form.is_regular:
        return regular_extrapolation(form.lags, form.degree)
    return Extrapolation.over([intervals[k : k + length] for k in range(form.lags)], form.degree)


def _locate(axes: Sequence[Axis], coordinates: Sequence[Any]) -> tuple[Any, list[Any]]:
    cell: Any = 0
    all_inside: Any = True
    positions = []
    for axis, values in zip(axes, coordinates, strict=True):
        index, is_inside, position = axis.locate(values)
        cell, all_inside = cell * len(axis) + index, all_inside & is_inside
        positions.append(position)
    return namespace(cell).where(all_inside, cell, n_slots(axes) - 2), positions


def _powers(form: Form, increment: Sequence[Any]) -> list[Any]:
    products: dict[tuple[int, ...], Any] = {}
    for monomial in form.monomials:
        factor = increment[monomial[-1]]
        products[monomial] = products[monomial[:-1]] * factor if monomial[:-1] else factor
    return list(products.values())


def _weighted(form: Form, weight: Any, positions: list[Any], values: list[Any]) -> Terms:
    time, state = positions[: form.has_windows], positions[form.has_windows :]
    return Terms(
        weight=[weight],
        position=[weight * each for each in state],
        position_squared=[weight * each * each for each in state],
        value=values,
        square=[value * value for value in values],
        time=[weight * each for each in time],
    )


def _closeness(
    form: Form, axes: Sequence[Axis], cell: Any, later_cell: Any, increment: Sequence[Any]
) -> Any:
    """How much of a later sample the estimates see that see this one."""
    state_axes = axes[form.has_windows :]
    if state_axes[0].bandwidth is None:
        return cell == later_cell
    n_cells = math.prod(map(len, state_axes))
    overlaps = map(Axis.kernel_overlap, state_axes, increment)
    return math.prod(overlaps, start=cell // n_cells == later_cell // n_cells)
