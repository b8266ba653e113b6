"""The result of a simulation."""

import dataclasses
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.outcome import Ends, Failures
from jaxsde.ensemble.recorders.paths import PathsResult
from jaxsde.model.advice import suggestion
from jaxsde.numerics.arrays import AnyArray, is_traced
from jaxsde.numerics.pytrees import pytree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

UNNAMED = ""  # The name of a recorder that was passed alone.


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What `simulate` returns. `run[name]` is the result of the recorder of that name.

    Attributes:
        results: The recorders' results by name.
        n_paths: None for a single path without an axis.
    """

    results: dict[str, Any]
    _kept: Ends | None
    _failures: Failures
    clock: Clock = dataclasses.field(metadata={"static": True})
    n_paths: int | None = dataclasses.field(metadata={"static": True})

    @property
    def final(self) -> Array:
        """The states at `t_end`, or where paths stopped. NaN for failed paths."""
        return self._ends.final

    @property
    def failed(self) -> Array:
        """For each path, whether it became infinite or NaN."""
        return self._ends.failed

    @property
    def n_failed(self) -> AnyArray:
        return self._failures.total

    @property
    def has_path_axis(self) -> bool:
        return self.n_paths is not None

    def __getitem__(self, name: str) -> Any:
        if name not in self.results:
            raise KeyError(f"No recorder is named {name!r}. {suggestion(str(name), self.results)}")
        return self.results[name]

    @property
    def result(self) -> Any:
        """The result of the only recorder."""
        if len(self.results) != 1:
            raise AttributeError(f"Ask for a result by name: one of {list(self.results)}.")
        return next(iter(self.results.values()))

    @property
    def t(self) -> np.ndarray:
        """The times of the stored paths, always as NumPy float64."""
        return self._paths.t

    @property
    def times(self) -> Times:
        """When the paths were stored, in steps."""
        return self._paths.times

    @property
    def x(self) -> Array:
        """The stored paths, of shape `(times, paths, *state)`."""
        return self._paths.x

    @property
    def failure_time(self) -> AnyArray:
        """For each path, the first time at which it was not finite, or infinity."""
        step = self._ends.failure_step
        return self.clock.time(step if is_traced(step) else np.asarray(step, np.float64))

    @property
    def stop_time(self) -> AnyArray:
        """For each path, when an absorbing wall or a `FirstPassage` stopped it, or infinity."""
        if self._ends.stop_step is None:
            return np.full(np.shape(self.failed), np.inf)
        return self.clock.moment(self._ends.stop_step)

    @property
    def is_stacked(self) -> bool:
        """Whether each array has a first axis for several runs, from a sweep or `vmap`."""
        return np.ndim(self.n_failed) > 0

    @property
    def can_stop(self) -> bool:
        return self._ends.stop_step is not None

    def at(self, index: int) -> "Run":
        """The run for one value of a sweep."""
        if not self.is_stacked:
            raise ValueError("This run has no sweep.")
        return jax.tree.map(itemgetter(index), self)

    @property
    def failure_report(self) -> str:
        """How many paths failed, and when the first did."""
        steps, counts = (np.asarray(each, np.float64) for each in self._failures)
        if not counts.any():
            return "no path failed"
        first, total = self.clock.time(steps.min()), counts.size * (self.n_paths or 1)
        return f"{counts.sum():,.0f} of {total:,} paths failed, the first at t = {first:.10g}"

    @property
    def _ends(self) -> Ends:
        if self._kept is None:
            raise AttributeError(
                f"The ends of these {self.n_paths or 1:,} paths were not kept: they did not fit in "
                "memory, or keep_final was False. See run.n_failed, and the recorders' results."
            )
        return self._kept

    @property
    def _paths(self) -> PathsResult:
        stored = [each for each in self.results.values() if isinstance(each, PathsResult)]
        if not stored:
            raise AttributeError(
                "This run stored no paths. Use run.final, run.result or run[name], "
                "or add Paths() to `record`."
            )
        if len(stored) > 1:
            raise AttributeError("This run stored several sets of paths. Use run[name].")
        return stored[0]

    def __repr__(self) -> str:
        clock = self.clock
        ends = f"final of shape {np.shape(self.final)}" if self._kept else "final not kept"
        lines = [
            f"Run: {clock.n_steps:,} steps of {clock.dt:g} from t = {clock.t0:.10g} "
            f"to {clock.t_end:.10g}, {ends}"
            + ("" if is_traced(self.n_failed) else f"; {self.failure_report}")
        ]
        if self.is_stacked:
            return f"{lines[0]}\nEach array has the values first. See run.at(i) for one of them."
        for name, result in self.results.items():
            if result is not None:
                lines.append(repr(result) if name == UNNAMED else f"[{name!r}] {result!r}")
        return "\n".join(lines)

    def plot(self, ax: "Axes | None" = None, *, most: int = 50) -> "Axes":
        """Draw the first `most` stored paths."""
        paths = self._paths
        if not self.has_path_axis:
            paths = dataclasses.replace(paths, x=paths.x[:, None])
        return paths.plot(ax, most=most)
