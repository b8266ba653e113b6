"""A number for each path, computed at any step on Brownian paths that the steps share."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.execution import execute
from jaxsde.ensemble.recorders.functionals import Functional
from jaxsde.ensemble.recorders.protocol import Sample
from jaxsde.ensemble.request import Request, read_recorders
from jaxsde.ensemble.run import Run
from jaxsde.model.advice import require_indices_in_range
from jaxsde.model.driven import DrivenSDE
from jaxsde.model.per_path import per_path_arrays
from jaxsde.model.state_function import StateFunction
from jaxsde.numerics.arguments import finite_number
from jaxsde.numerics.arrays import is_staging, is_traced
from jaxsde.numerics.tracing import Traced, trace

MOST_STEPS = 2**30  # Of the finest run, whose steps the coarser ones count in 32 bits.


class FailedPathsError(ValueError):
    """Some paths, or the function of them, became infinite or NaN."""


@dataclasses.dataclass(frozen=True)
class Experiment:
    model: DrivenSDE
    x0: Any
    t0: float
    t_end: float
    key: Any
    scheme: str
    boundary: Any
    function: Callable[..., Any]
    record: dict[str, Functional]

    def __post_init__(self) -> None:
        model, record = self.model, {} if self.record is None else self.record
        if is_staging() or is_traced((model, self.x0, self.key)):
            raise ValueError(
                "A study sizes its own work, so it cannot run under jit, vmap or grad."
            )
        if per_path_arrays((model.params, self.x0)):
            raise ValueError("A study chooses its own paths, so nothing in it can be PerPath.")
        if not callable(self.function):
            raise ValueError(f"A function of a path's end is needed, not {self.function!r}.")
        if not (
            isinstance(record, Mapping) and all(isinstance(r, Functional) for r in record.values())
        ):
            raise ValueError(
                "`record` takes a dict of Integral, Occupation, Extremes or FirstPassage, whose "
                f"names the function then takes as arguments, not {record!r}."
            )
        if clashes := {"t", *model.params}.intersection(record):
            raise ValueError(f"The name {min(clashes)!r} is taken. Rename that recorder.")
        t0, t_end = finite_number("t0", self.t0), finite_number("t_end", self.t_end)
        Clock.between(t0, t_end, 1.0 + abs(t_end - t0))
        vars(self).update(t0=t0, t_end=t_end, record=dict(record))

    def dt(self, n_steps: int) -> float:
        return (self.t_end - self.t0) / n_steps

    def steps_within(self, dt: Any) -> int:
        """The fewest equal steps that are no longer than `dt`."""
        return Clock.between(self.t0, self.t_end, dt).n_steps

    def run(self, n_steps: int, paths: range, substeps: int | None = None) -> Run:
        """With `substeps`, a multiple of 4, it follows the run that has so many times its steps."""
        if n_steps * (substeps or 1) > MOST_STEPS:
            raise ValueError(f"{n_steps * (substeps or 1):,} steps are past the limit of 2**30.")
        if substeps and self.scheme == "exact":
            raise ValueError("The scheme 'exact' has no error to study. Use `simulate`.")
        sample = Sample(Clock(self.t0, self.t_end, self.dt(n_steps), n_steps), len(paths))
        request = Request(
            model=self.model,
            x0=self.x0,
            sample=sample,
            key=self.key,
            scheme=self.scheme,
            recorders=read_recorders(self.record, sample),
            boundary=self.boundary,
            first_path=paths.start,
            substeps=substeps,
        )
        run, has_failures = execute(request)
        if has_failures:
            raise FailedPathsError(f"With dt = {sample.clock.dt:g}, {run.failure_report}.")
        return run

    def values(self, run: Run) -> np.ndarray:
        """The function of each path, with the paths first."""
        inputs = run.final, {name: run[name].per_path for name in self.record}
        one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], run.final.dtype), inputs)
        traced = trace(self._of_one_path, *one)
        require_indices_in_range(traced, "The function", "Indices count from 0.")
        values = np.asarray(_for_each_path(traced, inputs), np.float64)
        if np.isfinite(values).all():
            return values
        if any(np.any(getattr(run[name], "censored", False)) for name in self.record):
            raise ValueError(
                "The function is not finite on every path. A passage time is infinite for a path "
                "that did not arrive, which jnp.minimum(time, t_end) or a later t_end mends."
            )
        raise FailedPathsError(f"With dt = {run.clock.dt:g}, the function is not always finite.")

    @cached_property
    def _function(self) -> StateFunction:
        return StateFunction("function", self.function, [*self.model.params, *self.record])

    def _of_one_path(self, x: Array, recorded: dict[str, Any]) -> Array:
        return self._function(x, self.t_end, self.model.params | recorded)


@jax.jit
def _for_each_path(function: Traced, inputs: Any) -> Array:
    dtype = inputs[0].dtype
    return jax.vmap(function)(*jax.tree.map(lambda a: jnp.asarray(a, dtype), inputs))
