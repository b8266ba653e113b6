"""Runs a request: on concrete values, or inside the caller's transformation."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsde.ensemble.concrete import run_concrete
from jaxsde.ensemble.loop import Outcome
from jaxsde.ensemble.memory import check_memory
from jaxsde.ensemble.report import make_run
from jaxsde.ensemble.request import Request, read_devices
from jaxsde.ensemble.run import Run
from jaxsde.ensemble.tiles import Tiling
from jaxsde.ensemble.transformed import run_transformed
from jaxsde.numerics.arrays import is_staging, is_traced, narrowed


def execute(
    request: Request, devices: Sequence[jax.Device] | None, progress: bool | None
) -> tuple[Run, bool]:
    """The run, and whether a path is known to have failed."""
    report = partial(make_run, recorders=request.recorders, sample=request.sample)
    outcomes = _outcomes(request, devices, progress)
    if isinstance(outcomes, Outcome):
        return (jax.vmap(report) if request.sweep else report)(outcomes), False
    runs = list(map(report, outcomes))
    run: Any = jax.tree.map(lambda *each: np.stack(each), *runs) if request.sweep else runs[0]
    return run, any(each.first_failure_step < np.inf for each in outcomes)


def _outcomes(
    request: Request,
    devices: Sequence[jax.Device] | None,
    progress: bool | None,
    *,
    force_float64: bool = False,
) -> Outcome | list[Outcome]:
    """A list, with one for each value of a sweep, unless the run is transformed."""
    clock, recorders = request.sample.clock, list(request.recorders.values())
    task = request.task(force_float64=force_float64)
    is_transformed = is_staging() or is_traced(task)
    fits = task.dtype != np.float32 or clock.fits_float32(uses_time=request.declares("uses_time"))
    wants_float64 = not fits or (task.dtype == np.float32 and request.declares("needs_float64"))
    if wants_float64 and not is_transformed:
        with jax.enable_x64(True):
            return narrowed(_outcomes(request, devices, progress, force_float64=True))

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
