"""States on a rectangular lattice, and the moves between them."""

import dataclasses
import math
from typing import Any

import numpy as np

from jaxsde.numerics.arrays import namespace

Move = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Lattice:
    shape: tuple[int, ...]
    periodic: tuple[bool, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_line(self) -> bool:
        return self.periodic == (False,)

    def along(self, axis: int, steps: int = 1) -> Move:
        return tuple(steps * (each == axis) for each in range(len(self.shape)))

    def overshoots(self, move: Move) -> list[np.ndarray]:
        """For each axis, -1 or 1 where the move leaves below or above, and 0 elsewhere."""
        return [
            np.sign((index + step) // n) * (not wraps)
            for index, step, n, wraps in zip(
                np.indices(self.shape, sparse=True), move, self.shape, self.periodic, strict=True
            )
        ]

    def stays(self, move: Move) -> np.ndarray:
        """Where the move ends on the lattice."""
        inside = np.ones(self.shape, bool)
        for overshoot in self.overshoots(move):
            inside &= overshoot == 0
        return inside

    def links(self, move: Move) -> tuple[np.ndarray, np.ndarray]:
        """The flat indices of the states that the move leads from and to."""
        index, inside = np.arange(self.size).reshape(self.shape), self.stays(move)
        return index[inside], ahead(index, move)[inside]

    def diagonals(self, move: Move) -> list[tuple[int, tuple[slice, ...]]]:
        """The move's changes of the flat index, each with the box of states where it applies."""
        found: list[tuple[int, tuple[slice, ...]]] = [(0, ())]
        for step, n, wraps in zip(move, self.shape, self.periodic, strict=True):
            steps = {step % n, step % n - n} if wraps else {step}
            found = [
                (offset * n + each, (*box, slice(max(0, -each), n - max(0, each))))
                for offset, box in found
                for each in sorted(steps)
                if abs(each) < n
            ]
        return found


def opposite(move: Move) -> Move:
    return tuple(-step for step in move)


def ahead(values: Any, move: Move) -> Any:
    """At each state, the value where the move ends. It wraps around on every axis."""
    return namespace(values).roll(values, opposite(move), tuple(range(-len(move), 0)))


def behind(values: Any, move: Move) -> Any:
    return ahead(values, opposite(move))
