"""A model and its data, read and checked: what `fit` and `log_likelihood` both start from."""

from typing import Any

import jax
import numpy as np

from jaxsde.fitting.increments import Increments
from jaxsde.fitting.record import Record
from jaxsde.model.per_path import per_path_arrays
from jaxsde.model.sde import SDE
from jaxsde.series.checks import coarse_values, constant_series, is_coarse
from jaxsde.series.read import read_series
from jaxsde.series.sampling import TimeReader
from jaxsde.series.series import Series

MOST_COMPONENTS = 64


def read_problem(model: Any, data: Any, dt: Any, t: Any, times: TimeReader) -> Series:
    if not isinstance(model, SDE):
        raise ValueError(
            f"The model comes first, and must be an SDE(drift, noise, params), not {type(model)}."
        )
    if per_path_arrays(model):
        raise ValueError(
            "A likelihood takes one value for each parameter, so PerPath has no place."
        )
    series = read_series(data, dt, t, times)
    if series.components > MOST_COMPONENTS:
        raise ValueError(
            f"The samples have {series.components:,} components, and the limit is "
            f"{MOST_COMPONENTS}. Time runs along the first axis; pass paths as a list or a run."
        )
    if series.longest < 2:
        raise ValueError("Too few samples: an increment takes two.")
    return series


def state_of(series: Series, dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(series.state_shape, dtype)


def all_increments(model: SDE, series: Series) -> Increments:
    """Differences of concrete data are taken in float64, whatever the caller's precision."""
    piece = series.traced() if series.is_traced else series.piece(0, len(series), timed=True)
    increments = Increments.along(piece, series.sampling, timed=model.uses_time)
    if series.is_traced:
        return increments
    require_increments(int(np.count_nonzero(increments.is_valid)))
    return increments.valid()


def require_increments(count: int) -> None:
    if not count:
        raise ValueError("Too few samples: no two neighbors are both free of gaps.")


def check_record(record: Record, n_parameters: int) -> None:
    series = record.series
    require_increments(record.count)
    if record.count * series.components < n_parameters:
        raise ValueError(
            f"Too few samples: {record.count} increments for {n_parameters} parameters."
        )
    x, dx, *_ = record.small_sample.read().valid()
    if is_coarse(abs(x).mean(axis=1), (dx**2).mean(axis=1), series.resolution).any():
        raise coarse_values()
    moves = dx.any(axis=1)
    for start in record.piece_starts:
        if moves.all():
            return
        moves |= record.piece(start).valid().dx.any(axis=1)
    if not moves.all():
        raise constant_series(int(moves.argmin()), series.state_shape)
