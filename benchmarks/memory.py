"""Peak memory of a million paths of 10,000 steps with streamed moments, in a process of its own."""

import time

import jaxsde as js
from benchmarks.timing import print_cost


def main() -> None:
    started = time.perf_counter()
    js.simulate(
        js.catalog.DoubleWell(),
        x0=-1.0,
        t_end=100.0,
        dt=0.01,
        n_paths=10**6,
        key=0,
        record=js.Moments(every=100),
    )
    print_cost(started)


if __name__ == "__main__":
    main()
