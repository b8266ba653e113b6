"""How recorded statistics print."""

from typing import Any

import numpy as np

from jaxsde.drawing.table import table
from jaxsde.ensemble.recorders.protocol import TimedResult
from jaxsde.numerics.arrays import is_traced


def summary(title: str, result: TimedResult, **columns: Any) -> str:
    """A table of the first and last recorded times."""
    times = result.times
    if result.is_stacked:
        return f"{title} at {len(times):,} times, for several runs"
    if times.every is None:
        columns = {name: column[None] for name, column in columns.items()}
    if is_traced(columns):
        return f"{title} at {len(times):,} times, from a transformed call"
    columns = {"t": np.atleast_1d(times.t), **columns}
    return f"{title}\n{table(columns, rows_at_each_end=4)}"
