"""What each sample adds to the sums of its bin."""

from typing import Any, NamedTuple

import numpy as np

from jaxsde.moments.extrapolation import regular_extrapolation
from jaxsde.moments.layout import Form
from jaxsde.moments.parts import LAST_RESORT, Parts, powers
from jaxsde.numerics.arrays import namespace


class Terms(NamedTuple):
    """Lists of columns, for a sample of weight w whose estimate of a coefficient is y.

    Once summed they are arrays, with the columns last. A list is left empty where it follows
    from the others.
    """

    weight: Any  # w
    position: Any  # w x, for each component
    position_products: Any  # w x x, for each pair of components
    value: Any  # w y, for each monomial
    square: Any  # (w y)²
    weight_squared: Any = ()  # w²
    weighted_value: Any = ()  # w² y
    time: Any = ()  # w t
    alone: Any = ()  # The variance of w y for Brownian motion, at each order.
    shared: Any = ()  # Likewise its covariance with later samples that the same bin sees.
    lag_count: Any = ()  # For each lag.
    lag_time: Any = ()
    lag_power: Any = ()  # For each lag, each monomial of the increment.


def sample_terms(form: Form, parts: Parts) -> Terms:
    lag_power = [power for each in parts.increments for power in powers(form, each)]
    is_direct = parts.weight is None
    weight = namespace(parts.slot).ones_like(lag_power[0]) if is_direct else parts.weight
    values = lag_power if is_direct else parts.values
    weighted = parts.positions if is_direct else [weight * each for each in parts.positions]
    state = slice(form.has_windows, None)
    pairs = form.monomials[form.components : form.n_diffusive]
    terms = Terms(
        weight=[weight],
        position=weighted[state],
        position_products=[weighted[state][i] * parts.positions[state][j] for i, j in pairs],
        value=values,
        square=[value * value for value in values],
        time=weighted[: form.has_windows],
    )
    if is_direct:
        return terms
    terms = terms._replace(shared=parts.shared, lag_count=parts.lag_count, lag_power=lag_power)
    if form.is_regular:
        return terms._replace(weight=())
    return terms._replace(
        weight_squared=[weight * weight],
        weighted_value=[weight * value for value in values],
        alone=parts.alone,
        lag_time=parts.lag_time,
    )


def completed(form: Form, sums: Terms) -> Terms:
    """Fill in the sums that regular sampling leaves out."""
    if not form.is_regular:
        return sums
    if form.lags == 1:
        return sums._replace(
            weight_squared=sums.weight,
            weighted_value=sums.value,
            lag_count=sums.weight,
            lag_time=sums.weight,
            lag_power=sums.value,
        )
    whole = sums.lag_count[..., -1:]
    others = sums.lag_count[..., :1] - whole
    weight_squared = whole + LAST_RESORT**2 * others
    degrees = enumerate(form.degrees, 1)
    variances = [regular_extrapolation(form.lags, each).variance(order) for order, each in degrees]
    return sums._replace(
        weight=whole + LAST_RESORT * others,
        weight_squared=weight_squared,
        weighted_value=sums.value * namespace(whole).where(whole > 0, 1, LAST_RESORT),
        alone=weight_squared * np.array(variances),
        lag_time=sums.lag_count * np.arange(1.0, form.lags + 1),
    )
