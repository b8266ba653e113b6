"""Everything that the time loop needs to know of a group of paths, as one pytree."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.noise import NoiseSource
from jaxsde.ensemble.probe import Probe, make_probe
from jaxsde.ensemble.recorders.protocol import Recorder
from jaxsde.ensemble.schemes import Scheme, Terms
from jaxsde.ensemble.starts import Start
from jaxsde.ensemble.state import Rows
from jaxsde.model.noise_forms import Shape, brownian_shape
from jaxsde.model.per_path import PerPath, map_per_path, path_axes, unmarked
from jaxsde.numerics.componentwise import Components, componentwise
from jaxsde.numerics.inspection import widest_value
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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Task:
    coefficients: Traced  # From one path's (x, t, params) to its drift and noise.
    params: dict[str, Any]
    start: Start
    noise: NoiseSource
    timing: Timing
    scheme: Scheme = dataclasses.field(metadata={"static": True})
    n_paths: int = dataclasses.field(metadata={"static": True})
    probes: tuple[Probe, ...] = ()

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
    def width(self) -> int:
        """The size of the largest array that a step of one path needs."""
        jaxpr = self.coefficients.program.jaxpr
        return max(widest_value(jaxpr, jaxpr.invars[:1]), math.prod(self.brownian_shape))

    def observed_by(self, recorders: Sequence[Recorder]) -> "Task":
        x = jax.ShapeDtypeStruct((self.n_paths, *self.state_shape), self.dtype)
        return dataclasses.replace(self, probes=tuple(make_probe(each, x) for each in recorders))

    def for_paths(self, paths: range) -> "Task":
        if len(paths) == self.n_paths:
            return self
        return dataclasses.replace(
            self,
            params=map_per_path(
                lambda values: PerPath(jax.tree.map(lambda a: a[paths.start : paths.stop], values)),
                self.params,
            ),
            start=self.start.for_paths(paths),
            noise=self.noise.for_paths(paths),
            n_paths=len(paths),
        )

    def terms(self, x: Rows, t: Array, dt: Array, dw: Rows) -> list[Rows]:
        """The terms of one step of the scheme for all paths, each in the same form as `x`."""

        def one_path(x: Rows, dw: Rows, params: dict[str, Any]) -> Any:
            def terms(x: Array, dw: Array) -> Terms:
                return self.scheme.terms(lambda x, t: self.coefficients(x, t, params), x, t, dt, dw)

            arguments = _shaped(x, self.state_shape), _shaped(dw, self.brownian_shape)
            return componentwise(terms, *arguments) if isinstance(x, list) else terms(*arguments)

        params = unmarked(self.params)
        in_axes = -1, -1, path_axes(self.params)
        return jax.vmap(one_path, in_axes, out_axes=-1)(x, dw, params)


def _shaped(rows: Rows, shape: Shape) -> Any:
    return Components.of(rows, shape) if isinstance(rows, list) else rows.reshape(shape)
