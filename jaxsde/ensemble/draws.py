"""The randomness of one step."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsde.model.noise_forms import Shape
from jaxsde.numerics.gamma import gamma
from jaxsde.numerics.index import WideIndex
from jaxsde.numerics.normal import normal_pair, squared_radius
from jaxsde.numerics.philox import Words, philox

# The counter's first word numbers the Brownian motions. From 2³¹ up, it holds a throw and a slot.
_SLOT_BITS = 17
_KEY_SLOT = 2**_SLOT_BITS - 1
_START_THROW, _COLOR_THROW, _SCHEME_THROW = 2**14 - 1, 2**14 - 2, 2**14 - 3
# A scheme's attempts count down from its throw, and jumps count up from zero.


class Needs(NamedTuple):
    """What a step takes beyond its Brownian increments."""

    extra: int = 0  # Further standard normals.
    excess: int = 0  # χ² numbers, which decide how far a bridge strays.
    dice: bool = False


class Draws(NamedTuple):
    """Those numbers, for one path or as rows for all. What is not needed is None."""

    dw: Any
    extra: Any = None
    excess: Any = None
    dice: Any = None


class Dice(NamedTuple):
    """The cipher at one step of one path. It serves draws whose number depends on the path."""

    round_keys: Any
    step: WideIndex
    path: Any  # A `WideIndex`.
    substeps: Any = None  # Where this step stands for several shorter ones, their number.

    def words(self, component: ArrayLike) -> Words:
        path_high, step_high = jnp.broadcast_arrays(self.path.high, self.step.high)
        # The first round multiplies only words 0 and 2, so it moves out of the time loop.
        counter = component, self.step.low, self.path.low, path_high << 16 | step_high
        return philox(self.round_keys, counter)

    def within(self, substep: ArrayLike) -> "Dice":
        """The dice of one of the shorter steps. There are fewer than 2³² of those in a run."""
        low = self.step.low * self.substeps + jnp.asarray(substep).astype(jnp.uint32)
        return self._replace(step=self.step._replace(low=low), substeps=None)

    def exponential(self, throw: ArrayLike) -> Array:
        return squared_radius(self._thrown(throw, 0)[2]) / 2

    def normals(self, throw: ArrayLike, shape: Shape) -> Array:
        return normal_pair(*self._thrown(throw, _slots(shape))[:2])[0]

    def key(self, throw: ArrayLike) -> Array:
        words = jnp.stack(self._thrown(throw, _KEY_SLOT)[:2], axis=-1)
        return jax.random.wrap_key_data(words, impl="threefry2x32")

    def start_key(self) -> Array:
        return self.key(_START_THROW)

    def scheme_normals(self, shape: Shape) -> tuple[Array, ...]:
        words = self._thrown(_SCHEME_THROW, _slots(shape))
        return *normal_pair(*words[:2]), *normal_pair(*words[2:])

    def scheme_gamma(self, shapes: Array) -> Array:
        slots = _slots(shapes.shape)
        return gamma(shapes, lambda attempt: self._thrown(_SCHEME_THROW - 1 - attempt, slots))

    def start_color(self, shape: Shape) -> Array:
        return self.normals(_COLOR_THROW, shape)

    def _thrown(self, throw: ArrayLike, slots: Any) -> Words:
        first = jnp.asarray(throw).astype(jnp.uint32) << _SLOT_BITS | np.uint32(2**31)
        return self.words(first | np.asarray(slots, np.uint32))


def _slots(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
