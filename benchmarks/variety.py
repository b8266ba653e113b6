"""Times `simulate` on other models, recorders and sizes, to show cliffs. It has no peers."""

import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsde as js
from jaxsde import catalog

WELL = catalog.DoubleWell()
CASES: list[tuple[str, js.SDE, Any, int, int, js.Recorder]] = [
    ("double well", WELL, 0.0, 100, 100, js.Paths()),
    ("double well", WELL, 0.0, 100, 100_000, js.Paths(every=10)),
    ("double well", WELL, 0.0, 65_537, 997, js.Final()),
    ("double well", WELL, 0.0, 65_536, 1000, js.Moments(every=100)),
    ("double well", WELL, 0.0, 65_536, 1000, js.Moments(every=1)),
    ("double well", WELL, 0.0, 65_536, 1000, js.Histogram(100, (-2, 2), every=1)),
    ("drift `0.8 - sin x`", js.SDE(lambda x: 0.8 - jnp.sin(x), 1), 0.0, 65_536, 1000, js.Final()),
    ("CIR", catalog.CIR(), 1.0, 65_536, 1000, js.Final()),
    ("CKLS", catalog.CKLS(), 1.0, 65_536, 1000, js.Final()),
    ("Heston", catalog.Heston(), [100, 0.04], 65_536, 1000, js.Final()),
    ("Lorenz", catalog.Lorenz(), np.ones(3), 1, 1_000_000, js.Paths()),
    (
        "OU, 32 components",
        catalog.VectorOU(np.eye(32), np.tri(32)),
        np.ones(32),
        4096,
        500,
        js.Final(),
    ),
]


def main() -> None:
    print("| Model | Paths × steps | Recorder | Million path-steps/s | Warm | First call |")
    print("| --- " * 6 + "|")
    for name, model, x0, n_paths, n_steps, record in CASES:
        seconds = []
        for key in range(10):
            started = time.perf_counter()
            run = js.simulate(model, x0, 1.0, 1 / n_steps, n_paths=n_paths, key=key, record=record)
            jax.block_until_ready(run)
            seconds.append(time.perf_counter() - started)
        warm = statistics.median(seconds[1:])
        every = "" if record.every is None else f"every={record.every}"
        print(
            f"| {name} | {n_paths:,} × {n_steps:,} | `{type(record).__name__}({every})` "
            f"| {n_paths * n_steps / warm / 1e6:,.0f} | {warm * 1e3:,.0f} ms | {seconds[0]:.1f} s |"
        )


if __name__ == "__main__":
    main()
