"""The mark for values that differ between paths."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from jaxsde.numerics.pytrees import pytree


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class PerPath:
    """A start or a parameter with one value for each path, along its first axis.

    >>> import jaxsde as js
    >>> still = js.SDE(0.0, 0.0)
    >>> js.simulate(still, js.PerPath([1.0, 2.0]), t_end=1.0, dt=0.5, key=0).final.tolist()
    [1.0, 2.0]
    """

    values: Any


def is_per_path(node: Any) -> bool:
    return isinstance(node, PerPath)


def map_per_path(function: Callable[[Any], Any], tree: Any) -> Any:
    """Replace each `PerPath` in a pytree by `function` of its values."""
    return jax.tree.map(
        lambda node: function(node.values) if is_per_path(node) else node, tree, is_leaf=is_per_path
    )


def unmarked(tree: Any) -> Any:
    """Replace each `PerPath` in a pytree by its values."""
    return map_per_path(lambda values: values, tree)


def per_path_arrays(tree: Any) -> list[Any]:
    """All arrays in a pytree that stand inside a `PerPath`."""
    return jax.tree.leaves(list(filter(is_per_path, jax.tree.leaves(tree, is_leaf=is_per_path))))


def path_axes(tree: Any) -> Any:
    """The `in_axes` with which `jax.vmap` maps over paths, once the marks are removed."""
    return jax.tree.map(lambda node: 0 if is_per_path(node) else None, tree, is_leaf=is_per_path)
