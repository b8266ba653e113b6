"""The samples of one level of a multilevel estimate."""

import dataclasses
from typing import Any

import numpy as np

from jaxsde.ensemble.streams import MOST_PATHS, STEPS_PER_DRAW
from jaxsde.numerics.moments import MomentSums
from jaxsde.studies.experiment import Experiment

REFINEMENT = STEPS_PER_DRAW

# Paths run in batches of few sizes, because each size of tile is compiled.
SMALL_BATCH = 2**12
_LARGE_BATCH = 2**16
_MOST_LARGE_BATCHES = 16
_PATHS_OF_A_LEVEL = MOST_PATHS // 32
_COST_OF_A_PATH = 8  # In steps: to start it, to end it and to evaluate the function.


@dataclasses.dataclass
class Level:
    """The function at `n_steps`, less the same at the next longer step unless this is the base."""

    experiment: Experiment
    n_steps: int
    is_base: bool
    fine: Any = None  # `MomentSums` of the function ...
    corrections: Any = None  # ... and of the difference.
    n_paths: int = 0

    @property
    def sums(self) -> MomentSums:
        return self.fine if self.is_base else self.corrections

    @property
    def path_steps(self) -> int:
        return self.n_steps if self.is_base else self.n_steps + self.n_steps // REFINEMENT

    @property
    def cost(self) -> float:
        """Of one sample. The coarse run draws the fine run's noise again, so it costs as much."""
        return self.base_cost * (1 if self.is_base else 2)

    @property
    def base_cost(self) -> float:
        return self.n_steps + _COST_OF_A_PATH

    def extend_to(self, wanted: float) -> None:
        while (missing := wanted - self.n_paths) > 0:
            large = min(round(missing / _LARGE_BATCH + 0.25), _MOST_LARGE_BATCHES)
            self._add(large * _LARGE_BATCH or SMALL_BATCH)

    def _add(self, count: int) -> None:
        # Each level has path numbers of its own, which makes the levels independent.
        first = self.n_steps.bit_length() * _PATHS_OF_A_LEVEL + self.n_paths
        study, paths = self.experiment, range(first, first + count)
        fine = study.values(study.run(self.n_steps, paths))
        if not self.is_base:
            coarse = study.values(study.run(self.n_steps // REFINEMENT, paths, REFINEMENT))
            self.corrections = _with(self.corrections, fine - coarse)
        self.fine, self.n_paths = _with(self.fine, fine), self.n_paths + count


def _with(sums: MomentSums | None, samples: np.ndarray) -> MomentSums:
    return MomentSums.of(samples) if sums is None else sums.merge(MomentSums.of(samples))
