"""Recorders of numbers that depend on a whole path. They see every step, through a follower."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxsde.drawing.table import table
from jaxsde.ensemble.clock import Times
from jaxsde.ensemble.followers.protocol import Follower
from jaxsde.ensemble.followers.talliers import Range, Trapezoids
from jaxsde.ensemble.recorders.moments import pair_means
from jaxsde.ensemble.recorders.paths import Final
from jaxsde.ensemble.recorders.protocol import Record, Sample
from jaxsde.ensemble.scope import Scope
from jaxsde.ensemble.walls import Walls
from jaxsde.model.advice import ExplainedError
from jaxsde.model.state_function import StateFunction, takes_time
from jaxsde.numerics.arrays import AnyArray, is_traced, namespace
from jaxsde.numerics.derivatives import with_unknown_derivative
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced


class Tally(NamedTuple):
    """What a follower kept of each path, and how that path ended."""

    value: Any
    final: Any
    failed: Any
    stop_step: Any

    def part(self, index: int) -> Any:
        """One of the two arrays that the follower stacked, NaN for failed paths."""
        value = self.value if is_traced(self) else np.asarray(self.value)
        xp, n_axes = namespace(value), self.failed.ndim
        part = value[(slice(None),) * n_axes + (index,)]
        failed = xp.asarray(self.failed).reshape(self.failed.shape + (1,) * (part.ndim - n_axes))
        return xp.where(failed, np.nan, part)

    def discontinuous(self, value: Any) -> Any:
        """Mark a value that jumps with the path, whose pathwise derivative would be wrong."""
        return with_unknown_derivative(value, self.final) if is_traced(self) else value


@dataclasses.dataclass(frozen=True, eq=False)
class Functional(Final):
    _sample: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    def for_run(self, sample: Sample) -> Self:
        return dataclasses.replace(self, _sample=sample)

    def follower(self, scope: Scope, walls: Walls | None) -> Follower:
        raise NotImplementedError

    def _averaged(self, values: Any) -> tuple[Any, Any]:
        """The mean over the paths, and its standard error."""
        values = values if is_traced(values) else np.asarray(values, np.float64)
        if self._sample.n_paths is None:
            values = values[None]
        elif self._sample.antithetic:
            values = pair_means(values)
        return values.mean(axis=0), values.std(axis=0) / np.sqrt(len(values) - 1.0).item()


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class IntegralResult:
    """`value` has the paths first. `mean` is over them, and `stderr` its standard error."""

    value: AnyArray
    mean: AnyArray
    stderr: AnyArray

    @property
    def per_path(self) -> AnyArray:
        return self.value

    def __repr__(self) -> str:
        return described("Integral", mean=self.mean, stderr=self.stderr)


@dataclasses.dataclass(frozen=True, eq=False)
class Integral(Functional):
    """Each path's integral over time, by trapezoids, until the path stops or the run ends.

    Args:
        function: Takes one path's state, and `t` and the model's parameters by name. It returns an
            array. The default is the state itself.
    """

    function: Callable[..., Any] = lambda x: x

    @property
    def uses_time(self) -> bool:
        return takes_time(self.function)

    def follower(self, scope: Scope, walls: Walls | None) -> Follower:
        integrand = StateFunction("function of an Integral", self.function, scope.params)
        return Trapezoids(scope.traced("The integrand", integrand))

    def finish(self, record: Record, times: Times) -> Any:
        value = record.state.part(0)
        return IntegralResult(value, *self._averaged(value))


@dataclasses.dataclass(frozen=True, eq=False)
class Occupation(Functional):
    """The time that each path spends in a region, until it stops or the run ends.

    Args:
        region: A condition on one path's state, such as `lambda x: x > 0`. It may take `t` and the
            model's parameters by name, and return an array of conditions.
    """

    region: Callable[..., Any]

    @property
    def uses_time(self) -> bool:
        return takes_time(self.region)

    def follower(self, scope: Scope, walls: Walls | None) -> Follower:
        inside = traced_region(self.region, scope)
        return Trapezoids(scope.traced("The region", lambda x, *a: inside(x, *a).astype(x.dtype)))

    def finish(self, record: Record, times: Times) -> Any:
        value = record.state.discontinuous(record.state.part(0))
        return IntegralResult(value, *self._averaged(value))


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class ExtremesResult:
    """Each is shaped as `run.final`."""

    minimum: AnyArray
    maximum: AnyArray

    @property
    def per_path(self) -> tuple[AnyArray, AnyArray]:
        return self.minimum, self.maximum

    def __repr__(self) -> str:
        return described("Extremes", least=self.minimum.min(), greatest=self.maximum.max())


@dataclasses.dataclass(frozen=True, eq=False)
class Extremes(Functional):
    """The least and greatest value of each component along each path.

    Args:
        bridge: Whether to draw how far the path strays between steps. Without that, extremes fall
            short by about `0.58 noise sqrt(dt)`.
    """

    bridge: bool = True

    def follower(self, scope: Scope, walls: Walls | None) -> Follower:
        return Range(walls, bool(self.bridge))

    def finish(self, record: Record, times: Times) -> Any:
        return ExtremesResult(record.state.part(0), record.state.part(1))


def traced_region(region: Any, scope: Scope) -> Traced:
    if not callable(region):
        raise ValueError(f"A region is a condition, such as `lambda x: x > 1`, not {region!r}.")
    function = StateFunction("region", region, scope.params)

    def condition(x: Array, t: Array, params: dict[str, Any]) -> Array:
        inside = function.uncast(x, t, params)
        if inside.dtype != bool:
            raise ExplainedError(f"A region must return True or False, not {inside.dtype} numbers.")
        return inside

    return scope.traced("The region", condition)


def described(title: str, **values: Any) -> str:
    if is_traced(values):
        return f"{title}, from a transformed call"
    return f"{title}\n{table({name: [each] for name, each in values.items()}, rows_at_each_end=1)}"
