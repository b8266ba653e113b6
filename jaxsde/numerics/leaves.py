"""Some leaves of a pytree apart from the rest, for derivatives with respect to them alone."""

from collections.abc import Callable, Sequence
from typing import Any

import jax


def chosen_leaves(tree: Any, is_chosen: Sequence[bool]) -> tuple[list[Any], Callable[..., Any]]:
    """The chosen leaves, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    pairs = list(zip(leaves, is_chosen, strict=True))

    def rebuild(chosen: Sequence[Any], other: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
        new = iter(chosen)
        return jax.tree.unflatten(structure, [next(new) if take else other(x) for x, take in pairs])

    return [leaf for leaf, take in pairs if take], rebuild
