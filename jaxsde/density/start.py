"""Where a density starts: at a point, or as an array on the user's grid."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxsde.density.domain import Domain
from jaxsde.density.equation import Equation
from jaxsde.density.grid import Grid
from jaxsde.density.transfer import carried
from jaxsde.numerics.arguments import real_array
from jaxsde.numerics.host import checked, on_host
from jaxsde.numerics.interpolation import deposit

_ROUNDING = 1e-12
_FEW_JUMPS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Start:
    grid: Grid
    point: Any = None
    density: Any = None

    @classmethod
    def read(cls, start: Any, grid: Grid) -> Self:
        start = real_array("The start", start)
        if start.shape == grid.shape:
            return cls(grid, density=read_density(start, grid))
        if start.size == grid.ndim and start.ndim <= 1:
            state = start.reshape(-1 if grid.ndim > 1 else ())
            return cls(grid, point=grid.read_states("The start", state))
        state_shape = (grid.ndim,) * (grid.ndim > 1)
        raise ValueError(
            f"The start has shape {start.shape}. It must be a density of the grid's shape "
            f"{grid.shape}, or one state of shape {state_shape}."
        )

    @property
    def mass(self) -> Any:
        return 1.0 if self.density is None else self.grid.integrate(self.density)

    def on(self, domain: Domain) -> Any:
        """As a density on another grid, which may be finer, coarser, or cover only a part."""
        grid = domain.grid
        if self.density is None:
            masses = deposit(grid.shape, grid.places(self.point), grid.lattice.periodic)
            values = masses / grid.cell_volume * domain.holds(self.point)
        elif grid.ranges == self.grid.ranges:
            values = self.density
        elif grid.box == self.grid.box:
            values = on_host(lambda p: carried(p, self.grid, grid), grid.shape, self.density)
        else:
            values = self.grid.interpolate(self.density, grid.points)
        return values * domain.is_live

    def is_unspread(self, equation: Equation, elapsed: Any) -> Any:
        """Whether it is so early that a result is as rough as the given array, and no rougher."""
        if self.density is None or equation.field.uses_time:
            return elapsed == 0
        share = self.on(equation.domain) * equation.grid.cell_volume / self.mass
        # Walls block jumps, which is no drift.
        inner = (slice(1, -1),) * self.grid.ndim
        speed = (share * sum(map(abs, equation.rates.drifts)))[inner].sum()
        n_jumps = (share * equation.rates.departures).sum() * elapsed
        return (n_jumps <= _FEW_JUMPS * self.grid.ndim) & (speed * elapsed <= 0.5)


def read_density(density: Any, grid: Grid) -> Any:
    density = real_array("The density", density)
    if density.shape != grid.shape:
        raise ValueError(f"The density has shape {density.shape}, but the grid's is {grid.shape}.")

    def check(values: np.ndarray) -> None:
        least, most = values.min(), values.max()
        if not (np.isfinite(most) and least >= -_ROUNDING * most):
            cell = np.unravel_index(
                np.where(np.isfinite(values), values, -np.inf).argmin(), grid.shape
            )
            raise ValueError(
                f"A density must be finite and not negative, but it is {values[cell]:g} "
                f"at x = {grid.points[cell]}."
            )
        if most == 0:
            raise ValueError("The density is zero everywhere. Does it lie on the grid?")

    return checked(density, check, density)
