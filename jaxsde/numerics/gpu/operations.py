"""What a thread can compute, and how, where Pallas's Mosaic GPU back end has no rule of its own.

A value is a scalar, which all threads of a group share, or a vector with an element for each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxsde.numerics.inspection import ELEMENTWISE
from jaxsde.numerics.interpreting import bound
from jaxsde.numerics.normal import NATIVE

GROUP = 128  # Threads that run together: a warpgroup.

_LOADED = frozenset(map(np.dtype, ["float32", "float64", "int32", "int64", "uint32"]))
_COMPUTED = _LOADED | frozenset(map(np.dtype, ["bool", "complex64", "complex128"]))
_WITH_COMPLEX = frozenset({"complex", "real", "imag"})
_WITH_BOOLS = frozenset({"and", "convert_element_type", "eq", "ne", "not", "or", "select_n", "xor"})
_WITH_INTEGERS = (_WITH_BOOLS - {"not"}) | frozenset(
    """add bitcast_convert_type eq ge gt le lt max min mul mulhi ne shift_left
    shift_right_arithmetic shift_right_logical stop_gradient sub""".split()  # noqa: SIM905
)
_FROM_LIBDEVICE = {name: name for name in "atan cosh expm1 floor log1p sinh tan".split()}  # noqa: SIM905
_FROM_LIBDEVICE["pow"] = "powf"
_NATIVE = {"cos": "cos", "log2": "lg2", "sin": "sin", "sqrt": "sqrt"}
_HALVES = {"mul": "{$0, other}", "mulhi": "{other, $0}"}


def can_load(dtype: Any) -> bool:
    return dtype in _LOADED


def is_supported(eqn: core.JaxprEqn) -> bool:
    name = eqn.primitive.name
    types: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    if name not in ELEMENTWISE | _WITH_INTEGERS or eqn.params.get("accuracy") not in (None, NATIVE):
        return False
    if any(each.shape or each.dtype not in _COMPUTED for each in types):
        return False
    *given, result = kinds = [each.dtype.kind for each in types]
    if "c" in kinds:
        return name in _WITH_COMPLEX or name == "stop_gradient"
    if name == "mulhi" or eqn.params.get("accuracy"):
        return (
            types[0].dtype == (np.uint32 if name == "mulhi" else np.float32)
            and name in _NATIVE | _HALVES
        )
    if name == "select_n":
        return given[0] == "b"
    if name == "convert_element_type" and given == ["f"]:
        return result == "f"  # For NaN and large values, a cast to integers would not be XLA's.
    if "b" in given:
        return name in _WITH_BOOLS
    return name in _WITH_INTEGERS or set(given) == {"f"}


def apply(eqn: core.JaxprEqn, inputs: list[Any]) -> Any:
    name = eqn.primitive.name
    if name == "stop_gradient":
        return inputs[0]
    if name in _WITH_COMPLEX:
        return inputs if name == "complex" else inputs[0][name == "imag"]
    pairs = zip(inputs, eqn.invars, strict=True)
    inputs = [jnp.asarray(value, atom.aval.dtype) for value, atom in pairs]  # type: ignore[attr-defined]
    if eqn.params.get("accuracy"):
        return _in_ptx(f"{_NATIVE[name]}.approx.ftz.f32 $0, $1;", *inputs)
    if name in _HALVES and inputs[0].dtype == np.uint32:
        # The two halves of a product then merge into one instruction.
        code = "{ .reg .b64 p; .reg .b32 other; mul.wide.u32 p, $1, $2; mov.b64 %s, p; }"
        return _in_ptx(code % _HALVES[name], *inputs)
    if name in _FROM_LIBDEVICE:
        return _inlined(partial(_from_libdevice, _FROM_LIBDEVICE[name]), *inputs)
    # Pallas would keep the sign of one integer type in a bitcast to another (jax 0.11.2).
    stays_integer = name == "bitcast_convert_type" and {
        inputs[0].dtype.kind,
        eqn.params["new_dtype"].kind,
    } <= {"i", "u"}
    if name == "convert_element_type" or stays_integer:
        return _converted(inputs[0], eqn.params["new_dtype"])
    if name == "integer_pow":
        return _power(inputs[0], eqn.params["y"])
    if any(each.ndim for each in inputs):
        inputs = list(map(in_each_thread, inputs))
    return _REWRITTEN.get(name, partial(bound, eqn))(*inputs)


def in_each_thread(value: Any) -> Array:
    return jnp.broadcast_to(value, GROUP)


def _converted(x: Array, dtype: Any) -> Array:
    if x.dtype == dtype:
        return x
    if x.dtype == bool:
        return jnp.where(x, jnp.ones(x.shape, dtype), jnp.zeros(x.shape, dtype))
    return x != 0 if dtype == np.dtype(bool) else x.astype(dtype)


def _power(x: Array, exponent: int) -> Array:
    if exponent > 1:
        return x**exponent
    return 1 / _power(x, -exponent) if exponent < 0 else x if exponent else jnp.ones_like(x)


def _inlined(function: Callable[..., Any], *arrays: Array) -> Array:
    """Call a function of Mosaic's own arrays. Its result has the first one's type."""
    from jax.experimental.pallas import mosaic_gpu as plgpu

    layout = plgpu.Layout.WG_STRIDED((GROUP,), vec_size=1)
    result = plgpu.ShapeDtypeStruct((GROUP,), arrays[0].dtype, layout=layout)
    call = plgpu.inline_mgpu(arg_types=[layout] * len(arrays), return_type=result)
    laid_out = (plgpu.layout_cast(in_each_thread(each), layout) for each in arrays)
    return call(lambda _, *each: function(*each))(*laid_out)


def _on_registers(function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply an MLIR operation to the one element that a thread holds of each array."""
    held: list[Any] = []
    for array in arrays[1:]:
        array.foreach(lambda value, _: held.append(value))
    first = arrays[0]
    return first.foreach(
        lambda x, _: function(x, *held), create_array=True, is_signed=first.is_signed
    )


def _from_libdevice(name: str, *arrays: Any) -> Any:
    from jax.extend.mlir.dialects import math

    return _on_registers(getattr(math, name), *arrays)


def _in_ptx(code: str, *arrays: Array) -> Array:
    from jaxlib.mlir.dialects import llvm

    registers = "=" + ",".join(("f" if arrays[0].dtype == np.float32 else "r") * (len(arrays) + 1))
    instruction = lambda *values: llvm.inline_asm(values[0].type, values, code, registers)  # noqa: E731
    return _inlined(partial(_on_registers, instruction), *arrays)


_REWRITTEN: dict[str, Callable[..., Any]] = {
    "add_any": jnp.add,
    "is_finite": lambda x: abs(x) < np.inf,
    "sign": lambda x: jnp.where(x > 0, 1, jnp.where(x < 0, -1, x)),
}
