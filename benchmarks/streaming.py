"""Time and peak memory for long records.

`chunks` and `file` estimate from a billion samples, and `fit` fits a tenth as many from a file.
"""

import sys
import tempfile
import time

import numpy as np
from scipy.signal import lfilter

import jaxsde as js
from benchmarks.timing import print_cost

N_CHUNKS, CHUNK, DT = 250, 4 * 10**6, 0.01


def main() -> None:
    # One chunk is used again and again, so that drawing it is not what is timed.
    kicks = np.random.default_rng(0).normal(0, DT**0.5, CHUNK)
    chunk = lfilter([1], [1, -np.exp(-DT)], kicks)
    (kind,) = sys.argv[1:]
    if kind == "chunks":
        started, stream = time.perf_counter(), js.KramersMoyal(100, (-5, 5), dt=DT)
        for _ in range(N_CHUNKS):
            stream.add(chunk)
        print_cost(started, increments=int(stream.result().count.sum()))
        return
    with tempfile.TemporaryFile() as file:
        for _ in range(N_CHUNKS // 10 if kind == "fit" else N_CHUNKS):
            (5000 * chunk).astype(np.int16).tofile(file)
        started, x = time.perf_counter(), np.memmap(file, np.int16, "r")
        if kind == "fit":
            count = js.fit(js.catalog.OU(1, 1, 1), x, dt=DT, likelihood="euler").count
        else:
            count = js.kramers_moyal(x, dt=DT).count.sum()
    print_cost(started, increments=int(count))


if __name__ == "__main__":
    main()
