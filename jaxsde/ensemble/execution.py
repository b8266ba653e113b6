"""Runs a request: on concrete values, or inside the caller's transformation."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsde.ensemble.memory import Output
from jaxsde.ensemble.outcome import Outcome
from jaxsde.ensemble.report import make_run
from jaxsde.ensemble.request import Request
from jaxsde.ensemble.run import Run
from jaxsde.ensemble.sharding import run_sharded
from jaxsde.ensemble.spreading import Options, Spread
from jaxsde.ensemble.task import Task
from jaxsde.ensemble.transformed import run_transformed
from jaxsde.numerics.arrays import is_staging, is_traced, narrowed
from jaxsde.numerics.devices import traced_devices
from jaxsde.numerics.machine import default_device

_MOST_TRANSFORMED_PATHS = 2**31 - 1
QUIETLY = Options(progress=False, keep_final=True)


def execute(request: Request, options: Options = QUIETLY) -> tuple[Run, bool]:
    """The run, and whether a path is known to have failed."""
    report = partial(make_run, recorders=request.recorders, sample=request.sample)
    outcomes = _outcomes(request, options)
    if isinstance(outcomes, Outcome):
        return (jax.vmap(report) if request.sweep else report)(outcomes), False
    runs = list(map(report, outcomes))
    run: Any = jax.tree.map(lambda *each: np.stack(each), *runs) if request.sweep else runs[0]
    return run, any(each.failures.total for each in outcomes)


def _outcomes(
    request: Request, options: Options, *, force_float64: bool = False
) -> Outcome | list[Outcome]:
    """A list, with one for each value of a sweep, unless the run is transformed."""
    clock = request.sample.clock
    task = request.task(force_float64=force_float64)
    is_transformed = is_staging() or is_traced(task)
    fits = task.dtype != np.float32 or clock.fits_float32(uses_time=request.declares("uses_time"))
    wants_float64 = not fits or (task.dtype == np.float32 and request.declares("needs_float64"))
    if wants_float64 and not is_transformed:
        with jax.enable_x64(True):
            return narrowed(_outcomes(request, options, force_float64=True))

    if not is_transformed:
        spread = Spread.of(request, task, options)
        if not is_traced(spread.tiling.largest.probes):
            return spread.run()
    # `force_float64` is set here only if a recorder alone holds what is traced.
    if force_float64 or not fits:
        raise ValueError(
            f"float32 cannot resolve steps of {clock.dt:g} between t = {clock.t0:g} and "
            f"{clock.t_end:g}. Under jit, vmap or grad, set jax_enable_x64 and pass a float64 "
            "x0, or choose the origin and unit of time to suit the run."
        )
    return _transformed(request, task, options)


def _transformed(request: Request, task: Task, options: Options) -> Outcome:
    clock, recorders = request.sample.clock, list(request.recorders.values())
    if options.checkpoint is not None:
        raise ValueError("A run under jit, vmap or grad cannot be saved. Leave out `checkpoint`.")
    if task.n_paths > _MOST_TRANSFORMED_PATHS:
        raise ValueError(
            f"Under jit, vmap or grad, n_paths is at most {_MOST_TRANSFORMED_PATHS:,}."
        )
    devices = traced_devices(options.devices) or (default_device(),)
    whole = task.observed_by(recorders)
    local = next((each for each in devices if each in jax.local_devices(backend=each.client)), None)
    Output.of(task, whole, recorders, clock, 1).times(1 / len(devices)).require(local)
    run = partial(run_transformed, clock=clock, device=devices[0])
    outcome = run(whole) if options.devices is None else run_sharded(run, task, recorders, devices)
    return outcome if options.keeps_ends(recorders) else outcome._replace(ends=None)
