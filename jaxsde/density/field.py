"""Users' functions of the state, traced once and evaluated at many points."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.model.advice import explained_errors, require_indices_in_range
from jaxsde.model.noise_forms import noise_covariance
from jaxsde.model.per_path import per_path_arrays
from jaxsde.model.sde import SDE
from jaxsde.numerics.arrays import aligned_empty, is_traced, padded_length
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.inspection import depends_on_last_argument
from jaxsde.numerics.machine import default_device, device_for_grid
from jaxsde.numerics.precision import in_float64, standard_promotion, traced_dtype
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced, derivative_rules, trace

_LEAST_POINTS, _MOST_POINTS = 2**12, 2**18


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """A function of a state of shape `(d,)` and a time.

    It works in float64 and returns NumPy arrays, unless what it reads or takes is traced.
    For those cases it is also held in the caller's precision.
    """

    function: Traced
    transformable: Traced | None

    @classmethod
    def of_model(cls, model: SDE, d: int) -> Self:
        """The Itô drift `(d,)` and `d2 = g gᵀ / 2`, which is `(d,)` if it must be diagonal."""
        if not isinstance(model, SDE):
            raise ValueError(f"The model must be an SDE, not {model!r}.")
        if per_path_arrays(model.params):
            raise ValueError("A density has no paths to give PerPath values to. Use jax.vmap.")

        def coefficients(x: Array, t: Array) -> tuple[Array, Array]:
            f, g = model.coefficients(x, t)
            d2 = noise_covariance(g, d) if g.ndim == 2 else jnp.broadcast_to(g * g, (d,))
            return f.reshape(d), d2 / 2

        return cls._traced(coefficients, d, at_traced_states=False)

    @classmethod
    def of_function(cls, name: str, function: Callable[[Any], Any], d: int) -> Self:
        """A user's function from one state to one number."""
        if not callable(function):
            raise ValueError(f"{name} must be a function of one state, not {function!r}.")

        def number(x: Array, t: Array) -> Array:
            with explained_errors(name, f"one state of shape {x.shape}"):
                value = jnp.asarray(function(x))
            if value.size != 1 or jnp.iscomplexobj(value):
                raise ValueError(f"{name} must give one real number, not {value.aval}.")
            return value.reshape(()).astype(x.dtype)

        return cls._traced(number, d, at_traced_states=True)

    @classmethod
    def _traced(cls, function: Callable[..., Any], d: int, at_traced_states: bool) -> Self:
        def in_precision(shape: tuple[int, ...], dtype: Any) -> Traced:
            x, t = jax.ShapeDtypeStruct((d,), dtype), jax.ShapeDtypeStruct((), dtype)
            traced = trace(lambda x, t: function(x.reshape(shape), t), x, t)
            require_indices_in_range(traced, "A function", f"The grid has {d} axes.")
            return traced

        def in_shape(shape: tuple[int, ...]) -> Any:
            # Only tracing shows whether a function has closed over a tracer.
            with jax.enable_x64(True), standard_promotion():
                wide = cls(in_precision(shape, np.float64), None)
            if not (is_traced(wide) or wide.uses_time or at_traced_states):
                return wide
            return cls(wide.function, in_precision(shape, traced_dtype()))

        try:
            return in_shape((d,) * (d > 1))
        except ValueError as error:
            if d > 1:
                raise
            try:
                return in_shape((1,))  # One axis also serves a vector of one component.
            except ValueError:
                raise error from error.__cause__

    @property
    def identity(self) -> Hashable:
        """The same for concrete fields that compute the same."""
        numbers = tuple(np.asarray(each).tobytes() for each in self.function.constants)
        return self.function.program, numbers

    @property
    def uses_time(self) -> bool:
        return depends_on_last_argument(self.function.program.jaxpr)

    def __call__(self, points: np.ndarray, t: Any = 0.0) -> Any:
        """At points with their components first, which the results have first as well.

        There is one time for all, or a flat array with one for each.
        """
        flat = points.reshape(len(points), -1)
        if is_traced((self, points, t)):
            values = self._under_transformation(flat, t)
        else:
            values = in_float64(lambda: self._in_pieces(flat, t), device_for_grid(flat.shape[1]))
        return jax.tree.map(lambda each: each.reshape(each.shape[:-1] + points.shape[1:]), values)

    def _under_transformation(self, points: np.ndarray, t: Any) -> Any:
        assert self.transformable
        dtype = traced_dtype()
        arguments = self.transformable, jnp.asarray(points, dtype), jnp.asarray(t, dtype)
        return _transformable_program(*arguments, derivative_rules(self))

    def _in_pieces(self, points: np.ndarray, t: Any) -> Any:
        """So that a wide network does not hold its activations at all points at once."""
        if points.shape[1] <= _MOST_POINTS:
            return self._now(points, t)
        parts = [slice(i, i + _MOST_POINTS) for i in range(0, points.shape[1], _MOST_POINTS)]
        pieces = [self._now(points[:, part], t[part] if np.ndim(t) else t) for part in parts]
        return jax.tree.map(lambda *each: np.concatenate(each, axis=-1), *pieces)

    def _now(self, points: np.ndarray, t: Any) -> Any:
        d, n = points.shape
        padded = aligned_empty((d, padded_length(n, _LEAST_POINTS)), float)
        padded[:, :n], padded[:, n:] = points, points[:, :1]
        times = np.resize(t, padded.shape[1]) if np.ndim(t) else np.float64(t)
        values = _program(default_device().platform == "cpu")(self.function, padded, times)
        return jax.tree.map(lambda each: np.asarray(each)[..., :n], values)


def _at_points(function: Traced, points: Array, t: Array) -> Any:
    return jax.vmap(function, in_axes=(1, 0 if t.ndim else None), out_axes=-1)(points, t)


@functools.partial(jax.jit, static_argnames="rules")
def _transformable_program(function: Traced, points: Array, t: Array, rules: Hashable) -> Any:
    return _at_points(function, points, t)


@functools.cache
def _program(on_cpu: bool) -> Any:
    return outermost_jit(_at_points, on_cpu=on_cpu)
