"""The table and the plot of `jaxsde bench`."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from jaxsde.drawing.curves import axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = "precision", "dimension", "paths", "path-steps/s", "a run", "compiling", "peak memory"


def heading(report: dict[str, Any], steps: int) -> str:
    versions = ", ".join(f"{name} {each}" for name, each in report["versions"].items())
    return f"{report['hardware']}\n{versions}\n{steps:,} steps\n\n{_aligned(_TITLES)}"


def line(row: dict[str, Any]) -> str:
    case = _aligned([row["precision"], f"{row['dimension']:,}", f"{row['paths']:,}"])
    if "error" in row:
        return f"{case}  failed: {row['error']}"
    figures = [
        f"{row['path_steps_per_second']:.2e}",
        f"{row['seconds'] * 1e3:,.1f} ms",
        f"{row['compile_seconds']:.1f} s",
        f"{row['peak_bytes'] / 1e6:,.1f} MB",
    ]
    return f"{case} {_aligned(figures)}"


def figure(report: dict[str, Any]) -> "Figure":
    from matplotlib.figure import Figure

    drawn = Figure((7.5, 4.5), layout="constrained")
    ax = axes(drawn.subplots(), "paths", "path-steps a second")
    rows = [row for row in report["results"] if "error" not in row]
    dimensions = sorted({row["dimension"] for row in rows})
    for (dimension, precision), series in groupby(rows, itemgetter("dimension", "precision")):
        points = map(itemgetter("paths", "path_steps_per_second"), series)
        style = f"C{dimensions.index(dimension) % 10}{'o-' if precision == 'float32' else 's--'}"
        ax.loglog(*zip(*points, strict=True), style, label=f"d = {dimension}, {precision}")
    ax.set_title(f"{report['hardware']}, jax {report['versions']['jax']}")
    ax.grid(alpha=0.3)
    drawn.legend(loc="outside right center", frameon=False)
    return drawn


def _aligned(cells: Iterable[str]) -> str:
    return " ".join(cell.rjust(12) for cell in cells)
