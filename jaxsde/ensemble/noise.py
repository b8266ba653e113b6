"""Gives each step the random numbers that it needs, generated or as the caller supplied them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jaxsde.ensemble.draws import Dice, Draws, Needs
from jaxsde.ensemble.lanes import Rows, as_rows
from jaxsde.ensemble.streams import Block, Layout, Streams, excess_pair
from jaxsde.model.per_path import PerPath
from jaxsde.numerics.arrays import AnyArray
from jaxsde.numerics.index import WideIndex
from jaxsde.numerics.pytrees import pytree


@pytree
@dataclasses.dataclass(frozen=True)
class Noise:
    streams: Streams | None
    increments: AnyArray | None  # The caller's, of shape (steps, paths, motions).
    substeps: Any  # If given, a step follows the Brownian path of this many shorter ones.
    motions: int = dataclasses.field(metadata={"static": True})
    needs: Needs = dataclasses.field(metadata={"static": True})

    def for_paths(self, paths: range) -> "Noise":
        supplied = self.increments
        return dataclasses.replace(
            self,
            streams=self.streams and self.streams.for_paths(paths),
            increments=None if supplied is None else supplied[:, paths.start : paths.stop],
        )

    def selected(self, offsets: Array | None) -> "Noise":
        """The noise of some paths, by their places in the group. Increments cannot be selected."""
        return dataclasses.replace(self, streams=self.streams and self.streams.selected(offsets))

    def dice(self, step: WideIndex) -> Dice:
        assert self.streams is not None
        dice = self.streams.dice(step)
        return dice._replace(path=PerPath(dice.path), substeps=self.substeps)

    def block(self, steps: WideIndex, layout: Layout) -> Callable[[Any, Array], Draws]:
        """From a step's place among `steps` and the root of its length, to its draws."""
        normals, extra, excess = self._generated(steps, layout)

        def draws(j: Any, root_dt: Array) -> Draws:
            def read(block: Block | None) -> Rows | None:
                return block and jax.tree.map(lambda z: z.astype(root_dt.dtype), block(j))

            if self.increments is None:
                dw = jax.tree.map(lambda z: root_dt * z, read(normals))
            else:  # Past the end the index is clamped, and the step is discarded.
                step = lax.dynamic_index_in_dim(self.increments, steps.at(j).low, keepdims=False)
                dw = as_rows(step.T, split=layout.split)
            dice = self.dice(steps.at(j)) if self.needs.dice else None
            return Draws(dw, read(extra), read(excess), dice)

        return draws

    def _generated(self, steps: WideIndex, layout: Layout) -> list[Block | None]:
        streams, m, needs = self.streams, self.motions, self.needs
        if streams is None:
            return [None] * 3
        extra = excess = None
        if self.substeps is not None:
            normals, areas = streams.coarsened(steps, self.substeps, m, split=layout.split)
            extra = areas if needs.extra else None
            # Far from the counters of the short steps, which these must not depend on.
            steps = steps._replace(high=steps.high + 1)
        else:
            normals = streams.normals(steps, range(m), layout)
            extra = (
                streams.normals(steps, range(m, m + needs.extra), layout) if needs.extra else None
            )
        if needs.excess:
            excess = streams.block(excess_pair, steps, range(needs.excess), layout)
        return [normals, extra, excess]
