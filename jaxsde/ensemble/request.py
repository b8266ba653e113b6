"""Turns the arguments of `simulate` into a task, or into an error that says what to change."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.noise import MOST_PATHS, GeneratedNoise, NoiseSource, SuppliedNoise
from jaxsde.ensemble.recorders.kramers_moyal import KramersMoyalRecorder
from jaxsde.ensemble.recorders.protocol import Recorder, check_every
from jaxsde.ensemble.run import UNNAMED
from jaxsde.ensemble.schemes import Scheme
from jaxsde.ensemble.starts import FixedStart, read_start, real_array
from jaxsde.ensemble.task import Task, Timing
from jaxsde.model.advice import require_indices_in_range
from jaxsde.model.noise_forms import Shape, brownian_shape
from jaxsde.model.per_path import PerPath, map_per_path, per_path_arrays
from jaxsde.model.sde import SDE
from jaxsde.moments.accumulator import KramersMoyal
from jaxsde.numerics.arguments import whole_number
from jaxsde.numerics.arrays import is_floating, namespace
from jaxsde.numerics.index import WideIndex
from jaxsde.numerics.keys import key_words
from jaxsde.numerics.machine import default_device
from jaxsde.numerics.philox import round_keys
from jaxsde.numerics.precision import full_matmul_precision
from jaxsde.numerics.tracing import Traced, trace

_MOST_PATHS_IN_ONE_CALL = 2**31 - 1


def read_recorders(record: Any, clock: Clock, n_paths: int) -> dict[str, Recorder]:
    recorders = dict(record) if isinstance(record, Mapping) else {UNNAMED: record}
    for name, recorder in recorders.items():
        if isinstance(recorder, KramersMoyal):
            # It has a probe in place of `update`.
            recorder = KramersMoyalRecorder(recorder, clock, n_paths)  # type: ignore[abstract]
            recorders[name] = recorder
        is_recorder = isinstance(recorder, Recorder) and hasattr(recorder, "every")
        if isinstance(recorder, type) or not is_recorder:
            raise ValueError(
                f"`record` takes a recorder, such as Moments(), or a dict of them, not "
                f"{recorder!r}. A recorder has `every`, `init`, `update` and `finish`."
            )
        check_every(recorder.every)
        if not isinstance(name, str):
            raise ValueError(f"The names of recorders must be strings, not {name!r}.")
    return recorders


def count_paths(n_paths: Any, model: SDE, x0: Any) -> int | None:
    """The number of paths that `n_paths` and all `PerPath` values agree on, if any is given."""
    if n_paths is not None:
        n_paths = whole_number("n_paths", n_paths, 1, _MOST_PATHS_IN_ONE_CALL)
    marked = {name: per_path_arrays(value) for name, value in model.params.items()}
    shapes = [(name, np.shape(array)) for name, arrays in marked.items() for array in arrays]
    if isinstance(x0, PerPath):
        shapes.append(("x0", real_array("x0", x0.values).shape))
    for name, shape in shapes:
        if n_paths is None and shape and shape[0]:
            n_paths = shape[0]
        if shape[:1] != (n_paths,):
            raise ValueError(
                f"{name} is marked PerPath and has shape {shape}, but its first axis must hold "
                f"one value for each of the {n_paths or ''} paths."
            )
    return n_paths


def read_devices(devices: Any) -> list[jax.Device]:
    if devices is None:
        return [default_device()]
    is_list = isinstance(devices, Sequence) and all(isinstance(d, jax.Device) for d in devices)
    if not is_list or len({device.platform for device in devices}) != 1:
        raise ValueError(f"devices must be a list of JAX devices of one platform, not {devices!r}.")
    return list(devices)


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `simulate` that decide its result."""

    model: SDE
    x0: Any
    clock: Clock
    n_paths: int | None
    first_path: int
    key: Any
    increments: Any
    scheme: Scheme
    recorders: tuple[Recorder, ...]

    def declares(self, flag: str) -> bool:
        """Whether the model or a recorder sets an optional attribute."""
        return any(getattr(each, flag, False) for each in (self.model, *self.recorders))

    def task(self, *, force_float64: bool) -> Task:
        """The task of all paths, as yet without recorders."""
        count = self.n_paths or 1
        first = WideIndex.of(whole_number("first_path", self.first_path, 0, MOST_PATHS - count))
        generated = None
        if self.key is not None:
            generated = GeneratedNoise(round_keys(key_words(self.key)), first, count)
        start = read_start(self.x0, generated)
        inputs = start.state if callable(self.x0) else self.x0, self.model.params, self.increments
        dtype = np.dtype(np.float64) if force_float64 else _common_dtype(inputs)
        if isinstance(start, FixedStart):
            start = FixedStart(_cast("x0", start.values, dtype))
        params = {name: _cast(name, value, dtype) for name, value in self.model.params.items()}
        x = jax.ShapeDtypeStruct(start.state.shape, dtype)
        coefficients = _trace_model(self.model, params, x)
        shape = brownian_shape(x.shape, coefficients.output[1].shape)
        noise: NoiseSource
        if self.increments is not None:
            noise = _supplied_noise(self.increments, self.clock, self.n_paths, shape, dtype)
        elif generated is not None:
            noise = dataclasses.replace(generated, n_components=math.prod(shape))
        else:
            raise ValueError("Pass a `key`, such as key=0, or the Brownian `increments`.")
        timing = Timing.of(self.clock, dtype)
        return Task(coefficients, params, start, noise, timing, self.scheme, count)


def _common_dtype(inputs: Any) -> np.dtype:
    """The widest float among the arrays. Python numbers follow them, or else JAX's default."""
    typed = [
        leaf.dtype
        for leaf in jax.tree.leaves(inputs)
        if hasattr(leaf, "dtype") and is_floating(leaf) and not getattr(leaf, "weak_type", False)
    ]
    wide = not typed or np.float64 in typed
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def _cast(name: str, tree: Any, dtype: np.dtype) -> Any:
    """Put a pytree's floats in the run's dtype, unless that would make them zero or infinite."""

    def cast(leaf: Any) -> Any:
        array = namespace(leaf).asarray(leaf)
        if not is_floating(array) or array.dtype == dtype:
            return array
        if isinstance(array, np.ndarray):
            size, limits = np.abs(array).max(initial=0, where=np.isfinite(array)), np.finfo(dtype)
            if size and not float(limits.tiny) <= float(size) <= float(limits.max):
                raise ValueError(
                    f"{name} is of size {size:.3g}, which {dtype} cannot hold. "
                    "Change its unit, or set jax_enable_x64."
                )
        return array.astype(dtype)

    return jax.tree.map(cast, tree)


def _trace_model(model: SDE, params: dict[str, Any], x: jax.ShapeDtypeStruct) -> Traced:
    def one_path(values: Any) -> Any:
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), values)

    with full_matmul_precision():
        traced = trace(
            lambda x, t, params: model.with_params(**params).coefficients(x, t),
            x,
            jax.ShapeDtypeStruct((), x.dtype),
            map_per_path(one_path, params),
        )
    hint = f"Indices count from 0, and x0 gives the state the shape {x.shape}."
    require_indices_in_range(traced, "The model", hint)
    return traced


def _supplied_noise(
    increments: Any, clock: Clock, n_paths: int | None, shape: Shape, dtype: np.dtype
) -> SuppliedNoise:
    array = real_array("increments", increments)
    expected = (clock.n_steps, *(() if n_paths is None else (n_paths,)), *shape)
    if array.shape != expected:
        raise ValueError(
            f"increments has shape {array.shape}, but this run needs {expected}: the steps, then "
            "the paths if n_paths is given, then the Brownian motions if the state is a vector."
        )
    return SuppliedNoise(array.astype(dtype, copy=False).reshape(clock.n_steps, n_paths or 1, -1))
