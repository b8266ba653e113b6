"""Pictures of an estimate."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsde.drawing import curves
from jaxsde.model.sde import SDE
from jaxsde.moments.binned import Binned
from jaxsde.moments.layout import Layout

_Z = 1.96
_MOST_IN_LEGEND = 10
_LEAST_DRAWN = 5  # The band of a bin with fewer samples would hide all the rest.


def coefficients(windows: Sequence[Binned], ax: Any, model: SDE | None, label: str | None) -> Any:
    layout = windows[0].layout
    axes, grid = curves.panels(ax, layout.form.components, 2)
    for i, pair in enumerate(grid):
        for number, binned in enumerate(windows):
            x, bands = _along(binned, i)
            t = 0.0 if binned.t is None else float(binned.t)
            for panel, name, band in zip(pair, ("drift", "noise"), bands, strict=True):
                text = label or (name if binned.t is None else f"t = {t:.4g}")
                curves.band(panel, x[:, i], *band, label=text, marker=".")
            if model is not None:
                for panel, truth in zip(pair, _evaluated(model, x, t, i, layout), strict=True):
                    panel.plot(x[:, i], truth, "k--", lw=1, label=None if number else "model")
        index = _index(layout, i)
        _label(pair, f"x{index}", f"drift{index}", f"noise{index}")
        if 1 < len(pair[0].get_legend_handles_labels()[1]) <= _MOST_IN_LEGEND:
            pair[0].legend()
    return axes


def lags(binned: Binned, ax: Any, most: int) -> Any:
    layout = binned.layout
    axes, grid = curves.panels(ax, layout.form.components, 2)
    tau, rates, limits = binned.tau, binned.rates, binned.coefficients
    for i, square in enumerate(layout.form.squares):
        index = _index(layout, i)
        counts = np.asarray(binned.count)
        line = _fullest_line(counts, i)
        filled = np.flatnonzero(counts[line] >= counts[line].max() / 20)
        chosen = np.unique(filled[np.linspace(0, len(filled) - 1, most).round().astype(int)])
        for panel, column in zip(grid[i], (i, square), strict=True):
            for number, j in enumerate(chosen):
                color, label = f"C{number}", f"x{index} = {binned.x[line][j, i]:.3g}"
                panel.plot(tau, rates[line][j, :, column], ".-", color=color, label=label)
                error = _Z * binned.stderr[line][j, column]
                panel.errorbar(0, limits[line][j, column], error, fmt="o", color=color)
        _label(grid[i], "τ", f"M₁{index} / τ", f"M₂{index} / 2τ")
        grid[i][1].legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return axes


def _along(binned: Binned, component: int) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The positions on one line of bins, and the low, middle and high of drift and of noise."""
    line = _fullest_line(np.asarray(binned.count), component)
    arrays = binned.x, binned.coefficients, binned.stderr, binned.size
    x, value, error, size = (np.asarray(each)[line] for each in arrays)
    is_drawn = size >= min(_LEAST_DRAWN, np.nanmax(size, initial=0))
    band = np.where(is_drawn, value + np.multiply.outer([-_Z, 0, _Z], np.nan_to_num(error)), np.nan)
    d2 = band[..., binned.layout.form.squares[component]]
    return np.where(is_drawn, x, np.nan), (band[..., component], np.sqrt(np.maximum(2 * d2, 0)))


def _index(layout: Layout, component: int) -> str:
    return f"[{component}]" if layout.state_shape else ""


def _fullest_line(counts: np.ndarray, axis: int) -> tuple[Any, ...]:
    totals = counts.sum(axis=axis, keepdims=True)
    place = np.unravel_index(totals.argmax(), totals.shape)
    return tuple(slice(None) if i == axis else each for i, each in enumerate(place))


def _evaluated(
    model: SDE, x: np.ndarray, t: float, component: int, layout: Layout
) -> tuple[np.ndarray, np.ndarray]:
    """One component's drift, and its noise from all Brownian motions together."""
    with jax.enable_x64(True):
        f, g = map(
            np.asarray,
            jax.vmap(lambda x: model.coefficients(x, t))(x.reshape(-1, *layout.state_shape)),
        )
    g = np.linalg.norm(g, axis=-1) if g.ndim == 3 else np.abs(g if g.ndim == 2 else g[:, None])
    return f.reshape(x.shape)[:, component], np.broadcast_to(g, x.shape)[:, component]


def _label(pair: Sequence[Any], x: str, left: str, right: str) -> None:
    names = [f"{left}, {right}"] * 2 if pair[0] is pair[1] else [left, right]
    for panel, name in zip(pair, names, strict=True):
        curves.axes(panel, x, name)
