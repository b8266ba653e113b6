"""Times `simulate` on other models, recorders and sizes, to show cliffs. It has no peers."""

import statistics
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsde as js
from benchmarks.timing import markdown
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


WELL_WITH: list[tuple[str, Any, dict[str, Any]]] = [
    *((f'`scheme="{name}"`', WELL, {"scheme": name}) for name in js.SCHEMES if name != "exact"),
    ('`scheme="exact"`, on GBM', catalog.GBM(), {"scheme": "exact"}),
    ('`scheme="exact"`, on CIR', catalog.CIR(), {"scheme": "exact"}),
    ("`antithetic=True`", WELL, {"antithetic": True}),
    ("`Reflecting(low=0)`", WELL, {"boundary": js.Reflecting(low=0)}),
    ("`Periodic(0, 1)`", WELL, {"boundary": js.Periodic(0, 1)}),
    ("`Integral()`", WELL, {"record": js.Integral()}),
    ("`Extremes()`", WELL, {"record": js.Extremes()}),
    ("`FirstPassage(region=...)`", WELL, {"record": js.FirstPassage(region=lambda x: x * x > 1)}),
    ("`Autocorrelation(20, every=10)`", WELL, {"record": js.Autocorrelation(20, every=10)}),
    ("colored noise", js.with_colored_noise(WELL, 0.1), {}),
    ("five jumps a path", js.with_jumps(WELL, 5.0, lambda x, z: 0.1 * z), {}),
]


def timings(model: Any, x0: Any, n_paths: int, n_steps: int, **options: Any) -> list[str]:
    seconds = []
    for key in range(10):
        started = time.perf_counter()
        run = js.simulate(model, x0, 1.0, 1 / n_steps, n_paths=n_paths, key=key, **options)
        jax.block_until_ready(run)
        seconds.append(time.perf_counter() - started)
    warm = statistics.median(seconds[1:])
    return [
        f"{n_paths * n_steps / warm / 1e6:,.0f}",
        f"{warm * 1e3:,.0f} ms",
        f"{seconds[0]:.1f} s",
    ]


def main() -> None:
    columns, rows = ["Million path-steps/s", "Warm", "First call"], []
    for name, model, x0, n_paths, n_steps, record in CASES:
        every = "" if record.every is None else f"every={record.every}"
        labels = name, f"{n_paths:,} × {n_steps:,}", f"`{type(record).__name__}({every})`"
        rows.append([*labels, *timings(model, x0, n_paths, n_steps, record=record)])
    print(markdown(["Model", "Paths × steps", "Recorder", *columns], rows), end="\n\n")
    rows = [
        [name, *timings(model, 0.5, 50_000, 700, **({"record": js.Final()} | options))]
        for name, model, options in WELL_WITH
    ]
    print(markdown(["Double well, 50,000 × 700, with", *columns], rows))


if __name__ == "__main__":
    main()
