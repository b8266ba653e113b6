"""Where the Brownian increments come from.

Generated noise is a pure function of the key, the path, the step and the component: together
the last three are the cipher's counter. One encryption serves four consecutive steps.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsde.ensemble.state import Rows
from jaxsde.numerics.arrays import AnyArray
from jaxsde.numerics.index import WideIndex
from jaxsde.numerics.normal import normal_pair
from jaxsde.numerics.philox import Words, philox

STEPS_PER_DRAW = 4
MOST_PATHS = 2**48
_LEAST_VECTORIZED_PATHS = 24
_START_COMPONENT = np.uint32(2**32 - 1)  # No state has this many components.

# From a step's place in its block and the root of its length, to its Brownian increments.
BlockNoise = Callable[[Any, Array], Rows]


class NoiseSource(Protocol):
    def for_paths(self, paths: range) -> "NoiseSource":
        """The noise of some of the paths."""

    def block(self, steps: WideIndex, *, inline: bool, split: bool) -> BlockNoise:
        """The noise of consecutive steps. `STEPS_PER_DRAW` divides the first, and their count.

        With `inline`, steps are asked for by Python integers, and otherwise by traced ones.
        With `split`, the increments come as a list.
        """


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GeneratedNoise:
    round_keys: AnyArray
    first_path: WideIndex
    n_paths: int = dataclasses.field(metadata={"static": True})
    n_components: int = dataclasses.field(default=1, metadata={"static": True})

    def for_paths(self, paths: range) -> "GeneratedNoise":
        first = (int(self.first_path.high) << 32) + int(self.first_path.low) + paths.start
        return dataclasses.replace(self, first_path=WideIndex.of(first), n_paths=len(paths))

    def block(self, steps: WideIndex, *, inline: bool, split: bool) -> BlockNoise:
        normals = self._inline(steps) if inline else self._buffered(steps, split)
        return lambda j, root_dt: jax.tree.map(
            lambda z: root_dt * z.astype(root_dt.dtype), normals(j)
        )

    def start_keys(self) -> Array:
        """A JAX key for each path, independent of its noise."""
        words = self._bits(WideIndex.of(0), _START_COMPONENT)[:2]
        return jax.random.wrap_key_data(jnp.stack(words, axis=-1), impl="threefry2x32")

    def _bits(self, step: WideIndex, component: ArrayLike, paths: Array | None = None) -> Words:
        """`paths` counts from the first of this group, and defaults to all of them."""
        paths = jnp.arange(self.n_paths, dtype=jnp.uint32) if paths is None else paths
        path = self.first_path.plus(paths)
        path_high, step_high = jnp.broadcast_arrays(path.high, step.high)
        # The first round multiplies only words 0 and 2, so it moves out of the time loop.
        return philox(self.round_keys, (component, step.low, path.low, path_high << 16 | step_high))

    def _inline(self, steps: WideIndex) -> Callable[[Any], Rows]:
        """Separate values for each step and component, which XLA fuses into their one use."""
        normals: list[Rows] = []
        for j in range(0, len(steps.low), STEPS_PER_DRAW):
            step = steps.at(j)
            draws = [self._draw(step, np.uint32(i)) for i in range(self.n_components)]
            normals += map(list, zip(*draws, strict=True))
        return normals.__getitem__

    @jax.jit  # Traced once, however many draws a block holds.
    def _draw(self, step: WideIndex, component: Array) -> tuple[Array, ...]:
        a, b, c, d = self._bits(step, component)
        return *normal_pair(a, b), *normal_pair(c, d)

    def _buffered(self, steps: WideIndex, split: bool) -> Callable[[Any], Rows]:
        """Arrays for the whole block, with two steps in each complex element.

        XLA on the CPU runs a fused loop again for each output, and two floats are the most that
        one output can hold. So each draw is encrypted twice, once for either half.
        """
        # Only the last axis is vectorized, so it must be a long one.
        step_axis = 0 if self.n_paths >= _LEAST_VECTORIZED_PATHS else 2

        def buffer(components: np.ndarray) -> Array:
            pair = jnp.arange(len(steps.low) // 2, dtype=jnp.uint32)
            pair, component, path = (
                jnp.moveaxis(axis, 0, step_axis)
                for axis in jnp.ix_(pair, components, jnp.arange(self.n_paths, dtype=jnp.uint32))
            )
            a, b, c, d = self._bits(steps.at(0).plus(pair // 2 * STEPS_PER_DRAW), component, path)
            early = pair % 2 == 0
            return lax.complex(*normal_pair(jnp.where(early, a, c), jnp.where(early, b, d)))

        def read(buffer: Array, j: Array) -> Array:
            pair = lax.dynamic_index_in_dim(buffer, j >> 1, step_axis, keepdims=False)
            return jnp.where(j & 1 == 0, pair.real, pair.imag)

        components = np.arange(self.n_components, dtype=np.uint32)
        if not split:
            return partial(read, buffer(components))
        # One buffer for each, since LLVM does not vectorize a loop that reads one at two places.
        buffers = list(map(jax.jit(buffer), components[:, None]))
        return lambda j: [read(each, j)[0] for each in buffers]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SuppliedNoise:
    """The caller's increments, of shape (steps, paths, m)."""

    increments: AnyArray

    def for_paths(self, paths: range) -> "SuppliedNoise":
        return SuppliedNoise(self.increments[:, paths.start : paths.stop])

    def block(self, steps: WideIndex, *, inline: bool, split: bool) -> BlockNoise:
        def increment(j: Any, root_dt: Array) -> Rows:
            # Past the end the index is clamped, and the step is discarded.
            rows = lax.dynamic_index_in_dim(self.increments, steps.at(j).low, keepdims=False).T
            return list(rows) if split else rows

        return increment
