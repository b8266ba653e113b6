"""Time and peak memory for a billion samples, given as `chunks` or as a mapped `file` of 2 GB."""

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
    if sys.argv[1:] == ["chunks"]:
        started, stream = time.perf_counter(), js.KramersMoyal(100, (-5, 5), dt=DT)
        for _ in range(N_CHUNKS):
            stream.add(chunk)
        km = stream.result()
    else:
        with tempfile.TemporaryFile() as file:
            for _ in range(N_CHUNKS):
                (5000 * chunk).astype(np.int16).tofile(file)
            started = time.perf_counter()
            km = js.kramers_moyal(np.memmap(file, np.int16, "r"), dt=DT)
    print_cost(started, increments=int(km.count.sum()))


if __name__ == "__main__":
    main()
