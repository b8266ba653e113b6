"""Evaluates a function of small vectors one component at a time.

XLA does not fuse through a stack that is computed on and then sliced again, so a step of a small
vector state would take several kernels. Here such arrays are NumPy object arrays of JAX scalars:
indexing and stacking them costs nothing, and XLA sees only elementwise operations.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxsde.numerics.inspection import ELEMENTWISE

MOST_SPLIT = 4  # Components of a state whose matrices are split. More take too long to compile.
_MOST_OPERATIONS = 64  # An operation that would become more scalar ones is left whole.


@jax.tree_util.register_pytree_node_class
class Components:
    """An array that is held as separate scalars."""

    def __init__(self, scalars: np.ndarray) -> None:
        self.scalars = scalars

    @classmethod
    def of(cls, scalars: Sequence[Array], shape: tuple[int, ...]) -> "Components":
        return cls(np.fromiter(scalars, object, len(scalars)).reshape(shape))

    def tree_flatten(self) -> tuple[list[Array], tuple[int, ...]]:
        return list(self.scalars.flat), self.scalars.shape

    @classmethod
    def tree_unflatten(cls, shape: tuple[int, ...], scalars: Sequence[Array]) -> "Components":
        return cls.of(scalars, shape)


def componentwise(function: Callable[..., Sequence[Array]], *args: Any) -> list[list[Array]]:
    """Call `function` on arrays and `Components`, and return each result as a list of scalars."""
    results = in_components(lambda *a: list(function(*a)), *args)
    return [jax.tree.leaves(result) for result in results]


def in_components(function: Callable[..., Any], *args: Any, longest: float = math.inf) -> Any:
    """The same for pytrees, with `Components` as the results. Axes above `longest` stay whole."""
    leaves, structure = jax.tree.flatten(args, is_leaf=lambda node: isinstance(node, Components))
    shapes = jax.tree.unflatten(structure, [jax.eval_shape(_joined, leaf) for leaf in leaves])
    closed, output = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*shapes)
    results = [Components(_scalars(each)) for each in _evaluate(closed, leaves, longest)]
    return jax.tree.unflatten(jax.tree.structure(output), results)


def _evaluate(closed: core.ClosedJaxpr, args: Sequence[Any], longest: float) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *args), strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        results = _apply(eqn, list(map(read, eqn.invars)), longest)
        values.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(eqn: core.JaxprEqn, inputs: list[Any], longest: float) -> list[Any]:
    name = eqn.primitive.name

    def bind(*operands: Any) -> Any:
        return eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))

    if name == "jit":
        return _evaluate(eqn.params["jaxpr"], inputs, longest)
    if _is_worth_splitting(eqn, inputs, longest):
        operands = list(map(_scalars, inputs))
        if name in ELEMENTWISE:
            broadcast = np.broadcast(*operands)
            return [Components.of([bind(*each) for each in broadcast], broadcast.shape)]
        result = _ON_OBJECT_ARRAYS[name](*operands, **eqn.params)
        return list(map(Components, result if eqn.primitive.multiple_results else [result]))
    result = bind(*map(_joined, inputs))
    return result if eqn.primitive.multiple_results else [result]


def _is_worth_splitting(eqn: core.JaxprEqn, inputs: list[Any], longest: float) -> bool:
    name = eqn.primitive.name
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    if name not in ELEMENTWISE and name not in _ON_OBJECT_ARRAYS:
        return False
    if name == "dot_general" and len({aval.dtype for aval in avals}) > 1:
        return False
    longest = math.inf if name == "concatenate" else longest
    is_split = any(isinstance(value, Components) for value in inputs)
    return is_split and all(
        0 < math.prod(aval.shape) <= _MOST_OPERATIONS and max(aval.shape, default=0) <= longest
        for aval in avals
    )


def _scalars(value: Any) -> np.ndarray:
    if isinstance(value, Components):
        return value.scalars
    shape = np.shape(value)
    if not shape:
        return Components.of([value], ()).scalars
    return Components.of([value[index] for index in np.ndindex(shape)], shape).scalars


def _joined(value: Any) -> Any:
    if not isinstance(value, Components):
        return value
    scalars = value.scalars
    return jnp.stack(list(scalars.flat)).reshape(scalars.shape) if scalars.ndim else scalars.item()


def _slice(a: np.ndarray, start_indices: Any, limit_indices: Any, strides: Any) -> np.ndarray:
    index: Any = (*map(slice, start_indices, limit_indices, strides or [1] * a.ndim), ...)
    return a[index]


def _broadcast(a: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(a, new_axes), shape)


def _reduce(join: Callable[[Any, Any], Any], a: np.ndarray, axes: Any, **_: Any) -> np.ndarray:
    a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[: a.ndim - len(axes)]
    rows = a.reshape(math.prod(shape), -1)
    return Components.of([functools.reduce(join, row) for row in rows], shape).scalars


def _dot(a: np.ndarray, b: np.ndarray, dimension_numbers: Any, **_: Any) -> np.ndarray:
    def ordered(array: np.ndarray, summed: Any, batch: Any) -> np.ndarray:
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        return array.transpose(*batch, *free, *summed) if array.ndim else array

    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    a, b, n = ordered(a, summed_a, batch_a), ordered(b, summed_b, batch_b), len(summed_a)
    batch = a.shape[: len(batch_a)]
    axes = list(range(-n, 0)), list(range(-n, 0))
    products = [np.tensordot(a[*i, ...], b[*i, ...], axes) for i in np.ndindex(batch)]
    return np.stack(products).reshape(batch + products[0].shape)


_ON_OBJECT_ARRAYS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "dot_general": _dot,
    "reduce_and": functools.partial(_reduce, operator.and_),
    "reduce_min": functools.partial(_reduce, jnp.minimum),
    "reduce_or": functools.partial(_reduce, operator.or_),
    "reduce_sum": functools.partial(_reduce, operator.add),
    "reshape": lambda a, new_sizes, dimensions, **_: a.transpose(
        dimensions or range(a.ndim)
    ).reshape(new_sizes),
    "rev": lambda a, dimensions: np.flip(a, dimensions),
    "slice": _slice,
    "split": lambda a, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda a, dimensions: a.squeeze(dimensions),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "unstack": lambda a, axis: [each.squeeze(axis) for each in np.split(a, a.shape[axis], axis)],
}
