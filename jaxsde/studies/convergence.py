"""Measures how a scheme's error falls with its step."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxsde.drawing import curves
from jaxsde.drawing.table import table
from jaxsde.ensemble.streams import STEPS_PER_DRAW
from jaxsde.model.driven import DrivenSDE
from jaxsde.model.sde import SDE
from jaxsde.numerics.arguments import whole_number
from jaxsde.studies.experiment import Experiment

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_REFERENCE_REFINEMENT = 4 * STEPS_PER_DRAW
_RESOLVED = 3  # Standard errors by which an error must exceed zero to count toward an order.
_ROUNDING = 8  # And roundings of the values.


@dataclasses.dataclass(frozen=True, eq=False)
class Convergence:
    """Errors at the end of the run, with one entry for each step in `dt`.

    Attributes:
        strong: The root mean square distance from the reference path's end.
        weak: The distance between the function's mean and the reference's.
        strong_order, weak_order: Slopes through the errors that stand clear of sampling noise and
            rounding. NaN if fewer than two do.
    """

    scheme: str
    dt: np.ndarray
    strong: np.ndarray
    strong_stderr: np.ndarray
    weak: np.ndarray
    weak_stderr: np.ndarray
    strong_order: float
    weak_order: float

    def __repr__(self) -> str:
        names = "dt", "strong", "strong_stderr", "weak", "weak_stderr"
        columns = {name: getattr(self, name) for name in names}
        return (
            f"Convergence of {self.scheme!r}: strong order {self.strong_order:.2f}, weak order "
            f"{self.weak_order:.2f}\n"
            + table(columns, rows_at_each_end=8, digits=dict.fromkeys(names, 3))
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw both errors against the step. Several schemes may share the axes."""
        ax = curves.axes(ax, "dt", "error")
        ax.set(xscale="log", yscale="log")
        label = f"{self.scheme}, strong: order {self.strong_order:.2f}"
        bars = ax.errorbar(self.dt, self.strong, self.strong_stderr, fmt="o-", label=label)
        label = f"{self.scheme}, weak: order {self.weak_order:.2f}"
        color = bars.lines[0].get_color()
        ax.errorbar(self.dt, self.weak, self.weak_stderr, fmt="s--", label=label, color=color)
        ax.legend()
        return ax


def convergence(
    model: SDE | DrivenSDE,
    x0: Any,
    t_end: float,
    dt: float,
    *,
    key: int | Array,
    scheme: str = "euler",
    levels: int = 5,
    n_paths: int = 2**14,
    function: Callable[..., Any] = lambda x: x,
    reference: str | None = None,
    record: Any = None,
    boundary: Any = None,
    t0: float = 0.0,
) -> Convergence:
    """Measure strong and weak errors against a much finer run on the same Brownian paths.

    Args:
        dt: The longest step, shortened to divide the span. Each further level halves it.
        levels: How many steps to try.
        function: Whose mean gives the weak error. It is written as for `multilevel`.
        reference: The scheme of the finer run, whose step is 1/16 of the shortest. By default it
            is `scheme`.

    The other arguments are those of `simulate` and `multilevel`.
    """
    study = Experiment(DrivenSDE.of(model), x0, t0, t_end, key, scheme, boundary, function, record)
    counts = [study.steps_within(dt) << i for i in range(whole_number("levels", levels, 2, 26))]
    paths, finest = range(whole_number("n_paths", n_paths, 2)), counts[-1] * _REFERENCE_REFINEMENT

    def ends_and_values(study: Experiment, n_steps: int, substeps: int | None) -> list[np.ndarray]:
        run = study.run(n_steps, paths, substeps)
        both = np.asarray(run.final, np.float64), study.values(run)
        return [each.reshape(len(paths), -1) for each in both] + [np.finfo(run.final.dtype).eps]

    truth = dataclasses.replace(study, scheme=reference or scheme)
    true_ends, true_values, eps = ends_and_values(truth, finest, None)
    rows = []
    for count in counts:
        ends, values, _ = ends_and_values(study, count, finest // count)
        rows.append((*_strong(ends - true_ends), *_weak(values - true_values)))
    strong, strong_stderr, weak, weak_stderr = np.transpose(rows)
    steps = np.array(list(map(study.dt, counts)))
    orders = (
        _order(steps, strong, strong_stderr, eps * abs(true_ends).mean()),
        _order(steps, weak, weak_stderr, eps * abs(true_values).mean()),
    )
    return Convergence(scheme, steps, strong, strong_stderr, weak, weak_stderr, *orders)


def _strong(differences: np.ndarray) -> tuple[float, float]:
    squares = (differences**2).sum(axis=1)
    error = np.sqrt(squares.mean())
    return error, error and squares.std(ddof=1) / (2 * error * np.sqrt(len(squares)))


def _weak(differences: np.ndarray) -> tuple[float, float]:
    spread = np.sqrt(differences.var(axis=0, ddof=1).sum() / len(differences))
    return float(np.linalg.norm(differences.mean(axis=0))), spread


def _order(steps: np.ndarray, error: np.ndarray, stderr: np.ndarray, rounding: Any) -> float:
    is_resolved = error > _RESOLVED * stderr + _ROUNDING * rounding
    if is_resolved.sum() < 2:
        return np.nan
    steps, error, stderr = (each[is_resolved] for each in (steps, error, stderr))
    # No point counts for more than one of 5% error, since long steps leave the straight line.
    weights = 1 / np.hypot(stderr / error, 0.05)
    return float(np.polyfit(np.log(steps), np.log(error), 1, w=weights)[0])
