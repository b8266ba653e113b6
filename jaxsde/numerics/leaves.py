"""Leaves apart from their pytree: to differentiate only some of them, or to save them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxsde.numerics.arrays import in_numpy, is_key


def chosen_leaves(tree: Any, is_chosen: Sequence[bool]) -> tuple[list[Any], Callable[..., Any]]:
    """The chosen leaves, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    pairs = list(zip(leaves, is_chosen, strict=True))

    def rebuild(chosen: Sequence[Any], other: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
        new = iter(chosen)
        return jax.tree.unflatten(structure, [next(new) if take else other(x) for x, take in pairs])

    return [leaf for leaf, take in pairs if take], rebuild


def saved_leaves(tree: Any) -> list[np.ndarray]:
    return list(map(in_numpy, jax.tree.leaves(tree)))


def restored(like: Any, leaves: Sequence[np.ndarray]) -> Any:
    """`saved_leaves` in the structure of `like`, with the dtypes that NumPy's files lack."""

    def restore(own: Any, leaf: Any) -> Any:
        if is_key(own):
            return jax.random.wrap_key_data(leaf, dtype=own.dtype)
        return leaf.view(own.dtype) if leaf.dtype.kind == "V" else leaf

    return jax.tree.map(restore, like, jax.tree.unflatten(jax.tree.structure(like), leaves))


def fits(like: Any, leaves: Sequence[np.ndarray]) -> bool:
    """Whether `saved_leaves` have the shapes of `like`."""
    shapes = [each.shape for each in jax.tree.leaves(like)]
    return len(shapes) == len(leaves) and shapes == [
        each.shape for each in jax.tree.leaves(restored(like, leaves))
    ]
