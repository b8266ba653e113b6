"""The rates of a jump process, from which its generator follows."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from jaxsde.markov.lattice import Lattice, Move, ahead, behind, opposite
from jaxsde.numerics.arrays import is_traced, namespace
from jaxsde.numerics.compiling import jit_if_traced
from jaxsde.numerics.pytrees import pytree


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Rates:
    """The generator `G` of `dp/dt = G p`, without its diagonal.

    A stored diagonal would be rounded, and so add or remove more mass than crosses a high barrier.

    Attributes:
        jumps: The rate of each move, and of its opposite, from each state. It is zero where the
            move leaves the lattice.
        loss: The rate at which each state is left for good.
    """

    jumps: dict[Move, Any]
    loss: Any
    lattice: Lattice = dataclasses.field(metadata={"static": True})

    @property
    def departures(self) -> Any:
        return sum(self.jumps.values(), self.loss)

    @property
    def fastest(self) -> float:
        """No eigenvalue lies further than twice this from zero."""
        spread = sum(map(abs, self.jumps.values()), abs(self.departures))
        return float(spread.max()) / 2

    @property
    def drifts(self) -> list[Any]:
        """For each axis, the mean speed in states."""
        axes = range(len(self.lattice.shape))
        return [sum(move[axis] * rate for move, rate in self.jumps.items()) for axis in axes]

    @property
    def is_birth_death(self) -> bool:
        return self.lattice.is_line and set(self.jumps) == {(-1,), (1,)}

    def trimmed(self) -> Self:
        """Without the long and slanted moves that are never made."""
        made = {m for m, rate in self.jumps.items() if sum(map(abs, m)) == 1 or rate.any()}
        kept = {m: rate for m, rate in self.jumps.items() if made & {m, opposite(m)}}
        return dataclasses.replace(self, jumps=kept)

    def with_loss(self, extra: Any) -> Self:
        return dataclasses.replace(self, loss=self.loss + extra)

    def forward(self, p: np.ndarray) -> np.ndarray:
        """`G p`, over the last axes."""
        gains = (behind(rate * p, move) for move, rate in self.jumps.items())
        return sum(gains, -self.departures * p)

    def backward(self, u: np.ndarray) -> np.ndarray:
        """`Gᵀ u`, over the last axes."""
        changes = (rate * (ahead(u, move) - u) for move, rate in self.jumps.items())
        return sum(changes, -self.loss * u)

    def gradient(self, u: np.ndarray, p: np.ndarray) -> Self:
        """Of `uᵀ G p` with respect to the rates, summed over the first axis of both."""

        def paired(values: np.ndarray) -> np.ndarray:
            return np.einsum("k...,k...->...", values, p)

        jumps = {m: paired(ahead(u, m) - u) * self.lattice.stays(m) for m in self.jumps}
        return dataclasses.replace(self, jumps=jumps, loss=-paired(u))

    def to_sparse(self) -> Any:
        """`G` as a BCOO matrix, in the caller's precision."""
        from jax.experimental import sparse

        every = np.arange(self.lattice.size)
        entries = [(every, every, -self.departures.ravel())]
        for move, rate in self.jumps.items():
            source, target = self.lattice.links(move)
            values = rate.ravel()[source]
            kept = slice(None) if is_traced(values) else values != 0
            entries.append((target[kept], source[kept], values[kept]))
        rows, columns, values = (
            namespace(*each).concatenate(each) for each in zip(*entries, strict=True)
        )
        indices = jnp.asarray(np.stack([rows, columns], axis=1), np.int32)
        return sparse.BCOO((jnp.asarray(values), indices), shape=(len(every),) * 2)


@jit_if_traced()
def blend(weights: Sequence[Any], parts: Sequence[Rates]) -> Rates:
    """A weighted sum. Where a negative weight would turn rates that are not, it gives zero."""

    def mixed(rates: list[Any]) -> Any:
        xp = namespace(*rates, *weights)
        total = sum(weight * rate for weight, rate in zip(weights, rates, strict=True))
        return xp.where((total < 0) & (xp.stack(rates).min(axis=0) >= 0), 0, total)

    moves = sorted({move for part in parts for move in part.jumps})
    jumps = {m: mixed([part.jumps.get(m, 0 * part.loss) for part in parts]) for m in moves}
    return Rates(jumps, mixed([part.loss for part in parts]), parts[0].lattice)
