"""The entry point of simulation."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from jaxsde.ensemble.boundaries import Boundary
from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.execution import execute
from jaxsde.ensemble.recorders.paths import Paths
from jaxsde.ensemble.recorders.protocol import Recorder, Sample
from jaxsde.ensemble.report import warn_of_failures
from jaxsde.ensemble.request import Request, count_paths, read_recorders, read_sweep
from jaxsde.ensemble.run import Run
from jaxsde.ensemble.spreading import Options
from jaxsde.model.driven import DrivenSDE
from jaxsde.model.per_path import PerPath
from jaxsde.model.sde import SDE
from jaxsde.moments.accumulator import KramersMoyal

_EVERY_STEP = Paths()


def simulate(
    model: SDE | DrivenSDE,
    x0: ArrayLike | Sequence[float] | PerPath | Callable[[Array], Any],
    t_end: float,
    dt: float,
    *,
    n_paths: int | None = None,
    key: int | Array | None = None,
    t0: float = 0.0,
    record: Recorder | KramersMoyal | Mapping[str, Recorder | KramersMoyal] = _EVERY_STEP,
    scheme: str = "euler",
    boundary: Boundary | Sequence[Boundary] | None = None,
    sweep: Mapping[str, Any] | None = None,
    antithetic: bool = False,
    increments: ArrayLike | None = None,
    first_path: int = 0,
    devices: Sequence[jax.Device] | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    keep_final: bool | None = None,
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
        scheme: A name in `SCHEMES`. It changes the error, and never the process.
        boundary: `Reflecting`, `Absorbing` or `Periodic`, or a list of them.
        sweep: Values for some parameters, by name. All values get the same noise, and every
            array of the result gains a first axis for them.
        antithetic: Whether each odd path mirrors the Brownian motion of the one before it.
        increments: Brownian increments to use in place of generated ones, of shape
            `(steps, paths, motions)`, less the axes that the run does not have.
        first_path: The index of the first path, for a study that is split over several calls.
        devices: JAX devices over which to spread the paths, on one host or on several. Outside
            transformations, the default is all local accelerators.
        progress: Whether to show a progress bar. By default, a long run on a terminal does.
        checkpoint: A folder in which the run is saved as it goes. The same call resumes from it.
        keep_final: Whether to keep each path's end, where all recorders are statistics. By default
            they are kept if they fit in memory.

    >>> import jaxsde as js
    >>> run = simulate(js.SDE(lambda x: -x, 1.0), x0=0.0, t_end=1.0, dt=0.01, n_paths=8, key=0)
    >>> run.t.shape, run.x.shape, run.final.shape
    ((101,), (101, 8), (8,))
    """
    driven = DrivenSDE.of(model)
    sample = Sample(
        Clock.between(t0, t_end, dt), count_paths(n_paths, driven, x0), bool(antithetic)
    )
    request = Request(
        model=driven,
        x0=x0,
        sample=sample,
        key=key,
        scheme=scheme,
        recorders=read_recorders(record, sample),
        boundary=boundary,
        first_path=first_path,
        increments=increments,
        sweep=read_sweep(sweep, driven),
    )
    run, has_failures = execute(request, Options(devices, progress, checkpoint, keep_final))
    if has_failures:
        warn_of_failures(run)
    return run
