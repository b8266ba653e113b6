"""numba on a workload: fastmath, no GIL, and for each thread NumPy's fastest generator."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numpy.random import SFC64, Generator

from benchmarks.workloads import DT, Runner, Workload
from jaxsde.numerics.machine import core_count

compiled = numba.njit(fastmath=True, nogil=True)

# Each kernel advances the states `x` in place. `s` is sigma times the root of the step.


@compiled
def double_well(rng: Generator, x: np.ndarray, n_steps: int, a: float, s: float) -> None:
    for _ in range(n_steps):
        for i in range(len(x)):
            v = x[i]
            x[i] = v + (a * v - v * v * v) * DT + s * rng.standard_normal()


@compiled
def lorenz(rng: Generator, x: np.ndarray, n_steps: int, a: float, s: float) -> None:
    for i in range(len(x)):
        u, v, w = x[i, 0], x[i, 1], x[i, 2]
        for _ in range(n_steps):
            u, v, w = (
                u + 10 * (v - u) * DT + s * rng.standard_normal(),
                v + (u * (a - w) - v) * DT + s * rng.standard_normal(),
                w + (u * v - 8 / 3 * w) * DT + s * rng.standard_normal(),
            )
        x[i, 0], x[i, 1], x[i, 2] = u, v, w


@compiled
def lorenz_96(rng: Generator, x: np.ndarray, n_steps: int, a: float, s: float) -> None:
    d = x.shape[1]
    ring = np.empty(d + 3)
    for i in range(len(x)):
        row = x[i]
        for _ in range(n_steps):
            for k in range(d):
                ring[k + 2] = row[k]
            ring[0], ring[1], ring[d + 2] = row[d - 2], row[d - 1], row[0]
            for k in range(d):
                drift = (ring[k + 3] - ring[k]) * ring[k + 1] - ring[k + 2] + a
                row[k] += drift * DT + s * rng.standard_normal()


@compiled
def stored_paths(rng: Generator, x: np.ndarray, lo: int, hi: int, a: float, s: float) -> None:
    for step in range(1, len(x)):
        before, after = x[step - 1, lo:hi], x[step, lo:hi]
        for i in range(hi - lo):
            v = before[i]
            after[i] = v + (a * v - v * v * v) * DT + s * rng.standard_normal()


@compiled
def stored_path(rng: Generator, x: np.ndarray, lo: int, hi: int, a: float, s: float) -> None:
    v = float(x[0, lo])
    for step in range(1, len(x)):
        v += (a * v - v * v * v) * DT + s * rng.standard_normal()
        x[step, lo] = v


def numba_runner(work: Workload) -> Runner | None:
    if work.output == "gradient":
        return None
    model, n_threads = work.model, min(core_count(), work.n_paths)
    arguments = model.a, model.sigma * DT**0.5
    kernel = {"double_well": double_well, "lorenz": lorenz, "lorenz_96": lorenz_96}[
        model.drift.__name__
    ]
    storing_kernel = stored_paths if work.n_paths > 1 else stored_path
    pool = ThreadPoolExecutor(n_threads)

    def run(seed: int) -> np.ndarray:
        if work.output == "paths":
            x = np.empty((work.n_steps + 1, work.n_paths), np.float32)
            x[0] = model.x0
        else:
            x = np.full((work.n_paths, *model.x0.shape), model.x0, np.float64)

        def advance(thread: int) -> None:
            rng = Generator(SFC64([seed, thread]))
            lo, hi = (work.n_paths * i // n_threads for i in (thread, thread + 1))
            if work.output == "paths":
                storing_kernel(rng, x, lo, hi, *arguments)
            else:
                kernel(rng, x[lo:hi], work.n_steps, *arguments)

        list(pool.map(advance, range(n_threads)))
        return x

    return run
