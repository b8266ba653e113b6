"""Results of the forward equation: densities, and the mass that survives."""

from typing import Any

import numpy as np

from jaxsde.density.edges import cutting_sides, with_density_checked
from jaxsde.density.equation import Equation
from jaxsde.density.measures import Densities, Numbers
from jaxsde.density.resolution import Resolver, Rows
from jaxsde.density.start import Start
from jaxsde.density.transfer import without_negatives
from jaxsde.markov.equilibrium import stationary_law
from jaxsde.numerics.arrays import namespace

_FEW_TIMES = 8
_GLIMPSES = np.array([0.11, 0.33, 0.62])  # Shares of the span at which the edges are checked too.


def stationary(resolve: Resolver, equation: Equation) -> Any:
    def answer(equation: Equation, _: Rows) -> Any:
        return stationary_law(equation.rates)[None] / equation.grid.cell_volume

    measure = Densities(1.0, equation.jumps.is_natural)
    densities = resolve("the stationary density", equation, answer, measure, solves=True)
    density = without_negatives(densities[0], equation.grid)
    return with_density_checked(density, equation, density, 1.0)


def evolve(
    resolve: Resolver, equation: Equation, start: Start, elapsed: Any, tolerance: float
) -> Any:
    xp, n_wanted = namespace(elapsed), len(elapsed)
    spans = _with_glimpses(equation, elapsed)

    def answer(equation: Equation, rows: Rows) -> Any:
        return equation.forward(start.on(equation.domain), spans[rows], tolerance)

    is_exempt = start.is_unspread(equation, spans) | (xp.arange(len(spans)) >= n_wanted)
    measure = Densities(start.mass, equation.jumps.is_natural)
    densities = resolve("the density", equation, answer, measure, is_exempt=is_exempt)
    wanted = without_negatives(densities[:n_wanted], equation.grid)
    return with_density_checked(wanted, equation, densities, start.mass)


def survival(
    resolve: Resolver, equation: Equation, start: Start, elapsed: Any, tolerance: float
) -> Any:
    def answer(each: Equation, rows: Rows) -> Any:
        spans = elapsed[rows]
        looked_at = _with_glimpses(each, spans) if each is equation else spans
        densities = each.forward(start.on(each.domain), looked_at, tolerance)
        shares = each.grid.integrate(densities)[: len(spans)] / start.mass
        if each is equation:
            return with_density_checked(shares, each, densities, start.mass)
        return shares

    shares = resolve("the survival curve", equation, answer, Numbers(floor=0.1))
    return namespace(shares).clip(shares, 0, 1)


def _with_glimpses(equation: Equation, elapsed: Any) -> Any:
    """A density may strike a side and be back before the next wanted time."""
    if len(elapsed) >= _FEW_TIMES or not cutting_sides(equation.grid):
        return elapsed
    return namespace(elapsed).concatenate([elapsed, elapsed.max() * _GLIMPSES])
