"""A generator, or its transpose, as the operator that a series is built on."""

import functools
from typing import Any

import numpy as np

from jaxsde.markov.balance import log_balanced
from jaxsde.markov.elimination import Elimination
from jaxsde.markov.rates import Rates


class Flow:
    """The `A` of `dv/dt = A v` on flat vectors: `G` for densities, or `Gᵀ` if `backward`."""

    def __init__(self, rates: Rates, backward: bool = False) -> None:
        self.rates, self.backward = rates.trimmed(), backward
        self.size, self.fastest = rates.lattice.size, self.rates.fastest
        self._eliminated: dict[float, Elimination] = {}

    def norm(self, v: np.ndarray) -> float:
        """The norm that the exact flow never increases."""
        return float(abs(v).max() if self.backward else abs(v).sum())

    @functools.cached_property
    def has_real_spectrum(self) -> bool:
        return self.rates.is_birth_death or log_balanced(self.rates) is not None

    @functools.cached_property
    def bands(self) -> dict[int, np.ndarray]:
        """`(A v)[i]` is the sum of `band[i] * v[i + offset]`."""
        sign = 1 if self.backward else -1
        return {
            sign * offset: band if self.backward else np.roll(band, offset)
            for offset, band in self._columns.items()
        }

    def apply(self, v: np.ndarray, transposed: bool = False) -> np.ndarray:
        return (self._transpose if transposed else self.matrix) @ v

    def resolve(self, v: np.ndarray, shift: float, transposed: bool = False) -> np.ndarray:
        """`shift / (shift - A)` times `v`."""
        if shift not in self._eliminated:
            self._eliminated.clear()  # First, since two may not fit in memory.
            self._eliminated[shift] = Elimination(self.rates.with_loss(shift))
        return self._eliminated[shift].solve(shift * v, backward=transposed != self.backward)

    @functools.cached_property
    def _columns(self) -> dict[int, np.ndarray]:
        """The entries `G[i + offset, i]`."""
        lattice = self.rates.lattice
        columns = {0: -self.rates.departures}
        for move, rate in self.rates.jumps.items():
            for offset, box in lattice.diagonals(move):
                columns.setdefault(offset, np.zeros(lattice.shape))[box] += rate[box]
        return {offset: column.ravel() for offset, column in sorted(columns.items())}

    @functools.cached_property
    def matrix(self) -> Any:
        """`A` in SciPy's format of diagonals."""
        from scipy.sparse import dia_array

        stored = np.stack(list(self._columns.values())), [-offset for offset in self._columns]
        generator = dia_array(stored, shape=(self.size,) * 2)
        return generator.T if self.backward else generator

    @functools.cached_property
    def _transpose(self) -> Any:
        return self.matrix.T
