"""Chooses a grid: a box that holds the probability, in any units and at any offset."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxsde.density.domain import Domain
from jaxsde.density.edges import strip
from jaxsde.density.equation import Equation
from jaxsde.density.field import Field
from jaxsde.density.grid import MOST_AXES, Grid
from jaxsde.density.start import Start
from jaxsde.markov.elimination import Elimination
from jaxsde.model.sde import SDE
from jaxsde.numerics.arguments import positive_number, real_array
from jaxsde.numerics.arrays import is_traced

_PILOT_CELLS = {1: 1024, 2: 64, 3: 24}
_MOST_DRIVEN_PILOT_CELLS = 128
_CELLS = {1: 1000, 2: 128, 3: 48}
_MOST_CELLS = 50_000
_CELLS_PER_QUARTILE_RANGE = 50
_MOST_PILOTS = 60
_MOST_WELLS = 50
_TAIL, _MOST_IN_STRIP = 1e-8, 1e-6
_ADVICE = "Give a Grid, or the start and the last time as `x0` and `t_end`."


def field_and_grid(model: SDE, x0: Any, t_end: Any) -> tuple[Field, Grid]:
    """The box holds `x0` and the stationary law, or with `t_end`, the density until then."""
    if x0 is not None:
        x0 = real_array("x0", x0).reshape(-1)
    field, d = _field(model, x0)
    if is_traced((field, x0)):
        raise ValueError("Under jit, vmap or grad, fokker_planck needs a Grid.")
    if x0 is not None and not np.isfinite(x0).all():
        raise ValueError(f"x0 must be finite, not {x0}.")
    if t_end is None and field.uses_time:
        raise ValueError(f"The model depends on time, so no stationary law sets a box. {_ADVICE}")
    if t_end is not None and x0 is None:
        raise ValueError("With `t_end`, give the start `x0` too.")

    lines = [_Line(field, d, axis, x0) for axis in range(d)]
    limits = np.array([line.limits for line in lines])
    anchors = np.array([line.anchors(with_wells=t_end is None) for line in lines])
    kept = anchors if d == 1 else None if x0 is None else np.stack([x0, x0], axis=1)

    def density(equation: Equation) -> np.ndarray:
        if t_end is None:  # Unlike the stationary law, this keeps wells that the pilot cuts off.
            return Elimination(equation.rates).solve(np.full(equation.grid.shape, 1e-100))[None]
        times = positive_number("t_end", t_end) * np.linspace(0, 1, 9)[1:] ** 1.5
        return equation.forward(Start(equation.grid, x0).on(equation.domain), times)

    margin = np.maximum(np.ptp(anchors, axis=1) / 2, 1)[:, None] * [-1, 1]
    box, spread = _fitted_box(field, density, anchors + margin, limits, kept, t_end is None)
    cells = _CELLS[d]
    if d == 1:
        cells = int(
            np.clip(_CELLS_PER_QUARTILE_RANGE * np.ptp(box) / spread[0], cells, _MOST_CELLS)
        )
    sides = np.where(box == limits, "reflecting", None).tolist()  # type: ignore[call-overload]
    return field, Grid(*[(low, high, cells) for low, high in box], boundary=sides)


def _field(model: SDE, x0: Any) -> tuple[Field, int]:
    """A model does not state its dimension, so take the least in which it runs."""
    if x0 is not None:
        if not 1 <= len(x0) <= MOST_AXES:
            raise ValueError(f"x0 has {len(x0)} components, and a grid at most {MOST_AXES}.")
        return Field.of_model(model, len(x0)), len(x0)
    for d in range(1, MOST_AXES + 1):
        with contextlib.suppress(ValueError):
            return Field.of_model(model, d), d
    try:
        return Field.of_model(model, 1), 1
    except ValueError as error:
        raise ValueError(
            f"The model runs on no state of 1 to {MOST_AXES} components. {error}"
        ) from error


class _Line:
    """The model along one axis, through the start or a point near the origin."""

    def __init__(self, field: Field, d: int, axis: int, x0: Any) -> None:
        self._field, self._axis = field, axis
        self._start = None if x0 is None else x0[axis]
        self._through = np.full(d, 0.5) if x0 is None else x0
        self.limits = self._natural_limits()

    def anchors(self, with_wells: bool) -> np.ndarray:
        """The least and greatest among the start and the points that attract along this line."""
        found = [] if self._start is None else [self._start]
        if with_wells:
            reach = np.geomspace(1e-12, 1e12, 2000)
            x = np.concatenate([-reach[::-1], reach])
            x = x[(self.limits[0] < x) & (x < self.limits[1])]
            drift, _ = self._at(x)
            (wells,) = np.nonzero((drift[:-1] > 0) & (drift[1:] <= 0))
            if len(wells) > _MOST_WELLS:
                raise ValueError(f"The drift has wells without end, as if periodic. {_ADVICE}")
            found += [self._zero(x[i], x[i + 1]) for i in wells]
        found = found or [min(max(0, self.limits[0]), self.limits[1])]
        return np.array([min(found), max(found)])

    def _zero(self, low: float, high: float) -> float:
        for _ in range(4):
            x = np.linspace(low, high, 4000)
            i = np.argmin(self._at(x)[0] > 0)
            low, high = x[i - 1], x[i]
        return high

    def _natural_limits(self) -> list[float]:
        """Rates, prices and shares end at 0 or ±1, where the noise vanishes or the model fails."""
        limits = [-np.inf, np.inf]
        for wall in (0.0, 1.0, -1.0):
            drift, d2 = self._at(wall + np.array([0, -1e-9, 1e-9, -1e-3, 1e-3]))
            # Judged beside the wall, since `x / abs(x)` fails only on it and stops nothing.
            size = abs(drift) + d2
            is_singular = not (
                np.isfinite(size[1:]).all() and size[1:3].max() <= 1e3 * size[3:].max()
            )
            if not (is_singular or d2[0] < 1e-12 * d2[3:].max()):
                continue
            inward = np.sign(drift[0]) if np.isfinite(drift[0]) else 0
            side = inward if self._start in (None, wall) else np.sign(self._start - wall)
            side = side or (1 if wall <= 0 else -1)
            if side * inward >= 0 and limits[0] < wall < limits[1]:
                limits[int(side < 0)] = wall
        return limits

    def _at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.repeat(self._through[:, None], len(x), axis=1)
        points[self._axis] = x
        drift, d2 = self._field(points)
        return drift[self._axis], d2[(self._axis,) * (d2.ndim - 1)]


def _fitted_box(
    field: Field,
    density: Callable[[Equation], np.ndarray],
    box: np.ndarray,
    limits: np.ndarray,
    kept: np.ndarray | None,
    is_stationary: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Widen sides that hold mass and draw in the others. Also gives the interquartile ranges."""
    n = _PILOT_CELLS[len(box)]
    n = min(n, _MOST_DRIVEN_PILOT_CELLS) if field.uses_time else n
    for _ in range(_MOST_PILOTS):
        box = np.clip(box, limits[:, :1], limits[:, 1:])
        grid = Grid(*[(low, high, n) for low, high in box])
        densities = np.maximum(density(Equation(field, Domain(grid), tolerance=1e-4)), 0)
        densities /= densities.max(axis=tuple(range(1, densities.ndim)), keepdims=True)
        fitted, spread = np.empty_like(box), np.empty(len(box))
        is_cut = np.zeros(box.shape, bool)
        for axis, edges in enumerate(grid.edges):
            masses = grid.marginal(densities, axis)
            masses = (masses / masses.sum(axis=1, keepdims=True)).mean(axis=0)
            low, first, third, high = np.searchsorted(
                masses.cumsum(), [_TAIL, 0.25, 0.75, 1 - _TAIL]
            )
            fitted[axis], spread[axis] = edges[[low, high + 1]], edges[third + 1] - edges[first]
            is_cut[axis] = [masses @ strip(n, side) > _MOST_IN_STRIP for side in (0, 1)]
        is_cut &= box != limits
        width = np.ptp(fitted, axis=1, keepdims=True) * [-1, 1]
        if kept is not None:
            fitted = np.sort(np.concatenate([fitted, kept + 0.3 * width * is_stationary], axis=1))
            fitted = fitted[:, [0, -1]]
        fitted = np.clip(fitted + 0.05 * width, limits[:, :1], limits[:, 1:])
        if not is_cut.any() and (np.ptp(fitted, axis=1) > 0.8 * np.ptp(box, axis=1)).all():
            return fitted, spread
        widened = box + is_cut * np.ptp(box, axis=1, keepdims=True) * [-1, 1]
        box = np.where(is_cut.any(axis=1, keepdims=True), widened, fitted)
    raise ValueError(
        "No box was found for the density. The model may have no stationary law, or too little "
        f"noise for a coarse search. {_ADVICE}"
    )
