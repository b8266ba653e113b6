"""How far results on random grids, most of them too coarse, lie from the closed forms."""

import argparse
import contextlib
import time
import warnings
from collections.abc import Callable

import numpy as np
from scipy import stats
from scipy.integrate import quad
from scipy.special import erfcx

import jaxsde as js
from benchmarks.timing import markdown

# The true error of a result, as a function of the options of `fokker_planck`.
Case = Callable[..., float]


def between(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def density_on_a_line(random: np.random.Generator) -> Case:
    sigma, x0, t = between(random, 0.03, 1), random.uniform(0.3, 2), between(random, 0.02, 5)
    model, box = js.catalog.OU(sigma=sigma), (-4.5, 5)
    if random.random() < 0.5:
        model, box = js.catalog.CIR(sigma=sigma), (0, 7)
    grid = js.Grid((*box, round(between(random, 30, 1000))))

    def error(**options: object) -> float:
        found = js.fokker_planck(model, grid, **options).evolve(x0, t)
        return grid.integrate(abs(found - model.density(grid.points, x0, t)))

    return error


def density_in_a_plane(random: np.random.Generator) -> Case:
    turn, sigma, t = random.uniform(0.5, 2), between(random, 0.4, 1), between(random, 0.5, 5)
    mixing = np.tril(random.uniform(-1, 1, (2, 2)), -1) + np.diag([1, random.random() < 0.7])
    model = js.catalog.VectorOU([[1, -turn], [turn, 1]], sigma * mixing)
    x0 = random.uniform(-1, 1, 2)
    grid = js.Grid(*[(-4.5, 4.5, round(between(random, 30, 120))) for _ in range(2)])

    def error(**options: object) -> float:
        found = js.fokker_planck(model, grid, **options).evolve(x0, t)
        exact = stats.multivariate_normal(model.mean(x0, t), model.covariance(t)).pdf(grid.points)
        return grid.integrate(abs(found - exact))

    return error


def passage_time(random: np.random.Generator) -> Case:
    sigma, x0, level = between(random, 0.1, 1), random.uniform(-2, 0), random.uniform(0.1, 1)
    grid = js.Grid((-4.5, 3, round(between(random, 12, 400))))
    exact = np.pi**0.5 * quad(lambda z: erfcx(-z), x0 / sigma, level / sigma)[0]

    def error(**options: object) -> float:
        fp = js.fokker_planck(js.catalog.OU(sigma=sigma), grid, **options)
        return abs(fp.mean_first_passage(x0, above=level) / exact - 1)

    return error


def row(draw: Callable[[np.random.Generator], Case], n_cases: int) -> list[str]:
    random, unchecked, errors, longest = np.random.default_rng(0), [], [], 0.0
    for _ in range(n_cases):
        error = draw(random)
        unchecked.append(error(grid_tolerance=None))
        started = time.perf_counter()
        with contextlib.suppress(js.CoarseGridError):
            errors.append(error())
        longest = max(longest, time.perf_counter() - started)
    return [
        draw.__name__.replace("_", " "),
        *(f"{np.sum(np.array(each) > 0.02)}" for each in (unchecked, errors)),
        f"{n_cases - len(errors)}",
        f"{max(errors):.1%}",
        f"{longest:.1f} s",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100)
    n_cases = parser.parse_args().cases
    warnings.simplefilter("ignore", js.EdgeWarning)  # Unchecked densities smear to the edges.
    header = ["Result", "Off by 2%, unchecked", "Off by 2%", "Refused", "Largest error", "Longest"]
    draws = density_on_a_line, density_in_a_plane, passage_time
    print(markdown(header, [row(draw, n_cases) for draw in draws]))
