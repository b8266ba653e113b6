"""The entry point of simulation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.concrete import run_concrete
from jaxsde.ensemble.loop import Outcome
from jaxsde.ensemble.memory import check_memory
from jaxsde.ensemble.recorders.paths import Paths
from jaxsde.ensemble.recorders.protocol import Recorder
from jaxsde.ensemble.report import make_run
from jaxsde.ensemble.request import Request, count_paths, read_devices, read_recorders
from jaxsde.ensemble.run import Run
from jaxsde.ensemble.schemes import scheme_named
from jaxsde.ensemble.tiles import Tiling
from jaxsde.ensemble.transformed import run_transformed
from jaxsde.model.per_path import PerPath
from jaxsde.model.sde import SDE
from jaxsde.moments.accumulator import KramersMoyal
from jaxsde.numerics.arrays import is_staging, is_traced, narrowed

_EVERY_STEP = Paths()


def simulate(
    model: SDE,
    x0: ArrayLike | Sequence[float] | PerPath | Callable[[Array], Any],
    t_end: float,
    dt: float,
    *,
    n_paths: int | None = None,
    key: int | Array | None = None,
    t0: float = 0.0,
    record: Recorder | KramersMoyal | Mapping[str, Recorder | KramersMoyal] = _EVERY_STEP,
    scheme: str = "euler",
    increments: ArrayLike | None = None,
    first_path: int = 0,
    devices: Sequence[jax.Device] | None = None,
    progress: bool | None = None,
) -> Run:
    """Simulate paths of a model. It works under `jit`, `vmap` and `grad`.

    Args:
        model: The equation.
        x0: The start, a scalar or a vector, which sets the state's shape. `PerPath(starts)` gives
            one to each path, and a function of a JAX key draws one for each path.
        t_end: The end. If `dt` does not divide the span, the last step is shorter.
        dt: The step.
        n_paths: The number of paths. Without it or a `PerPath`, results have no path axis.
        key: An integer or a JAX key. A path's noise depends only on the key, the path's index,
            the step and the component.
        t0: The time of the start.
        record: A recorder, or a dict of them by name. The default stores every step.
        scheme: The name of the scheme.
        increments: Brownian increments to use in place of generated ones, of shape
            `(steps, paths, motions)`, less the axes that the run does not have.
        first_path: The index of the first path, for a study that is split over several calls.
        devices: JAX devices over which to spread the paths, outside transformations.
        progress: Whether to show a progress bar. By default, a long run on a terminal does.

    >>> import jaxsde as js
    >>> run = simulate(js.SDE(lambda x: -x, 1.0), x0=0.0, t_end=1.0, dt=0.01, n_paths=8, key=0)
    >>> run.t.shape, run.x.shape, run.final.shape
    ((101,), (101, 8), (8,))
    """
    if not isinstance(model, SDE):
        raise ValueError(f"The model must be an SDE, as in SDE(drift, noise), not {model!r}.")
    clock, n_paths = Clock.between(t0, t_end, dt), count_paths(n_paths, model, x0)
    recorders = read_recorders(record, clock, n_paths or 1)
    request = Request(
        model=model,
        x0=x0,
        clock=clock,
        n_paths=n_paths,
        first_path=first_path,
        key=key,
        increments=increments,
        scheme=scheme_named(scheme),
        recorders=tuple(recorders.values()),
    )
    outcome = _run(request, devices, progress)
    return make_run(outcome, recorders, clock, has_path_axis=n_paths is not None)


def _run(
    request: Request,
    devices: Sequence[jax.Device] | None,
    progress: bool | None,
    *,
    force_float64: bool = False,
) -> Outcome:
    clock, recorders = request.clock, request.recorders
    task = request.task(force_float64=force_float64)
    is_transformed = is_staging() or is_traced(task)
    fits = task.dtype != np.float32 or clock.fits_float32(uses_time=request.declares("uses_time"))
    wants_float64 = not fits or (task.dtype == np.float32 and request.declares("needs_float64"))
    if wants_float64 and not is_transformed:
        with jax.enable_x64(True):
            return narrowed(_run(request, devices, progress, force_float64=True))

    tiling = Tiling.of(task, recorders, clock, read_devices(devices))
    check_memory(tiling, recorders, clock)
    is_transformed = is_transformed or is_traced(tiling.probes)
    # `force_float64` is then set only if a recorder alone holds what is traced.
    if is_transformed and (force_float64 or not fits):
        raise ValueError(
            f"float32 cannot resolve steps of {clock.dt:g} between t = {clock.t0:g} and "
            f"{clock.t_end:g}. Under jit, vmap or grad, set jax_enable_x64 and pass a float64 "
            "x0, or choose the origin and unit of time to suit the run."
        )

    if not is_transformed:
        return run_concrete(tiling, recorders, clock, progress)
    if devices is not None:
        raise ValueError("Under jit, vmap or grad the caller places the work. Leave out `devices`.")
    return run_transformed(task.observed_by(recorders), clock)
