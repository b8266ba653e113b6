"""What the sums show to be wrong with the data, once all have been seen."""

import warnings
from typing import Any

import numpy as np

from jaxsde.moments.binned import split_columns
from jaxsde.moments.extrapolation import (
    decay_from,
    is_measurement_noise,
    relative_bias,
    relative_spread,
)
from jaxsde.moments.layout import Layout
from jaxsde.moments.options import lag_beyond_record
from jaxsde.moments.terms import Terms
from jaxsde.numerics.arrays import namespace
from jaxsde.numerics.callers import level_of_caller
from jaxsde.series.checks import coarse_values, constant_series, is_coarse

_MOST_BIAS = 0.1  # As `relative_bias` gives it, which errs on the high side.
_SIGNIFICANT = 4.0  # Standard errors.


class ExtrapolationWarning(UserWarning):
    """The samples are too far apart, or too noisy, for a limit at τ = 0 to be read off them."""


def check_sums(layout: Layout, table: np.ndarray, resolution: float) -> None:
    form = layout.form
    inside = split_columns(form, table[:-2].sum(axis=0))
    everywhere = split_columns(form, table[:-1].sum(axis=0))
    if (count := everywhere.lag_count[0]) < 2:
        raise ValueError(
            f"Too few samples: the data hold {count:.0f} increments, and 2 are needed."
        )
    if not everywhere.lag_count[-1]:
        raise lag_beyond_record(form.lags)
    for i, square in enumerate(form.squares):
        if everywhere.lag_power[square] == 0:
            raise constant_series(i, layout.state_shape)
    if not inside.lag_count[0]:
        spans = (f"{axis.edges[0]:g} to {axis.edges[-1]:g}" for axis in layout.axes)
        when = "" if layout.window is None else " and the windows"
        raise ValueError(f"No sample lies within the bins{when}, which span {', '.join(spans)}.")
    if _is_coarse(layout, inside, resolution).any():
        raise coarse_values()
    if form.lags > 1 and inside.lag_count[1]:
        _check_sampling(layout, inside)


def spoiled_if_coarse(layout: Layout, table: Any, resolution: float) -> Any:
    """A traced table cannot raise an error, so it becomes NaN."""
    coarse = _is_coarse(layout, split_columns(layout.form, table[:-2].sum(axis=0)), resolution)
    return namespace(table).where(coarse.any(), np.nan, table)


def _is_coarse(layout: Layout, terms: Terms, resolution: float) -> Any:
    """For each component, whether rounding is a notable part of its increments."""
    origins = np.array([axis.origin / axis.unit for axis in layout.axes])
    power = terms.lag_power[np.array(layout.form.squares)] / terms.lag_count[0]
    return is_coarse(origins + terms.position / terms.weight, power, resolution)


def _check_sampling(layout: Layout, terms: Terms) -> None:
    form, squares = layout.form, layout.form.squares
    rates = terms.lag_power.reshape(form.lags, -1) / terms.lag_time[:, None]
    for rate, square in zip(rates.T[squares], terms.square[squares], strict=True):
        if not (rate[0] > 0 and 0 < square < np.inf):
            continue
        # One glitch can outweigh all other increments, and then the error is that of one sample.
        spread = square**0.5 / (rate[0] * terms.weight[0])
        margin = _SIGNIFICANT * spread / relative_spread(form.lags, form.degrees[1])
        correlations = np.diff(np.arange(1, form.lags + 1) * rate / (2 * rate[0]), 2, prepend=0)
        decay = decay_from(correlations[0] + margin)
        if form.lags > 2 and is_measurement_noise(correlations[0], correlations[1], margin):
            cause = "has measurement noise or is coarsely rounded"
        elif decay > 0 and relative_bias(form.lags, form.degrees[1], decay) > _MOST_BIAS:
            cause = f"is sampled too slowly for {form.lags} lags, or has measurement noise"
        else:
            continue
        warnings.warn(
            f"Successive increments have a correlation of {correlations[0]:.2f}: the record "
            f"{cause}. The limit at τ = 0 is then off beyond its error bars. See plot_lags().",
            ExtrapolationWarning,
            stacklevel=level_of_caller(),
        )
        return
