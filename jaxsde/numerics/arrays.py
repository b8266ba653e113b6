"""Small functions that serve NumPy and JAX arrays alike."""

import math
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

AnyArray = jax.Array | np.ndarray

_ALIGNMENT = 64


def namespace(*arrays: Any) -> ModuleType:
    """`jax.numpy` if there is a JAX array, and otherwise `numpy`, which keeps float64 as it is."""
    for array in arrays:
        if type(array) is not np.ndarray and isinstance(array, jax.Array):  # The second is slow.
            return jnp
    return np


def is_traced(tree: Any) -> bool:
    """Whether any leaf stands in for a value, under `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def may_be_nonzero(array: Any) -> bool:
    return is_traced(array) or bool(np.any(array))


def without_gradient(tree: Any) -> Any:
    """Unlike `lax.stop_gradient`, this leaves NumPy's float64 as it is."""
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, tree)


def is_staging() -> bool:
    """Whether operations are being recorded, as under `jit`, even those on concrete values."""
    return _nothing.bind() is not None


# Unlike a real operation, this one starts no work on a device.
_nothing = core.Primitive("jaxsde_nothing")
_nothing.def_impl(lambda: None)
_nothing.def_abstract_eval(lambda: jax.core.ShapedArray((), np.bool_))
mlir.register_lowering(_nothing, mlir.lower_fun(lambda: False, multiple_results=False))


def is_floating(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def matmul(a: Any, b: Any) -> Any:
    """`a @ b` at full precision, where a GPU would round float32 to 10 bits."""
    return a @ b if namespace(a, b) is np else jnp.matmul(a, b, precision="highest")


def clipped_power(x: Any, exponent: Any) -> Any:
    """`max(x, 0) ** exponent`, with a derivative of zero, not NaN, where x ≤ 0."""
    xp = namespace(x)
    clipped = x <= 0
    return xp.where(
        clipped, xp.asarray(exponent == 0, x.dtype), xp.where(clipped, 1, x) ** exponent
    )


def clipped_sqrt(x: Any) -> Any:
    """`sqrt(max(x, 0))`, with a derivative of zero, not NaN, where x ≤ 0."""
    xp = namespace(x)
    clipped = x <= 0
    return xp.where(clipped, 0, xp.sqrt(xp.where(clipped, 1, x)))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`np.empty` at an address from which JAX on the CPU takes it over without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    offset = -raw.ctypes.data % _ALIGNMENT
    return raw[offset : offset + size].view(dtype).reshape(shape)


def padded_length(length: int, least: int) -> int:
    """One of four lengths in each octave, so that similar sizes share a compiled program."""
    unit = max(least, 2 ** (length.bit_length() - 3))
    return -(-length // unit) * unit


def bytes_of(tree: Any) -> int:
    """The size of a pytree of arrays, or of their shapes and dtypes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def widened(tree: Any) -> Any:
    """A pytree as NumPy arrays of 64-bit floats and integers, in which sums can grow safely."""

    def widen(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(
            array.dtype if array.dtype.kind not in "fiu" else f"{array.dtype.kind}8"
        )

    return jax.tree.map(widen, tree)


def narrowed(tree: Any) -> Any:
    """A pytree with its float64 JAX arrays in float32. NumPy arrays stay as they are."""

    def narrow(leaf: Any) -> Any:
        is_wide = isinstance(leaf, jax.Array) and leaf.dtype == np.float64
        return leaf.astype(np.float32) if is_wide else leaf

    return jax.tree.map(narrow, tree)
