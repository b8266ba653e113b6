"""Leaves apart from their pytree: to differentiate only some of them, or to save them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np


def chosen_leaves(tree: Any, is_chosen: Sequence[bool]) -> tuple[list[Any], Callable[..., Any]]:
    """The chosen leaves, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    pairs = list(zip(leaves, is_chosen, strict=True))

    def rebuild(chosen: Sequence[Any], other: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
        new = iter(chosen)
        return jax.tree.unflatten(structure, [next(new) if take else other(x) for x, take in pairs])

    return [leaf for leaf, take in pairs if take], rebuild


def saved_leaves(tree: Any) -> list[np.ndarray]:
    return list(map(np.asarray, jax.tree.leaves(tree)))


def restored(like: Any, leaves: Sequence[np.ndarray]) -> Any:
    """`saved_leaves` in the structure of `like`, with the dtypes that NumPy's files lack."""

    def restore(own: Any, leaf: np.ndarray) -> np.ndarray:
        return leaf.view(own.dtype) if leaf.dtype.kind == "V" else leaf

    return jax.tree.map(restore, like, jax.tree.unflatten(jax.tree.structure(like), leaves))
