"""numba on first passages and sweeps of the double well, each written in two ways."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.random import SFC64, Generator

from benchmarks.numba_runner import compiled, double_well
from benchmarks.workloads import DT, Runner
from jaxsde.numerics.machine import core_count

PASSAGE_DT = 0.01
SIGMA = 0.5
_FAR = 20.0  # A crossing is not drawn when its probability is below exp(-20).

# The passage kernels fill in the times at which paths from -1 first reach 0.


@compiled
def passage_by_path(rng: Generator, times: np.ndarray, n_steps: int, stop: bool) -> None:
    for i in range(len(times)):
        x = -1.0
        for step in range(n_steps):
            y = x + (x - x * x * x) * PASSAGE_DT + SIGMA * PASSAGE_DT**0.5 * rng.standard_normal()
            exponent = 2 * x * y / (SIGMA**2 * PASSAGE_DT)
            if exponent < _FAR and times[i] < 0 and rng.standard_exponential() > exponent:
                times[i] = (step + 0.5) * PASSAGE_DT
                if stop:
                    break
            x = y


@compiled
def passage_by_step(rng: Generator, times: np.ndarray, n_steps: int, stop: bool) -> None:
    """Independent paths hide each other's latency. One that stops gives its place to the last."""
    states, paths, running = np.full(len(times), -1.0), np.arange(len(times)), len(times)
    for step in range(n_steps):
        for i in range(running - 1, -1, -1):
            x = states[i]
            y = x + (x - x * x * x) * PASSAGE_DT + SIGMA * PASSAGE_DT**0.5 * rng.standard_normal()
            states[i], exponent = y, 2 * x * y / (SIGMA**2 * PASSAGE_DT)
            if exponent < _FAR and times[paths[i]] < 0 and rng.standard_exponential() > exponent:
                times[paths[i]] = (step + 0.5) * PASSAGE_DT
                if stop:
                    running -= 1
                    states[i], paths[i] = states[running], paths[running]


# The sweep kernels advance states of shape (paths, values) in place.


def sweep_by_value(rng: Generator, x: np.ndarray, n_steps: int, values: np.ndarray) -> None:
    """The plain kernel for each value, from the same state of the generator."""
    seed = rng.integers(2**63)
    for i, a in enumerate(values):
        column = x[:, i].copy()
        double_well(Generator(SFC64(seed)), column, n_steps, a, SIGMA * DT**0.5)
        x[:, i] = column


@compiled
def sweep_in_lanes(rng: Generator, x: np.ndarray, n_steps: int, values: np.ndarray) -> None:
    """One draw for all values, which then advance in vector instructions."""
    for i in range(len(x)):
        row = x[i]
        for _ in range(n_steps):
            noise = SIGMA * DT**0.5 * rng.standard_normal()
            for k in range(len(row)):
                v = row[k]
                row[k] = v + (values[k] * v - v * v * v) * DT + noise


def on_threads(kernel: Callable[..., None], start: np.ndarray, *arguments: Any) -> Runner:
    """Each thread runs the kernel on its share of a copy of `start`, with its own generator."""
    pool = ThreadPoolExecutor(core_count())

    def run(seed: int) -> np.ndarray:
        result = start.copy()
        shares = enumerate(np.array_split(result, core_count()))
        jobs = [pool.submit(kernel, Generator(SFC64([seed, i])), x, *arguments) for i, x in shares]
        for job in jobs:
            job.result()
        return result

    return run
