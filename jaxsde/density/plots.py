"""A density on its grid, with an ensemble's histogram on top."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsde.density.grid import Grid
from jaxsde.drawing import curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONTOURS = np.array([0.05, 0.2, 0.4, 0.6, 0.8])  # Shares of the peak.


def plot_density(grid: Grid, density: Any, ensemble: Any, ax: "Axes | None") -> "Axes":
    density = grid.read_values(density)
    if grid.ndim == 1:
        return _curves(grid, density, ensemble, ax)
    if density.ndim > grid.ndim:
        raise ValueError(f"One plot shows one density of shape {grid.shape}, not {density.shape}.")
    return _image(grid, grid.marginal(density, 0, 1), ensemble, ax)


def _curves(grid: Grid, densities: np.ndarray, ensemble: Any, ax: "Axes | None") -> "Axes":
    ax = curves.axes(ax, "x", "density")
    if hasattr(ensemble, "counts"):
        ensemble.plot(ax)
    elif ensemble is not None:
        (edges,), heights = _histogram(grid, ensemble, 1)
        curves.stairs(ax, edges, heights)
    lines = densities.reshape(-1, grid.size).T
    ax.plot(grid.axes[0], lines, color="black" if lines.shape[1] == 1 else None)
    return ax


def _image(grid: Grid, density: np.ndarray, ensemble: Any, ax: "Axes | None") -> "Axes":
    ax = curves.axes(ax, "x[0]", "x[1]")
    mesh = ax.pcolormesh(*grid.edges[:2], density.T, cmap="Blues", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="density")
    levels = _CONTOURS * density.max()
    ax.contour(*grid.axes[:2], density.T, levels, colors="black", linewidths=0.7)
    if ensemble is not None:
        edges, heights = _histogram(grid, ensemble, 2)
        centers = [(each[:-1] + each[1:]) / 2 for each in edges]
        ax.contour(*centers, heights.T, levels, colors="C1", linewidths=1, linestyles="dashed")
    return ax


def _histogram(grid: Grid, ensemble: Any, n_axes: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Relative to all paths, so that those outside the grid show as missing mass."""
    if hasattr(ensemble, "counts"):
        raise ValueError("A Histogram holds each component alone. Give the run, or its states.")
    states = grid.read_states("The ensemble", getattr(ensemble, "final", ensemble), within=False)
    states = states.reshape(-1, grid.ndim)[:, :n_axes]
    n_bins = int(np.clip(3 * len(states) ** (1 / (2 + n_axes)), 10, 100))
    box = grid.box[:n_axes]
    for axis, (low, high) in enumerate(box):
        if grid.lattice.periodic[axis]:
            states = np.where(
                np.arange(n_axes) == axis, (states - low) % (high - low) + low, states
            )
    counts, edges = np.histogramdd(states, n_bins, box)
    return list(edges), counts / len(states) / np.prod([each[1] - each[0] for each in edges])
