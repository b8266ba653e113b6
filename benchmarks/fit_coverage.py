"""How often the 95% intervals of `fit` hold the truth, on exact samples."""

from typing import Any, NamedTuple

import jax
import numpy as np

import jaxsde as js
from benchmarks.timing import markdown
from tests.records import cir, linear, ou

N_RECORDS = 1000
A, B = [[1.0, -2.0], [1.0, 0.5]], [[1.0, 0.0], [0.5, 0.7]]


class Case(NamedTuple):
    name: str
    model: js.SDE
    n_samples: int
    dt: float
    fixed: Any = None

    def records(self) -> np.ndarray:
        sizes = {"n": self.n_samples, "dt": self.dt, "shape": (N_RECORDS,)}
        if isinstance(self.model, js.catalog.VectorOU):
            return linear(A, B, **sizes).swapaxes(0, 1)
        return (cir if isinstance(self.model, js.catalog.CIR) else ou)(**sizes).T

    def coverage(self) -> np.ndarray:
        """For each free parameter."""
        truth = np.concatenate([np.ravel(each) for each in jax.tree.leaves(self.model)])
        hits, is_free = [], np.True_
        for x in self.records():
            interval = js.fit(self.model, x, dt=self.dt, fixed=self.fixed).interval()
            low, high = (
                np.concatenate(list(map(np.ravel, end)))
                for end in zip(*interval.values(), strict=True)
            )
            hits.append((low <= truth) & (truth <= high))
            is_free = low < high
        return np.mean(hits, axis=0)[is_free]


TRIANGLE = {"B": [[np.nan, 0], [np.nan, np.nan]]}
CASES = [
    Case("OU, rate 1", js.catalog.OU(), 2000, 0.1),
    Case("OU, rate 1", js.catalog.OU(), 1000, 1.0),
    Case("CIR, rate 2", js.catalog.CIR(), 2000, 0.1),
    Case("VectorOU, rotating", js.catalog.VectorOU(A, B, [0.0, 0.0]), 1000, 0.2, TRIANGLE),
]
SHORT = Case("OU, rate 1", js.catalog.OU(), 100, 0.1)

if __name__ == "__main__":
    rows = [
        [
            case.name,
            f"{case.n_samples:,}",
            f"{case.dt:g}",
            f"{shares.min():.1%}",
            f"{shares.max():.1%}",
        ]
        for case in [*CASES, SHORT]
        for shares in [case.coverage()]
    ]
    print(markdown(["Process", "Samples", "dt", "Lowest coverage", "Highest"], rows))
