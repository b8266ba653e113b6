"""Small arguments sent to an accelerator together, since each transfer has a fixed cost."""

import dataclasses
import math
from typing import Any, Self

import jax
import numpy as np
from jax import lax

from jaxsde.numerics.pytrees import pytree

SMALL_BYTES = 2**12


@pytree
@dataclasses.dataclass(frozen=True)
class Parcel:
    """A pytree whose small NumPy leaves lie end to end, in one array for each dtype."""

    bundles: dict[str, Any]
    others: list[Any]
    structure: Any = dataclasses.field(metadata={"static": True})
    places: tuple[Any, ...] = dataclasses.field(metadata={"static": True})  # None for the others.

    @classmethod
    def of(cls, tree: Any) -> Self:
        leaves, structure = jax.tree.flatten(tree)
        parts: dict[str, list[np.ndarray]] = {}
        others, places = [], []
        for leaf in leaves:
            is_small = isinstance(leaf, np.ndarray | np.generic) and leaf.nbytes <= SMALL_BYTES
            if is_small:
                parts.setdefault(leaf.dtype.char, []).append(leaf.ravel())
            else:
                others.append(leaf)
            places.append((leaf.dtype.char, leaf.shape) if is_small else None)
        bundles = {kind: np.concatenate(each) for kind, each in parts.items()}
        return cls(bundles, others, structure, tuple(places))

    def opened(self) -> Any:
        others, starts = iter(self.others), dict.fromkeys(self.bundles, 0)

        def take(kind: str, shape: tuple[int, ...]) -> Any:
            start, starts[kind] = starts[kind], starts[kind] + math.prod(shape)
            return self.bundles[kind][start : starts[kind]].reshape(shape)

        # The barrier keeps the slices out of the loops that use them.
        small = iter(lax.optimization_barrier([take(*each) for each in self.places if each]))
        return self.structure.unflatten([next(small if each else others) for each in self.places])
