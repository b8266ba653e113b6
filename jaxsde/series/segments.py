"""One stretch of the user's data, as values and perhaps their times."""

import datetime
import sys
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsde.numerics.arrays import AnyArray, is_floating, is_traced

_FLOAT64_RESOLUTION = 2.0**-52


class Segment(NamedTuple):
    values: AnyArray  # (samples, *state)
    stamps: np.ndarray | None
    resolution: float


def read_segment(data: Any, t: Any, name: str) -> Segment:
    """`t` takes the place of a pandas index."""
    stamps = None if t is None else _stamps(t)
    # A user who holds a pandas object has imported pandas, so it need not be a dependency.
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series | pandas.DataFrame):
        if isinstance(data.index, pandas.MultiIndex) and t is None:
            raise ValueError(
                f"The index of {name} has several levels. Pass a list with one segment for each "
                "group, as in [part.droplevel(0) for _, part in data.groupby(level=0)]."
            )
        if t is None and not isinstance(data.index, pandas.RangeIndex):
            index = _stamps(data.index)
            stamps = index if index.dtype.kind in "fiumM" else None
        data = _pandas_values(data)
    values = jnp.asarray(data) if is_traced(data) else np.asanyarray(data)
    if values.dtype.kind not in "biu" and not is_floating(values):
        found = values.dtype if values.ndim else type(data).__name__
        raise ValueError(f"The values in {name} must be real numbers, not {found}.")
    if values.ndim not in (1, 2) or 0 in values.shape[1:]:
        raise ValueError(
            f"The shape of {name} must be (samples,) or (samples, components), not "
            f"{values.shape}. Pass several records as a list, or an ensemble as its run."
        )
    if stamps is not None and stamps.shape != values.shape[:1]:
        raise ValueError(
            f"There are {len(values)} samples in {name}, but t has shape {stamps.shape}."
        )
    resolution = resolution_of(values)
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    elif isinstance(values, np.matrix):
        values = np.asarray(values)
    return Segment(values, stamps, resolution)


def resolution_of(values: AnyArray) -> float:
    is_coarse = values.dtype.itemsize < 8 and is_floating(values)
    return float(jnp.finfo(values.dtype).eps) if is_coarse else _FLOAT64_RESOLUTION


def _pandas_values(data: Any) -> np.ndarray:
    dtypes = data.dtypes.items() if data.ndim == 2 else [(data.name, data.dtype)]
    for column, dtype in dtypes:
        if dtype.kind not in "biuf":
            raise ValueError(
                f"The column {column!r} holds {dtype}, not numbers. Leave it out, or if it holds "
                "the times, make it the index."
            )
    values = data.to_numpy()
    return data.to_numpy(np.float64, na_value=np.nan) if values.dtype == object else values


def _stamps(t: Any) -> np.ndarray:
    if is_traced(t):
        raise ValueError("t cannot be traced by jit, vmap or grad. Pass a NumPy array.")
    if hasattr(getattr(t, "dtype", None), "freq"):
        t = getattr(t, "dt", t).to_timestamp()
    if hasattr(getattr(t, "dtype", None), "tz"):
        t = getattr(t, "dt", t).tz_convert(None)
    stamps = np.asarray(t)
    if stamps.dtype == object and stamps.size and isinstance(stamps.flat[0], datetime.date):
        return stamps.astype("datetime64[us]")
    return stamps
