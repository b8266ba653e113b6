"""Results of the backward equation, which gives them for all starts at once."""

from typing import Any

import numpy as np

from jaxsde.density.edges import cutting_sides, strips, with_paths_checked
from jaxsde.density.equation import Equation
from jaxsde.density.field import Field
from jaxsde.density.measures import Numbers
from jaxsde.density.resolution import Question, Resolver, Rows
from jaxsde.density.targets import Targets
from jaxsde.markov.passage import gathered
from jaxsde.numerics.arrays import namespace
from jaxsde.numerics.host import checked
from jaxsde.numerics.interpolation import interpolate


def mean_first_passage(resolve: Resolver, equation: Equation, starts: Any) -> Any:
    def answer(each: Equation, _: Rows) -> Any:
        times = _gathered_from(each, each.domain.is_live * 1.0, starts, each is equation)
        return namespace(times).where(each.domain.holds(starts), times, 0)[None]

    (times,) = resolve(equation, Question("the passage time", answer, Numbers(), solves=True))
    return namespace(times).maximum(times, 0)


def committor(resolve: Resolver, equation: Equation, targets: Targets, starts: Any) -> Any:
    def answer(each: Equation, _: Rows) -> Any:
        chance = _gathered_from(each, targets.rate_of_reaching(each), starts, each is equation)
        xp = namespace(chance)
        is_reached = targets.is_reached(namespace(starts).moveaxis(starts, -1, 0))
        return xp.where(each.domain.holds(starts), chance, is_reached)[None]

    (chances,) = resolve(equation, Question("the committor", answer, Numbers(), solves=True))
    return namespace(chances).clip(chances, 0, 1)


def expectation(
    resolve: Resolver,
    equation: Equation,
    function: Field,
    starts: Any,
    elapsed: Any,
) -> Any:
    def values_on(each: Equation) -> Any:
        values = function(each.domain.centers)
        return checked(values, _require_finite, values)

    def answer(each: Equation, rows: Rows) -> Any:
        return _at(each, each.backward(values_on(each), elapsed[rows]), starts)

    # A mean near zero is a difference of large parts, and no more accurate than those are.
    floor = 1e-3 * abs(values_on(equation)).mean()
    means = resolve(equation, Question("the expectation", answer, Numbers(floor), elapsed=elapsed))
    if not cutting_sides(equation.grid):
        return means
    coarse, last = equation.companion, elapsed.max()[None]
    chances = [coarse.backward(each, last)[0] for each in strips(coarse.grid)]
    at_edges = _at(coarse, namespace(*chances).stack(chances), starts)
    return with_paths_checked(means, equation, at_edges, np.ones(starts.shape[:-1]))


def _gathered_from(equation: Equation, reward: Any, starts: Any, checks_edges: bool) -> Any:
    rewards = [reward]
    if checks_edges and cutting_sides(equation.grid):
        is_live = equation.domain.is_live
        rewards += [is_live * 1.0, *(strips(equation.grid) * is_live)]
    totals = _at(equation, gathered(equation.rates, namespace(reward).stack(rewards)), starts)
    if len(rewards) == 1:
        return totals[0]
    return with_paths_checked(totals[0], equation, totals[2:], totals[1])


def _at(equation: Equation, values: Any, starts: Any) -> Any:
    """Infinite wherever an infinite value takes part."""
    grid, xp = equation.grid, namespace(values, starts)
    with np.errstate(invalid="ignore", over="ignore"):
        found = interpolate(values, grid.places(starts), grid.lattice.periodic)
    return xp.where(xp.isfinite(found), found, np.inf)


def _require_finite(values: np.ndarray) -> None:
    if n_bad := np.count_nonzero(~np.isfinite(values)):
        raise ValueError(f"The function is not finite in {n_bad:,} of {values.size:,} cells.")
