"""Kramers-Moyal estimation beside the kramersmoyal package and hand-written NumPy."""

import dataclasses
import itertools
import statistics
from typing import Any

import numpy as np
from scipy.signal import lfilter

import jaxsde as js
from benchmarks.timing import cost_of, markdown, take_turns, verdicts

UNIT = "Million samples a second"
PEER_PACKAGES = "kramersmoyal", "numpy"
LIBRARIES = "jaxsde", "kramersmoyal", "bincount", "chunked bincount"
DT, LOW, HIGH = 0.01, -4.5, 4.5
NUMPY_CHUNK = 2**16  # The fastest of the powers of two.


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    n_samples: int = 2**24
    components: int = 1
    bins: int = 100
    lags: int = 1


WORKLOADS = [
    Workload("one lag"),
    Workload("two components", components=2, bins=30),
    Workload("four lags", lags=4),
    Workload("twenty lags", lags=20),
    Workload("a million samples", 10**6),
    Workload("100,000 samples", 10**5),
    Workload("1,000 samples", 1000, bins=20),
]


def shrunk(work: Workload) -> Workload:
    return dataclasses.replace(work, n_samples=min(work.n_samples, 10**5))


def with_jaxsde(x: np.ndarray, work: Workload) -> tuple[np.ndarray, np.ndarray]:
    """As each runner does, return weights and the first component's direct d2 for each bin."""
    km = js.kramers_moyal(x, dt=DT, bins=work.bins, lags=work.lags)
    d2 = km.d2 if work.lags == 1 else km.moment(2)[0] / (2 * DT)
    return km.count, d2 if work.components == 1 else d2[..., 0, 0]


def with_kramersmoyal(x: np.ndarray, work: Workload) -> tuple[np.ndarray, np.ndarray]:
    import kramersmoyal

    d = work.components
    powers = [each for each in itertools.product(range(3), repeat=d) if sum(each) <= 2]
    estimates = kramersmoyal.km(x, bins=[work.bins] * d, powers=np.array(powers), bw=0.5)[0]
    return estimates[0], estimates[-1] / DT


def with_bincount(x: np.ndarray, work: Workload, chunk: int) -> tuple[np.ndarray, np.ndarray]:
    """Only the sums for drift and d2, in a range that it is told: no errors, no gaps."""
    x = x.reshape(len(x), -1)
    d, n_cells, n = work.components, work.bins**work.components, len(x) - work.lags
    pairs = list(itertools.combinations_with_replacement(range(d), 2))
    count, sums = np.zeros(n_cells), np.zeros((work.lags, d + len(pairs), n_cells))
    for start in range(0, n, chunk):
        stop = min(start + chunk, n)
        index = [
            ((each - LOW) * (work.bins / (HIGH - LOW))).astype(np.intp) for each in x[start:stop].T
        ]
        cell = index[0] if d == 1 else index[0] * work.bins + index[1]
        count += np.bincount(cell, minlength=n_cells)
        for lag, rows in enumerate(sums, 1):
            steps = [x[start + lag : stop + lag, i] - x[start:stop, i] for i in range(d)]
            for row, column in zip(
                rows, steps + [steps[i] * steps[j] for i, j in pairs], strict=True
            ):
                row += np.bincount(cell, column, n_cells)
    return count, sums[0, d] / (2 * DT * np.maximum(count, 1))


def samples(work: Workload) -> np.ndarray:
    shape = (work.n_samples, work.components) if work.components > 1 else work.n_samples
    kicks = np.random.default_rng(0).normal(0, DT**0.5, shape)
    return np.ascontiguousarray(lfilter([1], [1, -np.exp(-DT)], kicks, axis=0))


def mean_d2(result: tuple[np.ndarray, np.ndarray]) -> float:
    return np.nansum(result[0] * result[1]) / result[0].sum()


def measure(work: Workload, repeats: int) -> dict[str, Any]:
    x = samples(work)
    runners = {
        "jaxsde": lambda _: with_jaxsde(x, work),
        "kramersmoyal": lambda _: with_kramersmoyal(x, work),
        "bincount": lambda _: with_bincount(x, work, len(x)),
        "chunked bincount": lambda _: with_bincount(x, work, NUMPY_CHUNK),
    }
    targets = {"kramersmoyal": 10, "bincount": 2}
    if work.lags > 1:  # kramersmoyal has one lag only.
        del runners["kramersmoyal"], targets["kramersmoyal"]
    seconds, means = take_turns(runners, repeats * (10 if work.n_samples <= 10**6 else 1), mean_d2)
    for name, mean in means.items():
        if not abs(mean / means["jaxsde"] - 1) < 0.02:
            raise SystemExit(
                f"{work.name}: jaxsde gives {means['jaxsde']:g} but {name} gives {mean:g}"
            )
    rates = {name: work.n_samples / statistics.median(each[1:]) for name, each in seconds.items()}
    return dataclasses.asdict(work) | {
        "samples_per_second": rates,
        "first_call_seconds": {name: each[0] for name, each in seconds.items()},
        "speedup": {name: rates["jaxsde"] / rate for name, rate in rates.items()},
        "targets": targets,
    }


def table(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[str]:
        rates = row["samples_per_second"]
        return [
            row["name"],
            " × ".join([str(row["bins"])] * row["components"]),
            *(f"{rates[name] / 1e6:,.1f}" if name in rates else "" for name in LIBRARIES),
            verdicts(row["speedup"], row["targets"]),
            f"{row['first_call_seconds']['jaxsde']:.2f} s",
        ]

    header = ["Work", "Bins", *LIBRARIES, "Speed-up (target)", "First call"]
    return markdown(header, [cells(row) for row in rows])


def memory() -> dict[str, tuple[str, dict[str, Any]]]:
    return {
        "streamed_chunks": (
            "A billion samples in chunks",
            cost_of("benchmarks.streaming", "chunks"),
        ),
        "mapped_file": (
            "A billion samples in a mapped file",
            cost_of("benchmarks.streaming", "file"),
        ),
    }
