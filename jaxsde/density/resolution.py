"""Makes sure that a result does not depend on the size of the cells.

Each result is compared with the same on cells twice as large. Where they differ too much it is
computed on ever finer cells, and if that cannot help, it is refused.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import numpy as np

from jaxsde.density.equation import Equation
from jaxsde.density.grid import Grid
from jaxsde.numerics.arrays import is_traced
from jaxsde.numerics.host import checked

_ORDER = 1.5  # It is 2 on a fine grid, and 1 where drift dominates a cell.
_MOST_CELLS = {1: 2**17, 2: 2**20, 3: 2**21}
_MOST_CELLS_SOLVED = _MOST_CELLS | {3: 2**17}

Rows = slice | np.ndarray
Answer = Callable[[Equation, Rows], Any]  # The given rows of the result, along its first axis.


class CoarseGridError(ValueError):
    """The grid has too few cells for a result. `grid` is one that should have enough."""

    def __init__(self, message: str, grid: Grid | None = None) -> None:
        super().__init__(message)
        self.grid = grid


class Measure(Protocol):
    """How results of one kind compare. It must be a pytree."""

    def gap(self, a: np.ndarray, a_grid: Grid, b: np.ndarray, b_grid: Grid) -> np.ndarray:
        """The relative difference in each row. The first grid is the finer one."""

    def settled(
        self, own: np.ndarray, grid: Grid, fine: np.ndarray, fine_grid: Grid, tolerance: float
    ) -> np.ndarray | None:
        """The finer grid's result on the first one, or None if that cannot hold it.

        Rows of `own` that were right after all are kept, as the results of the user's generator.
        """


@dataclasses.dataclass(frozen=True)
class Resolver:
    """`grid` is the user's, of which an equation may cover a part."""

    grid: Grid
    tolerance: float | None

    def __call__(
        self,
        subject: str,
        equation: Equation,
        answer: Answer,
        measure: Measure,
        *,
        is_exempt: Any = False,
        solves: bool = False,
    ) -> Any:
        """`solves` tells that the answer takes a linear solve, which limits the refinement."""
        own = answer(equation, slice(None))
        if self.tolerance is None:
            return own
        other = answer(equation.companion, slice(None))
        grids = equation.grid, equation.companion.grid

        def errors(order: float, own: Any, other: Any, measure: Measure, is_exempt: Any) -> Any:
            if grids[0].size > grids[1].size:
                found = measure.gap(own, grids[0], other, grids[1]) / (2**order - 1)
            else:
                found = measure.gap(other, grids[1], own, grids[0]) / (1 - 2**-order)
            return np.where(is_exempt, 0, np.nan_to_num(found, nan=np.inf))

        def require_fine(*evidence: Any) -> None:
            # A false alarm cannot be cleared by refining here, so this takes the usual order.
            if (error := errors(2, *evidence).max()) > self._allowed:
                why = "Under jit, vmap or grad it cannot be refined."
                self._refuse(subject, error, self._factor(error), why)

        evidence = own, other, measure, is_exempt
        if is_traced(evidence):
            return checked(own, require_fine, *evidence)
        if (found := errors(_ORDER, *evidence)).max() <= self._allowed:
            return own
        most = (_MOST_CELLS_SOLVED if solves else _MOST_CELLS)[self.grid.ndim]
        most_factor = math.floor((most / equation.grid.size) ** (1 / self.grid.ndim) + 1e-9)
        return self._refined(subject, equation, answer, measure, own, found, most_factor)

    @property
    def _allowed(self) -> float:
        return self.tolerance or 0.0

    def _refined(
        self,
        subject: str,
        equation: Equation,
        answer: Answer,
        measure: Measure,
        own: np.ndarray,
        errors: np.ndarray,
        most_factor: int,
    ) -> np.ndarray:
        result, rows = own.copy(), np.flatnonzero(errors > self._allowed)
        first_error = error = errors.max()
        factor, grid, values = 1, equation.grid, own[rows]
        while len(rows):
            ratio = min(np.clip(math.ceil(self._factor(error)), 2, 4), most_factor // factor)
            if ratio < 2:
                why = "That is too many to refine to unasked."
                self._refuse(subject, first_error, factor * self._factor(error), why)
            factor *= int(ratio)
            finer = equation.resized(factor)
            fine = answer(finer, rows)
            errors = measure.gap(fine, finer.grid, values, grid) / (ratio**_ORDER - 1)
            errors = np.nan_to_num(errors, nan=np.inf)
            is_done = errors <= self._allowed
            done = rows[is_done]
            settled = measure.settled(
                own[done], equation.grid, fine[is_done], finer.grid, self._allowed
            )
            if settled is None:
                why = "The density is too narrow for these cells to hold it."
                self._refuse(subject, first_error, factor, why)
            result[done] = settled
            rows, values, grid, error = rows[~is_done], fine[~is_done], finer.grid, errors.max()
        return result

    def _factor(self, error: float) -> float:
        return 1.2 * (min(error, 10) / self._allowed) ** (1 / _ORDER)

    def _refuse(self, subject: str, error: float, factor: float, why: str) -> NoReturn:
        needed = self.grid.resized(factor)
        size = f"of about {100 * error:.2g}%" if error < 0.5 else "as large as itself"
        raise CoarseGridError(
            f"The grid is too coarse for {subject}, which would have an error {size}. It needs "
            f"about {' × '.join(f'{n:,}' for n in needed.shape)} cells, as in {needed}, or a "
            f"smaller box. {why} To take it as it is, pass grid_tolerance=None.",
            needed,
        )
