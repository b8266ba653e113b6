"""Results of the forward equation: densities, and the mass that survives."""

import dataclasses
from typing import Any

import numpy as np

from jaxsde.density.edges import cutting_sides, with_density_checked
from jaxsde.density.equation import Equation
from jaxsde.density.grid import Grid
from jaxsde.density.measures import Densities, Numbers
from jaxsde.density.resolution import Question, Resolver, Rows
from jaxsde.density.start import Start
from jaxsde.density.transfer import without_negatives
from jaxsde.markov.equilibrium import stationary_law
from jaxsde.numerics.arrays import namespace

_GLIMPSES = np.linspace(0.11, 0.89, 7)  # Shares of the span.


def stationary(resolve: Resolver, equation: Equation) -> Any:
    def answer(equation: Equation, _: Rows) -> Any:
        return stationary_law(equation.rates)[None] / equation.grid.cell_volume

    measure = Densities(1.0, equation.jumps.is_natural)
    densities = resolve(equation, Question("the stationary density", answer, measure, solves=True))
    density = without_negatives(densities[0], equation.grid, 1.0)
    return with_density_checked(density, equation, {equation.grid: density}, 1.0)


def evolve(resolve: Resolver, equation: Equation, start: Start, elapsed: Any) -> Any:
    run = _Run(equation, start, elapsed)
    measure = Densities(start.mass, equation.jumps.is_natural)
    rows = {"is_exempt": start.is_unspread(equation, elapsed), "elapsed": elapsed}
    densities = resolve(equation, Question("the density", run.densities, measure, **rows))
    mass = equation.grid.integrate(densities) if equation.grid.absorbs else start.mass
    return run.with_edges_checked(without_negatives(densities, equation.grid, mass), densities)


def survival(resolve: Resolver, equation: Equation, start: Start, elapsed: Any) -> Any:
    run = _Run(equation, start, elapsed)
    own = run.densities(equation, slice(None))

    def answer(each: Equation, rows: Rows) -> Any:
        densities = own if each is equation else run.densities(each, rows)
        return each.grid.integrate(densities) / start.mass

    shares = resolve(
        equation, Question("the survival", answer, Numbers(floor=0.1), elapsed=elapsed)
    )
    return run.with_edges_checked(namespace(shares).clip(shares, 0, 1), own)


@dataclasses.dataclass
class _Run:
    """A density may strike a side and be back by the next wanted time, so this looks in between."""

    equation: Equation
    start: Start
    elapsed: Any
    _glimpses: dict[Grid, Any] = dataclasses.field(default_factory=dict)

    def densities(self, each: Equation, rows: Rows) -> Any:
        spans, begun = self.elapsed[rows], self.start.on(each.domain)
        is_cheap = each.grid.size < self.equation.grid.size
        if not (is_cheap and len(spans) < len(_GLIMPSES) and cutting_sides(each.grid)):
            return each.forward(begun, spans)
        more = namespace(spans).concatenate([spans, spans.max() * _GLIMPSES])
        densities = each.forward(begun, more)
        self._glimpses[each.grid] = densities[len(spans) :]
        return densities[: len(spans)]

    def with_edges_checked(self, result: Any, densities: Any) -> Any:
        seen = {self.equation.grid: densities, **self._glimpses}
        return with_density_checked(result, self.equation, seen, self.start.mass)
