"""Peak memory of a million paths of 10,000 steps with streamed moments, in a process of its own."""

import json
import resource
import sys
import time

import jaxsde as js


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
    seconds = time.perf_counter() - started
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(json.dumps({"seconds": seconds, "peak_bytes": peak}))


if __name__ == "__main__":
    main()
