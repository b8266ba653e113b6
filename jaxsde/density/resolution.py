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
from jaxsde.numerics.pytrees import pytree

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


@pytree
@dataclasses.dataclass(frozen=True)
class Question:
    """A result as a function of the equation, with rows that are checked one by one.

    Attributes:
        subject: Its name in messages.
        solves: Whether it takes a linear solve, which limits the refinement in three dimensions.
        is_exempt: The rows that need no check.
        elapsed: The span of time in each row, if there is one.
    """

    subject: str = dataclasses.field(metadata={"static": True})
    answer: Answer = dataclasses.field(metadata={"static": True})
    measure: Measure
    solves: bool = dataclasses.field(default=False, metadata={"static": True})
    is_exempt: Any = False
    elapsed: Any = None


@dataclasses.dataclass(frozen=True)
class Resolver:
    """`grid` is the user's, of which an equation may cover a part."""

    grid: Grid
    tolerance: float

    def __call__(self, equation: Equation, question: Question) -> Any:
        own = question.answer(equation, slice(None))
        if self.tolerance == math.inf:
            return own
        other = question.answer(equation.companion, slice(None))

        def errors(order: float, question: Question, own: Any, other: Any) -> np.ndarray:
            results = (own, equation.grid), (other, equation.companion.grid)
            if equation.grid.size > equation.companion.grid.size:
                found = _error(question.measure, *results, 2**order - 1)
            else:
                found = _error(question.measure, *results[::-1], 1 - 2**-order)
            return np.where(question.is_exempt, 0, found)

        def require_fine(question: Question, own: np.ndarray, other: np.ndarray) -> None:
            # A false alarm cannot be cleared by refining here, so this takes the usual order.
            if (found := errors(2, question, own, other)).max() > self.tolerance:
                why = "Under jit, vmap or grad it cannot be refined."
                self._refuse(question, found, self._factor(found.max()), why)

        if is_traced((question, own, other)):
            return checked(own, require_fine, question, own, other)
        found = errors(_ORDER, question, own, other)
        return (
            own if found.max() <= self.tolerance else self._refined(equation, question, own, found)
        )

    def _refined(
        self, equation: Equation, question: Question, own: np.ndarray, own_errors: np.ndarray
    ) -> np.ndarray:
        grid, measure = equation.grid, question.measure
        most = (_MOST_CELLS_SOLVED if question.solves else _MOST_CELLS)[grid.ndim]
        most_factor = math.floor((most / grid.size) ** (1 / grid.ndim) + 1e-9)
        result, rows = own.copy(), np.flatnonzero(own_errors > self.tolerance)
        factor, error, coarser = 1, own_errors.max(), (own[rows], grid)
        while len(rows):
            ratio = min(max(2, math.ceil(self._factor(error))), 4, most_factor // factor)
            if ratio < 2:
                why = "That is too many to refine to unasked."
                self._refuse(question, own_errors, factor * self._factor(error), why)
            factor *= ratio
            finer = equation.resized(factor)
            fine = question.answer(finer, rows)
            errors = _error(measure, (fine, finer.grid), coarser, ratio**_ORDER - 1)
            is_done = errors <= self.tolerance
            done = rows[is_done]
            settled = measure.settled(own[done], grid, fine[is_done], finer.grid, self.tolerance)
            if settled is None:
                why = "The density is too narrow for these cells to hold it."
                self._refuse(question, own_errors, factor, why)
            result[done] = settled
            rows, error, coarser = rows[~is_done], errors.max(), (fine[~is_done], finer.grid)
        return result

    def _factor(self, error: float) -> float:
        return 1.2 * (min(error, 10) / self.tolerance) ** (1 / _ORDER)

    def _refuse(self, question: Question, errors: np.ndarray, factor: float, why: str) -> NoReturn:
        needed, error, spans = self.grid.resized(factor), errors.max(), question.elapsed
        when = "" if spans is None else f" after a time of {spans[errors.argmax()]:g}"
        size = f"about {100 * error:.2g}%" if error < 0.1 else "10% or more"
        raise CoarseGridError(
            f"The grid is too coarse for {question.subject}{when}, which would be off by {size}. "
            f"It needs about {' × '.join(f'{n:,}' for n in needed.shape)} cells, as in {needed}, "
            f"or a smaller box. {why} To take it as it is, pass grid_tolerance=None.",
            needed,
        )


def _error(measure: Measure, fine: Any, coarse: Any, divisor: float) -> np.ndarray:
    """By Richardson's rule, from two results, each with its grid."""
    return np.nan_to_num(measure.gap(*fine, *coarse) / divisor, nan=np.inf, posinf=np.inf)
