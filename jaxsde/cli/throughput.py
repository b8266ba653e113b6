"""Times `simulate` on one size of ensemble."""

import statistics
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.ensemble.recorders.paths import Final
from jaxsde.ensemble.simulate import simulate
from jaxsde.model.sde import SDE
from jaxsde.numerics.devices import read_devices
from jaxsde.numerics.machine import peak_memory

_DT = 1e-3
_WARM_RUNS = 3, 15  # The least and the most.
_WARM_SECONDS = 1.0


class Case(NamedTuple):
    paths: int
    dimension: int
    precision: str
    steps: int


def coupled_wells(x: Array) -> Array:
    """A ring of double wells, each pulled toward the one before it."""
    return x - x**3 + (0.1 * (jnp.roll(x, 1) - x) if x.ndim else 0)


def measure(case: Case) -> dict[str, float]:
    """The peak memory is that of the process so far, so larger cases should follow smaller ones."""
    model = SDE(coupled_wells, 0.5)
    x0 = np.full(case.dimension if case.dimension > 1 else (), 0.5, case.precision)
    devices = read_devices(None)  # Starting them is no part of the first run.

    def seconds(key: int) -> float:
        started = time.perf_counter()
        with jax.enable_x64(case.precision == "float64"):
            span = case.steps * _DT, _DT
            run = simulate(
                model, x0, *span, n_paths=case.paths, key=key, record=Final(), progress=False
            )
        run.final.block_until_ready()
        return time.perf_counter() - started

    first, warm = seconds(0), list[float]()
    least, most = _WARM_RUNS
    while len(warm) < (most if sum(warm) < _WARM_SECONDS else least):
        warm.append(seconds(len(warm) + 1))
    median = statistics.median(warm)
    return {
        "path_steps_per_second": case.paths * case.steps / median,
        "seconds": median,
        "compile_seconds": max(first - median, 0.0),
        "peak_bytes": max(map(peak_memory, devices)),
    }
