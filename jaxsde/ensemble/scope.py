"""What the parts of a run may know of it while they are being built."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.starts import FixedStart, Start
from jaxsde.model.advice import require_indices_in_range
from jaxsde.model.driven import DrivenSDE
from jaxsde.model.noise_forms import Shape, brownian_shape
from jaxsde.model.per_path import map_per_path
from jaxsde.numerics.tracing import Traced, trace


@dataclasses.dataclass(frozen=True, eq=False)
class Scope:
    model: DrivenSDE
    params: dict[str, Any]  # In the run's dtype.
    start: Start
    x: jax.ShapeDtypeStruct  # One path's state.
    clock: Clock

    @property
    def t(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), self.x.dtype)

    @cached_property
    def path_params(self) -> dict[str, Any]:
        """The parameters, or their shapes, as one path sees them."""

        def one_path(values: Any) -> Any:
            return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), values)

        return map_per_path(one_path, self.params)

    @cached_property
    def coefficients(self) -> Traced:
        """The drift and noise: of the Itô form, or for colored noise as they are written."""

        def coefficients(x: Array, t: Array, params: dict[str, Any]) -> tuple[Array, Array]:
            base = self.model.base
            base = base.with_params(**{name: params[name] for name in base.params})
            return base.as_written(x, t) if self.model.is_colored else base.coefficients(x, t)

        return self.traced("The model", coefficients)

    @property
    def brownian_shape(self) -> Shape:
        return brownian_shape(self.x.shape, self.coefficients.output[1].shape)

    def traced(self, subject: str, function: Callable[..., Any], *more: Any) -> Traced:
        """A function of one path's state, the time, the parameters and `more`."""
        traced = trace(function, self.x, self.t, self.path_params, *more)
        hint = f"Indices count from 0, and x0 gives the state the shape {self.x.shape}."
        require_indices_in_range(traced, subject, hint)
        return traced

    def inspect[T](self, look: Callable[[Callable[[Array], Any], Array], T]) -> T:
        """Call `look` on the coefficients as a function of the state, and on an abstract state."""
        found = []

        def call(x: Array, t: Array, params: dict[str, Any]) -> None:
            found.append(look(lambda x: self.coefficients(x, t, params), x))

        jax.eval_shape(call, self.x, self.t, self.path_params)
        return found[0]

    def example(self) -> tuple[dict[str, Any], Any]:
        """The first path's parameters, and a plausible state."""
        params = map_per_path(lambda values: jax.tree.map(lambda a: a[0], values), self.params)
        is_fixed = isinstance(self.start, FixedStart)
        return params, self.start.values[0] if is_fixed else np.ones(self.x.shape)  # type: ignore[attr-defined]
