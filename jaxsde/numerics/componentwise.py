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
from jaxsde.numerics.interpreting import bound, evaluate

MOST_SPLIT = 4  # Components of a state whose matrices are split. More take too long to compile.
MOST_OPERATIONS = 64  # An operation that would become more scalar ones is left whole.

_Choice = Callable[[core.JaxprEqn, list[Any]], bool]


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

    def splits(eqn: core.JaxprEqn, inputs: list[Any]) -> bool:
        is_split = any(isinstance(value, Components) for value in inputs)
        return is_split and _can_split(eqn, longest)

    return _called(function, args, splits)


def in_scalars(function: Callable[..., Any], *args: Any) -> Any:
    """The same with constants split too, and without the rules of custom derivatives."""
    return _called(function, args, lambda eqn, inputs: _can_split(eqn, math.inf), inline_rules=True)


def _called(
    function: Callable[..., Any], args: Any, splits: _Choice, *, inline_rules: bool = False
) -> Any:
    def apply(eqn: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
        name = eqn.primitive.name
        if name == "jit" or (inline_rules and name == "custom_jvp_call"):
            inner = eqn.params["jaxpr" if name == "jit" else "call_jaxpr"]
            return evaluate(inner, inputs, apply)
        if inline_rules and name == "iota":
            return [np.indices(eqn.params["shape"], eqn.params["dtype"])[eqn.params["dimension"]]]
        if splits(eqn, inputs):
            return _split(eqn, list(map(_scalars, inputs)))
        result = bound(eqn, *map(_joined, inputs))
        return result if eqn.primitive.multiple_results else [result]

    leaves, structure = jax.tree.flatten(args, is_leaf=lambda node: isinstance(node, Components))
    shapes = jax.tree.unflatten(structure, [jax.eval_shape(_joined, leaf) for leaf in leaves])
    closed, output = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*shapes)
    results = [Components(_scalars(each)) for each in evaluate(closed, leaves, apply)]
    return jax.tree.unflatten(jax.tree.structure(output), results)


def _split(eqn: core.JaxprEqn, operands: list[np.ndarray]) -> list[Components]:
    if _acts_on_elements(eqn):
        broadcast = np.broadcast(*operands)
        return [Components.of([bound(eqn, *each) for each in broadcast], broadcast.shape)]
    result = _ON_OBJECT_ARRAYS[eqn.primitive.name](*operands, **eqn.params)
    return list(map(Components, result if eqn.primitive.multiple_results else [result]))


def _acts_on_elements(eqn: core.JaxprEqn) -> bool:
    if eqn.primitive.name == "bitcast_convert_type":
        return len({aval.dtype.itemsize for aval in _types(eqn)}) == 1
    return eqn.primitive.name in ELEMENTWISE


def _can_split(eqn: core.JaxprEqn, longest: float) -> bool:
    name, avals = eqn.primitive.name, _types(eqn)
    if name not in _ON_OBJECT_ARRAYS and not _acts_on_elements(eqn):
        return False
    if name == "dot_general" and len({aval.dtype for aval in avals}) > 1:
        return False
    longest = math.inf if name == "concatenate" else longest
    return all(
        0 < math.prod(aval.shape) <= MOST_OPERATIONS and max(aval.shape, default=0) <= longest
        for aval in avals
    )


def _types(eqn: core.JaxprEqn) -> list[Any]:
    return [atom.aval for atom in (*eqn.invars, *eqn.outvars)]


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


def _pad(a: np.ndarray, filler: np.ndarray, padding_config: Any) -> np.ndarray:
    for axis, (low, high, interior) in enumerate(padding_config):
        places = low + np.arange(a.shape[axis]) * (interior + 1)
        length, before = places[-1] + 1 + high, np.moveaxis(a, axis, 0)
        padded = np.broadcast_to(filler, (length, *before.shape[1:])).copy()
        is_kept = (places >= 0) & (places < length)
        padded[places[is_kept]] = before[is_kept]
        a = np.moveaxis(padded, 0, axis)
    return a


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
    "pad": _pad,
    "reduce_and": functools.partial(_reduce, operator.and_),
    "reduce_max": functools.partial(_reduce, jnp.maximum),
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
