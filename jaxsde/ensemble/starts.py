"""Where paths begin: at one state, at one for each path, or at random."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.ensemble.streams import Streams
from jaxsde.model.advice import SPLIT_COMPLEX, explained_errors
from jaxsde.model.per_path import PerPath
from jaxsde.numerics.arrays import AnyArray, is_traced
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced, trace


class Start(Protocol):
    @property
    def state(self) -> jax.ShapeDtypeStruct:
        """The shape and dtype of one path's start, as it was given."""

    def for_paths(self, paths: range) -> "Start": ...

    def draw(self) -> Array:
        """The starts along a first axis, which has length 1 if all paths share one."""


@pytree
@dataclasses.dataclass(frozen=True)
class FixedStart:
    values: AnyArray  # One row for all paths, or one for each.

    @property
    def state(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.values.shape[1:], self.values.dtype)

    def for_paths(self, paths: range) -> "FixedStart":
        return self if len(self.values) == 1 else FixedStart(self.values[paths.start : paths.stop])

    def draw(self) -> Array:
        return jnp.asarray(self.values)


@pytree
@dataclasses.dataclass(frozen=True)
class RandomStart:
    sample: Traced
    keys: Streams

    @property
    def state(self) -> jax.ShapeDtypeStruct:
        return self.sample.output

    def for_paths(self, paths: range) -> "RandomStart":
        return RandomStart(self.sample, self.keys.for_paths(paths))

    def draw(self) -> Array:
        return jax.vmap(self.sample)(self.keys.start_keys())


def read_start(x0: Any, keys: Streams | None) -> Start:
    start: Start
    if callable(x0):
        if keys is None:
            raise ValueError("A random start needs a `key`.")
        one_key = jax.ShapeDtypeStruct((), jax.random.key_dtype("threefry2x32"))
        with explained_errors("The function x0", "a JAX key"):
            start = RandomStart(trace(lambda key: jnp.asarray(x0(key)), one_key), keys)
    elif isinstance(x0, PerPath):
        start = FixedStart(real_array("x0", x0.values))
    else:
        start = FixedStart(real_array("x0", x0)[None])
    shape = start.state.shape
    if len(shape) > 1 or 0 in shape:
        raise ValueError(
            f"A state is a scalar or a vector, but x0 gives one of shape {shape}. "
            "For one start for each path, pass PerPath(starts)."
        )
    return start


def real_array(name: str, value: Any) -> AnyArray:
    """A user's numbers as an array. They must be finite, where that can be known."""
    array = jnp.asarray(value) if is_traced(value) else np.asarray(value)
    if jnp.iscomplexobj(array):
        raise ValueError(f"{name} is complex. {SPLIT_COMPLEX}")
    if isinstance(array, np.ndarray):
        if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
            raise ValueError(f"{name} must hold numbers, not {value!r}.")
        if not np.isfinite(array).all() or np.ma.is_masked(value):
            raise ValueError(
                f"{name} must be finite, but it holds NaN, infinity or a masked value."
            )
    return array
