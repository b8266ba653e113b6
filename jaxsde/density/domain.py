"""Where the process lives, and where each move takes it out of there."""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsde.density.field import Field
from jaxsde.density.grid import Grid
from jaxsde.markov.lattice import Move, ahead
from jaxsde.numerics.arrays import namespace

_BISECTIONS = 12
_NEAREST_EXIT = 0.02  # In cells. A nearer one would stiffen the equation and gain little.


class Link(NamedTuple):
    """A move from each cell.

    Attributes:
        is_open: Whether it joins two live cells.
        nearness: If it meets an absorbing boundary, one over the share of it before that. Else 0.
    """

    is_open: np.ndarray
    nearness: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """A grid without the regions, which absorb. Each region is nonzero on its own states."""

    grid: Grid
    regions: Sequence[Field] = ()

    def __eq__(self, other: object) -> bool:
        """By value, so that `jit` can cache on a domain."""
        return isinstance(other, Domain) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @functools.cached_property
    def _identity(self) -> Hashable:
        return self.grid, tuple(region.identity for region in self.regions)

    @functools.cached_property
    def centers(self) -> np.ndarray:
        """With their components first."""
        return np.stack(np.meshgrid(*self.grid.axes, indexing="ij", copy=False))

    @functools.cached_property
    def is_live(self) -> np.ndarray:
        return ~self.in_regions(self.centers)

    def holds(self, states: Any) -> Any:
        """Whether each of the states, with its components last, is yet to be absorbed."""
        is_held = ~self.in_regions(namespace(states).moveaxis(states, -1, 0))
        for axis, (low, high, _) in enumerate(self.grid.ranges):
            x, (below, above) = states[..., axis], self.grid.boundary[axis]
            is_held = (
                is_held
                & ((x > low) | (below != "absorbing"))
                & ((x < high) | (above != "absorbing"))
            )
        return is_held

    def in_regions(self, points: Any) -> Any:
        inside = np.zeros(points.shape[1:], bool)
        for region in self.regions:
            inside = inside | (region(points) != 0)
        return inside

    def moved(self, points: np.ndarray, move: Move, share: Any) -> np.ndarray:
        """Points, with their components first, after a share of the move."""
        moved = []
        for axis, (low, high, cells) in enumerate(self.grid.ranges):
            x = points[axis] + share * move[axis] * (high - low) / cells
            moved.append((x - low) % (high - low) + low if self.grid.lattice.periodic[axis] else x)
        return np.stack(moved)

    def link(self, move: Move) -> Link:
        if move not in self._links:
            self._links[move] = self._link(move)
        return self._links[move]

    @functools.cached_property
    def _links(self) -> dict[Move, Link]:
        return {}

    def _link(self, move: Move) -> Link:
        lattice = self.grid.lattice
        stays = lattice.stays(move)
        is_absorbed = ~stays & self.is_live
        for overshoot, sides in zip(lattice.overshoots(move), self.grid.boundary, strict=True):
            for sign, side in zip((-1, 1), sides, strict=True):
                is_absorbed &= (overshoot != sign) | (side == "absorbing")
        nearness = 2.0 * is_absorbed
        ends_live = ahead(self.is_live, move)
        if (enters := self.is_live & stays & ~ends_live).any():
            nearness[enters] = 1 / self._share_outside(self.centers[:, enters], move)
        return Link(self.is_live & stays & ends_live, nearness)

    def _share_outside(self, starts: np.ndarray, move: Move) -> np.ndarray:
        """Placing the boundary within the cell is what keeps the error of second order."""
        share = np.full(starts.shape[1], 0.5)
        for halving in range(2, _BISECTIONS):
            inside = self.in_regions(self.moved(starts, move, share))
            share += np.where(inside, -1, 1) / 2**halving
        return np.maximum(share, _NEAREST_EXIT)
