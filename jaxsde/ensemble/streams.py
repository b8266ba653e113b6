"""Random numbers for a block of steps of a group of paths.

Each is a pure function of the key, the path, the step and the component: together the last three
are the cipher's counter. One encryption serves four consecutive steps.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.draws import Dice
from jaxsde.ensemble.lanes import Rows, as_rows
from jaxsde.numerics.arrays import AnyArray
from jaxsde.numerics.compiling import unfused
from jaxsde.numerics.index import WideIndex
from jaxsde.numerics.normal import normal_pair, squared_radius
from jaxsde.numerics.pytrees import pytree

STEPS_PER_DRAW = 4
MOST_PATHS = 2**48
_LEAST_VECTORIZED_PATHS = 24
_GOLDEN = np.uint32(0x9E3779B9)

Block = Callable[[Any], Rows]  # From a step's place in its block to its numbers.
Transform = Callable[..., tuple[Array, Array]]  # From two words to two numbers.


class Layout(NamedTuple):
    inline: bool  # Steps are asked for by Python integers, and otherwise by traced ones.
    split: bool  # Each component comes as an array of its own.
    held_if: Array | None = None  # A computed True keeps inline numbers in memory, to be reused.
    native: bool = False  # The transforms use a GPU's own instructions.


def excess_pair(first: Array, second: Array, *, native: bool = False) -> tuple[Array, Array]:
    """Two χ² numbers from the words of two normals, and independent of those.

    Times the golden ratio, the low bits of a word, which its normal hardly feels, decide the high
    ones. That spares a second encryption.
    """
    excess = partial(squared_radius, native=native)
    return excess(first * _GOLDEN), excess(second * _GOLDEN)


@pytree
@dataclasses.dataclass(frozen=True)
class Streams:
    round_keys: AnyArray
    first_path: WideIndex
    n_paths: int = dataclasses.field(metadata={"static": True})
    antithetic: bool = dataclasses.field(default=False, metadata={"static": True})
    offsets: Array | None = None  # From the first path, where the paths are not consecutive.

    def for_paths(self, paths: range) -> "Streams":
        first = (int(self.first_path.high) << 32) + int(self.first_path.low) + paths.start
        return dataclasses.replace(self, first_path=WideIndex.of(first), n_paths=len(paths))

    def selected(self, offsets: Array | None) -> "Streams":
        n_paths = self.n_paths if offsets is None else len(offsets)
        return dataclasses.replace(self, offsets=offsets, n_paths=n_paths)

    def dice(self, step: WideIndex, offsets: Array | None = None) -> Dice:
        """An antithetic pair shares the dice of its first path."""
        offsets = self._offsets if offsets is None else offsets
        first_of_pair = offsets & ~np.uint32(1) if self.antithetic else offsets
        return Dice(self.round_keys, step, self.first_path.plus(first_of_pair))

    def start_keys(self) -> Array:
        """A JAX key for each path, independent of its noise."""
        return self.dice(WideIndex.of(0)).start_key()

    def normals(self, steps: WideIndex, components: range, layout: Layout) -> Block:
        return self._mirrored(self.block(normal_pair, steps, components, layout))

    def block(
        self, transform: Transform, steps: WideIndex, components: range, layout: Layout
    ) -> Block:
        """`STEPS_PER_DRAW` divides the first of the consecutive steps, and their count."""
        numbers = np.asarray(components, np.uint32)
        if not layout.inline:
            return self._buffered(transform, steps, numbers, layout.split)
        if layout.held_if is None:
            return self._inline(transform, steps, numbers, layout.native)

        def in_pairs(streams: Streams, steps: WideIndex) -> list[Rows]:
            block = streams._inline(transform, steps, numbers)
            pairs = ((block(j), block(j + 1)) for j in range(0, len(steps.low), 2))
            return [jax.tree.map(lax.complex, *pair) for pair in pairs]

        held = unfused(layout.held_if, in_pairs, self, steps)
        return lambda j: jax.tree.map(jnp.imag if j % 2 else jnp.real, held[j // 2])

    def coarsened(
        self, steps: WideIndex, substeps: Array, motions: int, *, split: bool
    ) -> tuple[Block, Block]:
        """The normals of steps that each span `substeps` shorter ones, and those of their areas.

        An area is the mean of a step's Brownian bridge. A short step's is its extra normal.
        """
        components = np.arange(motions, dtype=np.uint32)[None, :, None]
        step = WideIndex(*(word[:, None, None] for word in steps))
        dice = self.dice(step, self._offsets[None, None])._replace(substeps=substeps)
        count = substeps.astype(jnp.float32)

        def summed(first_component: int, weight: Callable[[Array], Any]) -> Array:
            def add_draw(draw: Array, total: Array) -> Array:
                first = draw * STEPS_PER_DRAW
                a, b, c, d = dice.within(first).words(components + np.uint32(first_component))
                normals = enumerate((*normal_pair(a, b), *normal_pair(c, d)))
                return sum((weight((first + i).astype(jnp.float32)) * z for i, z in normals), total)

            zeros = jnp.zeros((len(steps.low), motions, self.n_paths), jnp.float32)
            return lax.fori_loop(np.uint32(0), substeps // STEPS_PER_DRAW, add_draw, zeros)

        def block(values: Array) -> Block:
            return self._mirrored(lambda j: as_rows(values[j], split=split))

        lever = summed(0, lambda i: 3**0.5 * (count - 1 - 2 * i))
        areas = (lever + summed(motions, lambda i: 1.0)) * count**-1.5
        return block(summed(0, lambda i: 1.0) * count**-0.5), block(areas)

    @property
    def _offsets(self) -> Array:
        if self.offsets is None:
            return jnp.arange(self.n_paths, dtype=jnp.uint32)
        return self.offsets.astype(jnp.uint32)

    def _mirrored(self, block: Block) -> Block:
        if not self.antithetic:
            return block
        is_second = self._offsets & 1 == 1
        return lambda j: jax.tree.map(
            lambda z: jnp.where(jnp.broadcast_to(is_second, z.shape), -z, z), block(j)
        )

    def _inline(
        self, transform: Transform, steps: WideIndex, components: np.ndarray, native: bool = False
    ) -> Block:
        """Separate values for each step and component, which XLA fuses into their one use."""
        numbers: list[Rows] = []
        for j in range(0, len(steps.low), STEPS_PER_DRAW):
            draws = [self._draw(transform, native, steps.at(j), each) for each in components]
            numbers += map(list, zip(*draws, strict=True))
        return numbers.__getitem__

    @partial(jax.jit, static_argnums=(1, 2))  # Traced once, however many draws a block holds.
    def _draw(
        self, transform: Transform, native: bool, step: WideIndex, component: Array
    ) -> tuple[Array, ...]:
        a, b, c, d = self.dice(step).words(component)
        return *transform(a, b, native=native), *transform(c, d, native=native)

    def _buffered(
        self, transform: Transform, steps: WideIndex, components: np.ndarray, split: bool
    ) -> Block:
        """Arrays for the whole block, with two steps in each complex element.

        XLA on the CPU runs a fused loop again for each output, and two floats are the most that
        one output can hold. So each draw is encrypted twice, once for either half.
        """
        # Only the last axis is vectorized, so it must be a long one.
        step_axis = 0 if self.n_paths >= _LEAST_VECTORIZED_PATHS else 2

        def buffer(components: np.ndarray) -> Array:
            pair = jnp.arange(len(steps.low) // 2, dtype=jnp.uint32)
            pair, component, offsets = (
                jnp.moveaxis(axis, 0, step_axis)
                for axis in jnp.ix_(pair, components, self._offsets)
            )
            step = steps.at(0).plus(pair // 2 * STEPS_PER_DRAW)
            a, b, c, d = self.dice(step, offsets).words(component)
            early = pair % 2 == 0
            return lax.complex(*transform(jnp.where(early, a, c), jnp.where(early, b, d)))

        def read(buffer: Array, j: Array) -> Array:
            pair = lax.dynamic_index_in_dim(buffer, j >> 1, step_axis, keepdims=False)
            return jnp.where(j & 1 == 0, pair.real, pair.imag)

        if not split:
            return partial(read, buffer(components))
        # One buffer for each, since LLVM does not vectorize a loop that reads one at two places.
        buffers = list(map(jax.jit(buffer), components[:, None]))
        return lambda j: [read(each, j)[0] for each in buffers]
