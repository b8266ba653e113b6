"""Multilevel Monte Carlo (Giles 2008): a mean to a requested accuracy."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxsde.drawing.table import resolved, table
from jaxsde.model.driven import DrivenSDE
from jaxsde.model.sde import SDE
from jaxsde.numerics.arguments import positive_number
from jaxsde.studies.experiment import Experiment, FailedPathsError
from jaxsde.studies.levels import REFINEMENT, SMALL_BATCH, Level

_FIRST_STEPS = 4
_LEAST_LEVELS = 3
_MOST_STEPS = 2**22
_MOST_BASE_STEPS = 2**16
_MOST_IDLE_BASE_STEPS = 2**12  # Beyond this, a base is not given up for poor coupling alone.
_BIAS_SHARE = 0.25  # Of the squared tolerance.
_DECAY_ORDERS = 0.5, 1.0  # The least and the most at which corrections are assumed to fall.
_SILENT_PATHS = 2**20  # A function that is constant on this many paths is taken to be constant.


@dataclasses.dataclass(frozen=True, eq=False)
class Multilevel:
    """An estimate whose `stderr` and `bias` together stay within the tolerance.

    Attributes:
        estimate, stderr: The mean and its statistical error, shaped as the function's value.
        bias: The estimated size of the error that the shortest step leaves.
        dt, n_paths, mean, variance: For each level. After the first, the last two are those of
            the correction to the level before.
        cost: The steps of all paths.
        plain_cost: The steps that plain Monte Carlo needs for the same `stderr` and `bias`.
    """

    estimate: Any
    stderr: Any
    bias: Any
    dt: np.ndarray
    n_paths: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    cost: float
    plain_cost: float

    @property
    def error(self) -> Any:
        """The root mean square error."""
        return np.hypot(self.stderr, self.bias)

    def __repr__(self) -> str:
        rows = zip(*map(np.ravel, (self.estimate, self.stderr, self.bias)), strict=True)
        lines = [
            f"{resolved(mean, se)} ± {se:.2g} (bias about {bias:.2g})" for mean, se, bias in rows
        ]
        levels = {name: getattr(self, name) for name in ("dt", "n_paths", "mean", "variance")}
        return (
            f"Multilevel: {'; '.join(lines)}\n"
            f"{self.cost:.3g} path-steps, against {self.plain_cost:.3g} for plain Monte Carlo\n"
            + table(levels, rows_at_each_end=8)
        )


def multilevel(
    model: SDE | DrivenSDE,
    x0: Any,
    t_end: float,
    function: Callable[..., Any],
    tolerance: float,
    *,
    key: int | Array,
    scheme: str = "euler",
    dt: float | None = None,
    record: Any = None,
    boundary: Any = None,
    t0: float = 0.0,
    budget: float = 1e12,
) -> Multilevel:
    """Estimate the mean of a function of the path. The steps and the numbers of paths are chosen.

    Args:
        function: Takes one path's final state, and by name the model's parameters and what
            `record` holds for that path. It returns a number or an array.
        tolerance: The root mean square error to stay within, in the function's units.
        dt: The longest step to try. The default is a quarter of the span. Steps that are unstable,
            or too long to be of use, are left out.
        record: A dict of `Integral`, `Occupation`, `Extremes` or `FirstPassage`. The function gets
            their value, the pair `(minimum, maximum)`, or the time.
        budget: The most path-steps to spend. A request for more is refused.

    The other arguments are those of `simulate`.

    >>> import jaxsde as js
    >>> found = multilevel(js.catalog.GBM(mu=0.1), 1.0, 2.0, lambda x: x, 0.002, key=0)
    >>> print(f"{found.estimate:.2f}", found.error <= 0.002)
    1.22 True
    """
    study = Experiment(DrivenSDE.of(model), x0, t0, t_end, key, scheme, boundary, function, record)
    tolerance, budget = positive_number("tolerance", tolerance), positive_number("budget", budget)
    base_steps = _FIRST_STEPS if dt is None else study.steps_within(dt)
    while True:
        try:
            return _result(_converged(_pilot(study, base_steps), tolerance, budget))
        except FailedPathsError as error:
            if base_steps >= _MOST_BASE_STEPS:
                raise ValueError(f"{error} Shorter steps did not help.") from None
            base_steps *= REFINEMENT


def _pilot(study: Experiment, base_steps: int) -> list[Level]:
    """The first levels, from the longest step that saves more work than it adds."""
    levels = [Level(study, base_steps, is_base=True)]
    levels[0].extend_to(SMALL_BATCH)
    while len(levels) < _LEAST_LEVELS:
        levels.append(_finer(levels[-1]))
        base, second = levels[:2]
        together = sum(np.sqrt(each.sums.variance.max() * each.cost) for each in (base, second))
        alone = np.sqrt(second.fine.variance.max() * second.base_cost)
        if len(levels) == 2 and together > alone and base.n_steps < _MOST_IDLE_BASE_STEPS:
            levels = [dataclasses.replace(second, is_base=True)]
    if not any(np.any(each.fine.variance) for each in levels):
        levels[0].extend_to(_SILENT_PATHS)  # It may be a rare event.
    return levels


def _finer(level: Level) -> Level:
    finer = Level(level.experiment, level.n_steps * REFINEMENT, is_base=False)
    finer.extend_to(SMALL_BATCH)
    return finer


def _converged(levels: list[Level], tolerance: float, budget: float) -> list[Level]:
    while True:
        wanted = _best_counts(levels, (1 - _BIAS_SHARE) * tolerance**2)
        cost = sum(count * each.path_steps for count, each in zip(wanted, levels, strict=True))
        if cost > budget:
            raise ValueError(
                f"A tolerance of {tolerance:g} needs at least {cost:.2g} path-steps, past the "
                f"budget of {budget:.2g}. Raise the tolerance or the budget."
            )
        if any(each.n_paths < count for count, each in zip(wanted, levels, strict=True)):
            for count, each in zip(wanted, levels, strict=True):
                each.extend_to(count)
        elif (bias := _bias(levels).max()) ** 2 <= _BIAS_SHARE * tolerance**2:
            return levels
        elif levels[-1].n_steps * REFINEMENT > _MOST_STEPS:
            raise ValueError(
                f"At {levels[-1].n_steps:,} steps the bias is still about {bias:.2g}, too much for "
                f"a tolerance of {tolerance:g}. Raise it, or use a scheme of higher order."
            )
        else:
            levels = [*levels, _finer(levels[-1])]


def _best_counts(levels: list[Level], variance: float) -> np.ndarray:
    """The numbers of paths that reach this variance at the least cost."""
    variances = np.array([each.sums.variance.max() for each in levels])
    for i in range(2, len(levels)):
        # A correction that is mostly zero can look smaller than any scheme could make it.
        variances[i] = max(variances[i], variances[i - 1] / REFINEMENT**2 / 2)
    costs = np.array([each.cost for each in levels])
    return np.ceil(np.sqrt(variances / costs) * np.sqrt(variances * costs).sum() / variance)


def _bias(levels: list[Level]) -> np.ndarray:
    """The sum of the corrections that were left out, if they fall as the last ones did."""
    before, last = np.abs([each.sums.mean for each in levels[-2:]])
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio = np.clip(np.nan_to_num(before / last), *np.power(REFINEMENT, _DECAY_ORDERS))
    return np.maximum(last, before / ratio) / (ratio - 1)


def _result(levels: list[Level]) -> Multilevel:
    mean = np.array([each.sums.mean for each in levels])
    variance = np.array([each.sums.variance for each in levels])
    n_paths = np.array([each.n_paths for each in levels])
    squared_error = np.tensordot(1 / n_paths, variance, 1)
    plain_paths = levels[-1].fine.variance.max() / (float(squared_error.max()) or np.inf)
    return Multilevel(
        estimate=mean.sum(axis=0),
        stderr=np.sqrt(squared_error),
        bias=_bias(levels),
        dt=np.array([each.experiment.dt(each.n_steps) for each in levels]),
        n_paths=n_paths,
        mean=mean,
        variance=variance,
        cost=float(sum(each.n_paths * each.path_steps for each in levels)),
        plain_cost=float(max(plain_paths, 1) * levels[-1].n_steps),
    )
