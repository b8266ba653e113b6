"""Tables of numbers as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def estimates(names: Any, columns: Mapping[str, Any], errors: Any) -> str:
    """A row for each name, in which every number has the precision that its error calls for."""
    texts = {title: list(map(resolved, column, errors)) for title, column in columns.items()}
    return table({"": names, **texts}, rows_at_each_end=12)


def table(
    columns: Mapping[str, Any], *, rows_at_each_end: int, digits: Mapping[str, int] | None = None
) -> str:
    """Right-aligned columns under their names. A long table shows only its first and last rows."""

    def cells(row: int) -> list[str]:
        return [
            _cell(np.asarray(column[row]), digits[name] if digits else 6)
            for name, column in columns.items()
        ]

    n_rows = len(next(iter(columns.values())))
    if n_rows > 2 * rows_at_each_end:
        head, tail = range(rows_at_each_end), range(-rows_at_each_end, 0)
        body = [*map(cells, head), ["..."] * len(columns), *map(cells, tail)]
    else:
        body = [cells(row) for row in range(n_rows)]
    lines = [list(columns), *body]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def resolved(value: float, error: float) -> str:
    """With as many digits as show the first three of its error."""
    is_known = 0 < error < np.inf and 0 < abs(value) < np.inf
    digits = np.floor(np.log10(abs(value))) - np.floor(np.log10(error)) + 3 if is_known else 6
    return f"{value:.{int(np.clip(digits, 3, 16))}g}"


def _cell(value: np.ndarray, digits: int) -> str:
    if value.dtype.kind == "U":
        return str(value)
    flat = value.ravel() if value.ndim else value
    formatter: Any = {"float_kind": lambda number: f"{number:.{digits}g}", "int_kind": str}
    return np.array2string(flat, 200, threshold=4, edgeitems=2, formatter=formatter)
