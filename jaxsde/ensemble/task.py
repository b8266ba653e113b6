"""Everything that the time loop needs to know of a group of paths, as one pytree."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.followers.targets import Target
from jaxsde.ensemble.jumps import Jumps
from jaxsde.ensemble.noise import Noise
from jaxsde.ensemble.probe import Probe, make_probe
from jaxsde.ensemble.recorders.protocol import Recorder
from jaxsde.ensemble.schemes.colored import Colored
from jaxsde.ensemble.schemes.protocol import Scheme
from jaxsde.ensemble.starts import Start
from jaxsde.ensemble.walls import Walls
from jaxsde.model.noise_forms import Shape, brownian_shape
from jaxsde.model.per_path import (
    PerPath,
    is_per_path,
    map_per_path,
    path_axes,
    per_path_arrays,
    unmarked,
)
from jaxsde.numerics.inspection import widest_value
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced


class Timing(NamedTuple):
    """A clock's numbers in the state's dtype. They are data, so new values need no compilation."""

    t0: Array
    t_end: Array
    dt: Array
    last_dt: Array

    @classmethod
    def of(cls, clock: Clock, dtype: np.dtype) -> Self:
        return cls(*np.array([clock.t0, clock.t_end, clock.dt, clock.last_dt], dtype))

    def after(self, n_steps: Array) -> Array:
        """The time after some regular steps. Summing the steps would lose digits."""
        return self.t0 + n_steps * self.dt


@pytree
@dataclasses.dataclass(frozen=True)
class Task:
    coefficients: Traced  # From one path's (x, t, params) to its drift and noise.
    params: dict[str, Any]
    start: Start
    noise: Noise
    timing: Timing
    scheme: Scheme
    walls: Walls | None
    jumps: Jumps | None
    followers: tuple[Any, ...]  # Those of the recorders, in their order, and then absorbing walls.
    tally_shapes: tuple[Shape, ...] = dataclasses.field(metadata={"static": True})
    n_paths: int = dataclasses.field(metadata={"static": True})
    probes: tuple[Probe, ...] = ()
    constants: Any = None  # The scheme's, for a regular step and for the last.
    swept: dict[str, Any] | None = None  # Parameters with several values along a first axis.

    @property
    def state_shape(self) -> Shape:
        return self.coefficients.output[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.coefficients.output[0].dtype

    @property
    def brownian_shape(self) -> Shape:
        return brownian_shape(self.state_shape, self.coefficients.output[1].shape)

    @property
    def is_colored(self) -> bool:
        return isinstance(self.scheme, Colored)

    @property
    def has_events(self) -> bool:
        return bool(self.walls or self.jumps or self.followers)

    @property
    def has_loops(self) -> bool:
        return self.scheme.has_loops or self.jumps is not None

    @property
    def stoppers(self) -> list[int]:
        """The places of the followers that stop a path."""
        return [
            i for i, each in enumerate(self.followers) if isinstance(each, Target) and each.stops
        ]

    @property
    def unit(self) -> int:
        """The paths that must stay together: an antithetic pair, or one."""
        return 2 if self.noise.streams and self.noise.streams.antithetic else 1

    @property
    def n_values(self) -> int:
        return len(jax.tree.leaves(self.swept)[0]) if self.swept else 1

    @property
    def components(self) -> int:
        """The most numbers that one path keeps or draws for one purpose."""
        tallies = (math.prod(shape[1:]) for shape in self.tally_shapes)
        return max(math.prod(self.state_shape), self.noise.motions, *tallies)

    @property
    def width(self) -> int:
        """The size of the largest array that a step of one path needs."""
        jaxpr = self.coefficients.program.jaxpr
        return max(widest_value(jaxpr, jaxpr.invars[:1]), self.scheme.width(self.components))

    def observed_by(self, recorders: Sequence[Recorder]) -> "Task":
        x = jax.ShapeDtypeStruct((self.n_paths, *self.state_shape), self.dtype)
        return self.with_probes(tuple(make_probe(each, x) for each in recorders))

    def with_probes(self, probes: tuple[Probe, ...]) -> "Task":
        return dataclasses.replace(self, probes=probes)

    def for_paths(self, paths: range) -> "Task":
        if len(paths) == self.n_paths:
            return self
        return dataclasses.replace(
            self,
            params=_of_paths(self.params, slice(paths.start, paths.stop)),
            start=self.start.for_paths(paths),
            noise=self.noise.for_paths(paths),
            n_paths=len(paths),
        )

    def selected(self, paths: Array) -> "Task":
        """Enough to go on with some of the paths, once they have started."""
        params, constants = _of_paths((self.params, self.constants), paths)
        noise = self.noise.selected(paths)
        return dataclasses.replace(
            self, params=params, constants=constants, noise=noise, n_paths=len(paths)
        )

    def with_constants(self) -> "Task":
        def for_both_steps(params: dict[str, Any]) -> Any:
            lengths = self.timing.dt, self.timing.last_dt
            return [self.scheme.constants(params, dt) for dt in lengths]

        if per_path_arrays(self.params):
            each = jax.vmap(for_both_steps, [path_axes(self.params)])(unmarked(self.params))
            constants: Any = PerPath(each)
        else:
            constants = for_both_steps(self.params)
        return dataclasses.replace(
            self, constants=constants if jax.tree.leaves(constants) else None
        )

    def with_own_scalars(self) -> "Task":
        """Give each path a copy of each scalar parameter, so a gradient sums over paths once."""

        def own(value: Any) -> Any:
            is_scalar = not is_per_path(value) and not np.ndim(value)
            return PerPath(jnp.broadcast_to(value, self.n_paths)) if is_scalar else value

        return dataclasses.replace(self, params=jax.tree.map(own, self.params, is_leaf=is_per_path))

    def at(self, values: dict[str, Any]) -> "Task":
        """The task for one value of each swept parameter."""
        return dataclasses.replace(self, params=self.params | values, swept=None)

    def for_each_value[T](self, function: Callable[..., T], *mapped: Any) -> T:
        """`function(task, *mapped)`. In a sweep, `mapped` and the result have the values first."""
        if not self.swept:
            return function(self, *mapped)
        return jax.vmap(lambda values, *each: function(self.at(values), *each))(self.swept, *mapped)


def _of_paths(tree: Any, paths: Any) -> Any:
    return map_per_path(lambda values: PerPath(jax.tree.map(lambda a: a[paths], values)), tree)
