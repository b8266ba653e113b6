"""Functions of one increment's small vectors and matrices, applied to many increments.

XLA on a CPU vectorizes only loops without slices and stacks. So the arrays of a small state are
held as one array for each entry, and those of a large state have the increments on the last axis.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxsde.numerics.componentwise import MOST_SPLIT, Components, in_components


def entries(array: Array) -> Any:
    """From an array with the increments on its last axis, to the form that `at_each` takes."""
    if len(array) > MOST_SPLIT:
        return array
    return Components.of(list(array.reshape(-1, array.shape[-1])), array.shape[:-1])


def at_each(function: Callable[..., Any], vector: Any, *others: Any) -> Any:
    """Map over increments. A scalar argument serves all of them."""

    def split(*arguments: Any) -> Any:
        # A network's layers are longer than the state, and stay whole.
        return in_components(function, *arguments, longest=MOST_SPLIT)

    axes = jax.tree.map(lambda each: -1 if each.ndim else None, (vector, *others))
    return jax.vmap(split if isinstance(vector, Components) else function, axes, -1)(
        vector, *others
    )


def scalar(result: Any) -> Array:
    """A scalar result of `at_each` as a plain array."""
    (array,) = jax.tree.leaves(result)
    return array
