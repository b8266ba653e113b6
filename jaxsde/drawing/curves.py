"""Curves, bands and histograms on matplotlib axes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes(ax: "Axes | None", xlabel: str, ylabel: str) -> "Axes":
    """Label the given axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def panels(ax: Any, rows: int, columns: int) -> tuple[Any, np.ndarray]:
    """The given or new axes, and the same as a grid. A single one serves all its places."""
    if ax is None:
        from matplotlib import pyplot

        size = 4.5 * columns, 3.4 * rows
        _, ax = pyplot.subplots(rows, columns, figsize=size, layout="constrained")
    if np.size(ax) not in (1, rows * columns):
        raise ValueError(f"This plot takes 1 or {rows * columns} axes, not {np.size(ax)}.")
    return ax, np.resize(np.array(ax, object), (rows, columns))


def bundles(ax: "Axes", x: ArrayLike, curves: ArrayLike) -> None:
    """Draw curves of shape (points, bundle size, ...), in one color for each bundle."""
    curves = np.asarray(curves)
    curves = curves.reshape(*curves.shape[:2], -1)
    alpha = max(0.25, curves.shape[1] ** -0.5)
    for i in range(curves.shape[2]):
        ax.plot(x, curves[..., i], color=f"C{i}", linewidth=0.7, alpha=alpha)


def bands(ax: "Axes", x: ArrayLike, center: ArrayLike, half_width: ArrayLike) -> None:
    """Draw each column of `center`, shaded to `half_width` on either side."""
    x = np.asarray(x)
    columns = [np.asarray(values).reshape(len(x), -1).T for values in (center, half_width)]
    for middle, half in zip(*columns, strict=True):
        band(ax, x, middle - half, middle, middle + half)


def band(ax: "Axes", x: Any, low: Any, middle: Any, high: Any, **style: Any) -> None:
    (line,) = ax.plot(x, middle, **style)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.25, lw=0)


def stairs(ax: "Axes", edges: ArrayLike, heights: ArrayLike) -> None:
    """Draw a histogram for each row of `heights`."""
    for row in np.atleast_2d(heights):
        ax.stairs(row, edges, fill=True, alpha=0.5)
