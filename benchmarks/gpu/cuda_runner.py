"""The hand-written CUDA peer, through CuPy."""

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import DT, Runner, Workload

SOURCE = Path(__file__).with_name("euler.cu")
OPTIONS = ("--use_fast_math", "-std=c++17")
THREADS = 128


def cuda_runner(work: Workload) -> Runner:
    import cupy

    model, n = work.model, work.n_paths
    kernel = cupy.RawKernel(SOURCE.read_text(), model.drift.__name__, OPTIONS)
    numbers = np.float32([model.x0.flat[0], model.a, model.sigma, DT])

    def run(seed: int) -> Any:
        final = cupy.empty((n, *model.x0.shape), np.float32)
        arguments = final, np.int32(n), np.int32(work.n_steps), np.uint64(seed), *numbers
        kernel((-(-n // THREADS),), (THREADS,), arguments)
        cupy.cuda.Device().synchronize()
        return final

    return run
