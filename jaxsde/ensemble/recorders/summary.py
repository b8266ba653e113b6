"""How recorded statistics print."""

from typing import Any

import numpy as np

from jaxsde.ensemble.clock import Times
from jaxsde.numerics.arrays import is_traced

_ROWS_AT_EACH_END = 4


def summary(title: str, times: Times, **columns: Any) -> str:
    """A table of the first and last recorded times."""
    if times.every is None:
        columns = {name: column[None] for name, column in columns.items()}
    if is_traced(columns) or any(len(column) != len(times) for column in columns.values()):
        return f"{title} at {len(times):,} times, from a transformed call"
    columns = {"t": np.atleast_1d(times.t), **columns}

    def cells(row: int) -> list[str]:
        return [_cell(np.asarray(column[row])) for column in columns.values()]

    if len(times) > 2 * _ROWS_AT_EACH_END:
        head, tail = range(_ROWS_AT_EACH_END), range(-_ROWS_AT_EACH_END, 0)
        body = [*map(cells, head), ["..."] * len(columns), *map(cells, tail)]
    else:
        body = [cells(row) for row in range(len(times))]
    table = [list(columns), *body]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join([title, *("  ".join(map(str.rjust, row, widths)) for row in table)])


def _cell(value: np.ndarray) -> str:
    flat = value.ravel() if value.ndim else value
    return np.array2string(flat, 200, threshold=4, edgeitems=2, formatter={"all": "{:.6g}".format})
