"""Eigenvalues and eigenfunctions, on cells fine enough for them."""

import numpy as np

from jaxsde.density.edges import cutting_sides, with_density_checked
from jaxsde.density.equation import Equation
from jaxsde.density.measures import Numbers
from jaxsde.density.resolution import Question, Resolver, Rows
from jaxsde.density.transfer import sampled
from jaxsde.markov.equilibrium import stationary_law
from jaxsde.markov.spectrum import slowest_modes, slowest_rates


def eigenvalues(resolve: Resolver, equation: Equation, count: int) -> tuple[np.ndarray, Equation]:
    """Also the equation that they come from."""
    found: dict[Equation, np.ndarray] = {}

    def answer(each: Equation, _: Rows) -> np.ndarray:
        if each not in found:
            found[each] = slowest_rates(each.rates, min(count, each.grid.size))
        # Only real parts are compared, since modes that share one come in any order.
        return np.resize(found[each].real, count)[None]

    (decays,) = resolve(
        equation, Question("the eigenvalues", answer, Numbers(each_alone=True), solves=True)
    )
    source = next(each for each in found if np.array_equal(found[each].real, decays))
    if cutting_sides(source.grid):
        rates = source.rates
        slowest = slowest_modes(rates, 1)[1][0].real if rates.loss.any() else stationary_law(rates)
        with_density_checked(None, source, {source.grid: slowest}, source.grid.integrate(slowest))
    return found[source], source


def eigenfunctions(resolve: Resolver, equation: Equation, count: int, backward: bool) -> np.ndarray:
    _, source = eigenvalues(resolve, equation, count)
    _, functions = slowest_modes(source.rates, count, backward=backward)
    return functions if source is equation else sampled(functions, source.grid, equation.grid)
