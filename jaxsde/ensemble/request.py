"""Turns the arguments of `simulate` into a task, or into an error that says what to change."""

import dataclasses
import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsde.ensemble.boundaries import Absorbing, Periodic, Sides, read_boundaries
from jaxsde.ensemble.followers.targets import Levels
from jaxsde.ensemble.jumps import Jumps
from jaxsde.ensemble.noise import Noise
from jaxsde.ensemble.recorders.functionals import Functional
from jaxsde.ensemble.recorders.kramers_moyal import KramersMoyalRecorder
from jaxsde.ensemble.recorders.protocol import Recorder, Sample, check_every
from jaxsde.ensemble.run import UNNAMED
from jaxsde.ensemble.schemes import scheme_named
from jaxsde.ensemble.schemes.colored import Colored
from jaxsde.ensemble.schemes.protocol import Scheme
from jaxsde.ensemble.scope import Scope
from jaxsde.ensemble.starts import FixedStart, read_start, real_array
from jaxsde.ensemble.streams import MOST_PATHS, Streams
from jaxsde.ensemble.task import Task, Timing
from jaxsde.ensemble.walls import Walls
from jaxsde.model.driven import DrivenSDE
from jaxsde.model.noise_forms import Shape
from jaxsde.model.per_path import PerPath, per_path_arrays
from jaxsde.moments.accumulator import KramersMoyal
from jaxsde.numerics.arguments import whole_number
from jaxsde.numerics.arrays import is_floating, is_traced, namespace
from jaxsde.numerics.index import WideIndex
from jaxsde.numerics.keys import key_words
from jaxsde.numerics.philox import round_keys


def read_recorders(record: Any, sample: Sample) -> dict[str, Recorder]:
    recorders = dict(record) if isinstance(record, Mapping) else {UNNAMED: record}
    for name, recorder in recorders.items():
        if isinstance(recorder, KramersMoyal):
            # It has a probe in place of `update`.
            recorder = KramersMoyalRecorder(recorder, sample)  # type: ignore[abstract]
        is_recorder = isinstance(recorder, Recorder) and hasattr(recorder, "every")
        if isinstance(recorder, type) or not is_recorder:
            raise ValueError(
                f"`record` takes a recorder, such as Moments(), or a dict of them, not "
                f"{recorder!r}. A recorder has `every`, `init`, `update` and `finish`."
            )
        check_every(recorder.every)
        if not isinstance(name, str):
            raise ValueError(f"The names of recorders must be strings, not {name!r}.")
        recorders[name] = recorder.for_run(sample) if hasattr(recorder, "for_run") else recorder
    return recorders


def read_sweep(sweep: Any, model: DrivenSDE) -> dict[str, Any] | None:
    if sweep is None:
        return None
    if not (isinstance(sweep, Mapping) and sweep):
        raise ValueError(f"`sweep` takes a dict of parameters and their values, not {sweep!r}.")
    given = {name: list(v) if isinstance(v, range | tuple) else v for name, v in sweep.items()}
    values = model.with_params(**given).params
    lengths: set[int] = set()
    for name in sweep:
        if per_path_arrays((values[name], model.params[name])):
            raise ValueError(f"The parameter {name!r} cannot be both swept and PerPath.")
        values[name] = jax.tree.map(partial(_swept_array, name), model.params[name], values[name])
        lengths.update(map(len, jax.tree.leaves(values[name])))
    if len(lengths) > 1:
        raise ValueError(
            f"Swept parameters change together, but have {sorted(lengths)} values. "
            "For all combinations, pass the raveled results of np.meshgrid."
        )
    return {name: values[name] for name in sweep}


def _swept_array(name: str, one: Any, values: Any) -> Any:
    array = real_array(name, values)
    if array.shape[1:] != np.shape(one) or not array.ndim or not len(array):
        raise ValueError(
            f"The parameter {name!r} has shape {np.shape(one)}, so a sweep needs such values along "
            f"a first axis, not an array of shape {array.shape}."
        )
    is_float = jnp.issubdtype(jnp.result_type(one), jnp.floating)
    return array.astype(float) if is_float and not is_floating(array) else array


def count_paths(n_paths: Any, model: DrivenSDE, x0: Any) -> int | None:
    """The number of paths that `n_paths` and all `PerPath` values agree on, if any is given."""
    if n_paths is not None:
        n_paths = whole_number("n_paths", n_paths, 1, MOST_PATHS)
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


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `simulate` that decide its result."""

    model: DrivenSDE
    x0: Any
    sample: Sample
    key: Any
    scheme: str
    recorders: dict[str, Recorder]
    boundary: Any = None
    first_path: int = 0
    increments: Any = None
    sweep: dict[str, Any] | None = None
    substeps: int | None = None  # Follow the Brownian paths of a run with steps this much shorter.

    def declares(self, flag: str) -> bool:
        """Whether the model or a recorder sets an optional attribute."""
        return any(getattr(each, flag, False) for each in (self.model, *self.recorders.values()))

    def task(self, *, force_float64: bool) -> Task:
        """The task of all paths, as yet without probes."""
        streams = self._streams()
        scope = self._scope(streams, force_float64)
        dtype, model, chosen = scope.x.dtype, self.model, scheme_named(self.scheme)
        scheme = Colored.replacing(chosen) if model.is_colored else chosen.accepting(scope)
        sides = read_boundaries(self.boundary, scope.x.shape)
        walls = Walls.of(sides, dtype)
        start = scope.start
        is_known = isinstance(start, FixedStart) and not is_traced(start)
        if walls and is_known and np.any(walls.excludes(*jax.tree.leaves(start))):
            raise ValueError(f"x0 lies beyond a reflecting wall of {self.boundary}.")
        functionals = (each for each in self.recorders.values() if isinstance(each, Functional))
        followers = [each.follower(scope, walls) for each in functionals]
        followers += _absorbers(sides[Absorbing], dtype) if Absorbing in sides else []
        starts = (
            jax.eval_shape(each.start, scope.x, scope.t, scope.path_params) for each in followers
        )
        task = Task(
            coefficients=scope.coefficients,
            params=scope.params,
            start=scope.start,
            noise=self._noise(scope, streams, scheme, followers),
            timing=Timing.of(scope.clock, dtype),
            scheme=scheme,
            walls=walls,
            jumps=model.jumps and Jumps.of(model.jumps, scope),
            followers=tuple(followers),
            tally_shapes=tuple(each.shape for each in starts),
            n_paths=self.sample.n_paths or 1,
            swept=self.sweep and {name: _cast(name, v, dtype) for name, v in self.sweep.items()},
        )
        estimates = any(isinstance(each, KramersMoyalRecorder) for each in self.recorders.values())
        if estimates and (task.stoppers or task.swept or Periodic in sides):
            raise ValueError(
                "A KramersMoyal recorder takes no sweep, and would read a stop or a periodic "
                "boundary as motion. Store the paths, and pass the run, run.at(i) or the unwrapped "
                "paths to kramers_moyal."
            )
        return task

    def _streams(self) -> Streams | None:
        count, antithetic = self.sample.n_paths or 1, self.sample.antithetic
        first = whole_number("first_path", self.first_path, 0, MOST_PATHS - count)
        if antithetic and (count % 2 or first % 2 or self.increments is not None):
            raise ValueError(
                "Antithetic paths come in pairs, so they need an even n_paths and first_path, "
                "and no `increments`."
            )
        if self.key is None:
            return None
        return Streams(round_keys(key_words(self.key)), WideIndex.of(first), count, antithetic)

    def _scope(self, streams: Streams | None, force_float64: bool) -> Scope:
        start, params = read_start(self.x0, streams), self.model.params
        inputs = start.state if callable(self.x0) else self.x0, params, self.increments, self.sweep
        dtype = np.dtype(np.float64) if force_float64 else _common_dtype(inputs)
        if isinstance(start, FixedStart):
            start = FixedStart(_cast("x0", start.values, dtype))
        params = {name: _cast(name, value, dtype) for name, value in params.items()}
        x = jax.ShapeDtypeStruct(start.state.shape, dtype)
        return Scope(self.model, params, start, x, self.sample.clock)

    def _noise(
        self, scope: Scope, streams: Streams | None, scheme: Scheme, followers: list[Any]
    ) -> Noise:
        shape, increments = scope.brownian_shape, None
        needs = scheme.needs(math.prod(shape))
        needs = needs._replace(
            excess=scope.x.size * any(each.uses_bridge for each in followers),
            dice=needs.dice or self.model.jumps is not None,
        )
        if self.increments is not None:
            increments = _supplied(self.increments, self.sample, shape, scope.x.dtype)
        if streams is None and increments is None:
            raise ValueError("Pass a `key`, such as key=0, or the Brownian `increments`.")
        if streams is None and any(needs):
            raise ValueError(
                "This run draws more than Brownian increments, for its scheme, its bridges or its "
                "model. Pass a `key` beside the `increments`."
            )
        substeps = None if self.substeps is None else np.uint32(self.substeps)
        return Noise(streams, increments, substeps, math.prod(shape), needs)


def _absorbers(sides: Sides, dtype: np.dtype) -> list[Levels]:
    def level(value: float) -> Any:
        return dtype.type(value) if math.isfinite(value) else None

    pairs = enumerate(zip(*map(np.ravel, sides), strict=True))
    return [
        Levels(True, True, level(low), level(high), axis)
        for axis, (low, high) in pairs
        if math.isfinite(low) or math.isfinite(high)
    ]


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


def _supplied(increments: Any, sample: Sample, shape: Shape, dtype: np.dtype) -> Any:
    array, n_steps, n_paths = (
        real_array("increments", increments),
        sample.clock.n_steps,
        sample.n_paths,
    )
    expected = (n_steps, *(() if n_paths is None else (n_paths,)), *shape)
    if array.shape != expected:
        raise ValueError(
            f"increments has shape {array.shape}, but this run needs {expected}: the steps, then "
            "the paths if n_paths is given, then the Brownian motions if the state is a vector."
        )
    return array.astype(dtype, copy=False).reshape(n_steps, n_paths or 1, -1)
