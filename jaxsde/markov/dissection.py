"""The order in which a lattice's states are eliminated: nested dissection.

A slab of states cuts each box in two. Both halves are eliminated before the slab, and all boxes
of one level at once, as a batch of small dense matrices.
"""

import dataclasses
import functools

import numpy as np

from jaxsde.markov.lattice import Lattice, Move

_LEAF_STATES = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Level:
    """A front for each box: its own states, then its neighbors. The lattice's size pads rows.

    Attributes:
        inner: The states that each box eliminates.
        outer: The states left that those touch.
        from_children: Where the `outer` states of the level below stand in these fronts.
        entries: Which of the stacked jumps enter the fronts, in the order of `places`.
        places: Their increasing flat indices in the fronts, which have a last row and column
            for padding.
    """

    inner: np.ndarray
    outer: np.ndarray
    from_children: np.ndarray
    entries: np.ndarray
    places: np.ndarray


@functools.lru_cache(maxsize=4)
def dissect(lattice: Lattice, moves: tuple[Move, ...]) -> list[Level]:
    """The levels, from the smallest boxes to the whole lattice."""
    n = lattice.size
    depth, box = _cut(lattice, np.abs(moves).max(axis=0))
    links = [lattice.links(move) for move in moves]
    source, target = map(np.concatenate, zip(*links, strict=True))
    entries = np.concatenate([i * n + each for i, (each, _) in enumerate(links)])
    first = np.where(depth[source] > depth[target], source, target)  # The end eliminated first.
    link_depth = depth[first]

    levels: list[Level] = []
    below = np.zeros((0, 0), int)
    for level in range(depth.max(), -1, -1):
        own, here = np.flatnonzero(depth == level), np.flatnonzero(link_depth == level)
        # A key is a box and a state in one integer.
        ends = np.stack([target[here], source[here]]) + box[first[here]] * n
        is_real = below < n
        inherited = (below + np.arange(len(below))[:, None] // 2 * n)[is_real]
        touched = np.concatenate([ends[0], inherited])
        inner = _Rows(np.sort(box[own] * n + own), 2**level, n)
        outer = _Rows(np.unique(touched[depth[touched % n] < level]), 2**level, n)
        width = inner.width + outer.width + 1

        is_inner = depth[ends % n] == level
        row, column = np.where(is_inner, inner.find(ends), inner.width + outer.find(ends))
        places = (box[first[here]] * width + row) * width + column
        order = np.argsort(places)
        from_children = np.full(below.shape, width - 1)
        from_children[is_real] = np.where(
            depth[inherited % n] == level,
            inner.find(inherited),
            inner.width + outer.find(inherited),
        )
        below = outer.states
        levels.append(
            Level(inner.states, below, from_children, entries[here][order], places[order])
        )
    return levels


def _cut(lattice: Lattice, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each state, the level at which it is eliminated and its box on that level."""
    index = np.indices(lattice.shape, sparse=True)
    bounds = [(0 * i, 0 * i + n) for i, n in zip(index, lattice.shape, strict=True)]
    depth, box = np.full(lattice.shape, -1), np.zeros(lattice.shape, int)
    extents, wraps = np.array(lattice.shape), list(lattice.periodic)
    level = 0
    while extents.prod() > _LEAF_STATES and (can_split := extents > 2 * reach).any():
        axis = int(np.argmax(can_split * extents / reach))
        (low, high), i, thickness = bounds[axis], index[axis], reach[axis]
        low = low + wraps[axis] * thickness  # A ring needs two cuts.
        middle = (low + high - thickness) // 2
        is_above = i >= middle + thickness
        depth[(depth < 0) & ((i < low) | ((i >= middle) & ~is_above))] = level
        box = np.where(depth < 0, 2 * box + is_above, box)
        bounds[axis] = np.where(is_above, middle + thickness, low), np.where(is_above, high, middle)
        extents[axis] = (extents[axis] - thickness * (1 + wraps[axis]) + 1) // 2
        wraps[axis], level = False, level + 1
    return np.where(depth < 0, level, depth).ravel(), box.ravel()


class _Rows:
    """Sorted keys as a table with a row of states for each box."""

    def __init__(self, keys: np.ndarray, n_boxes: int, n: int) -> None:
        self._keys, self._n = keys, n
        self._starts = np.searchsorted(keys, np.arange(n_boxes + 1) * n)
        self.width = int(np.diff(self._starts).max())
        self.states = np.full((n_boxes, self.width), n)
        self.states[keys // n, self.find(keys)] = keys % n

    def find(self, keys: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._keys, keys) - self._starts[keys // self._n]
