"""Applies a function of one path to all paths, in the form in which the time loop holds them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array

from jaxsde.model.noise_forms import Shape
from jaxsde.model.per_path import path_axes, unmarked
from jaxsde.numerics.componentwise import Components, componentwise

# Numbers for each component and path: a list with an array for each component, or one array.
Rows = list[Array] | Array


def as_rows(array: Array, *, split: bool) -> Rows:
    """From an array of shape (components, paths)."""
    return list(array) if split else array


def over_paths(
    function: Callable[..., Sequence[Array]],
    inputs: Any,
    *arguments: tuple[Rows | None, Shape],
) -> list[Rows]:
    """Call `function(inputs, *arguments)` for each path. Results take the first argument's form.

    `inputs` are shared, except where they are marked `PerPath`. Each argument comes with the shape
    that one path sees.
    """
    rows, shapes = zip(*arguments, strict=True)

    def one_path(inputs: Any, rows: Sequence[Rows | None]) -> Any:
        shaped = map(_shaped, rows, shapes)
        if isinstance(rows[0], list):
            return componentwise(lambda *each: function(inputs, *each), *shaped)
        return [result.ravel() for result in function(inputs, *shaped)]

    return jax.vmap(one_path, (path_axes(inputs), -1), out_axes=-1)(unmarked(inputs), rows)


def _shaped(rows: Rows | None, shape: Shape) -> Any:
    if rows is None:
        return None
    return Components.of(rows, shape) if isinstance(rows, list) else rows.reshape(shape)
