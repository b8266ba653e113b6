"""NumPy functions inside `jit`, `vmap` and `grad`, in float64 whatever the caller's precision.

They serve work whose length depends on the data, which JAX cannot differentiate in reverse, and
sparse factorizations, which it lacks. `jax.pure_callback` alone allows only one of forward and
reverse mode, and wraps errors even outside `jit`. Hence a primitive of our own.
"""

import contextvars
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jaxsde.numerics.arrays import is_traced
from jaxsde.numerics.precision import traced_dtype

Shape = tuple[int, ...]
_Flat = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

# JAX can deadlock if a running program's callback starts another program.
inside_program = contextvars.ContextVar("inside_program", default=False)


def on_host(function: Callable[..., np.ndarray], shape: Shape, *arguments: Any) -> Any:
    """`function(*arguments)`, which has the given shape. Derivatives treat it as a constant."""
    if not is_traced(arguments):
        return function(*_in_float64(arguments))
    leaves, structure = jax.tree.flatten(lax.stop_gradient(_in_traced_dtype(arguments)))
    routine = _Routine(lambda flat: [function(*jax.tree.unflatten(structure, flat))], (shape,))
    return _call.bind(*leaves, routine=routine)[0]


def checked(value: Any, check: Callable[..., None], *evidence: Any) -> Any:
    """`value`, once `check(*evidence)` has had its chance to raise or warn."""

    def one(*evidence: Any) -> np.ndarray:
        check(*evidence)
        return np.ones(())

    factor = on_host(one, (), *evidence)
    # As a factor it cannot be pruned from the program, nor from the program's derivative.
    return jax.tree.map(lambda leaf: factor * leaf, value) if is_traced(factor) else value


def differentiable_on_host(
    function: Callable[..., np.ndarray],
    push: Callable[..., np.ndarray],
    pull: Callable[..., tuple[Any, ...]],
    shape: Shape,
    *arguments: Any,
) -> Any:
    """`function(*arguments)`, with first derivatives in both modes.

    `push(*arguments, *tangents)` gives the result's tangent, and `pull(*arguments, cotangent)`
    the cotangents of the arguments.
    """
    if not is_traced(arguments):
        return function(*_in_float64(arguments))
    leaves, structure = jax.tree.flatten(_in_traced_dtype(arguments))
    n, build = len(leaves), partial(jax.tree.unflatten, structure)
    linear = _Routine(
        lambda flat: [push(*build(flat[:n]), *build(flat[n:]))],
        (shape,),
        lambda flat: jax.tree.leaves(pull(*build(flat[:n]), flat[n])),
        n_fixed=n,
    )

    @jax.custom_jvp
    def call(*leaves: Any) -> Any:
        return on_host(function, shape, *build(leaves))

    @call.defjvp
    def _(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        return call(*primals), _call.bind(*primals, *tangents, routine=linear)[0]

    return call(*leaves)


@dataclasses.dataclass(frozen=True, eq=False)
class _Routine:
    """With a transpose, the function is linear in all but its first `n_fixed` arguments."""

    function: _Flat
    shapes: tuple[Shape, ...]
    transpose: _Flat | None = None
    n_fixed: int = 0

    def __call__(self, arguments: Sequence[Any], dtype: Any) -> list[np.ndarray]:
        results = self.function(_in_float64(list(arguments)))
        with np.errstate(over="ignore"):
            return [np.asarray(result, dtype) for result in results]

    def mapped(self, size: int) -> Self:
        def loop(function: _Flat) -> _Flat:
            return lambda flat: [
                np.stack(each) for each in zip(*map(function, zip(*flat, strict=True)), strict=True)
            ]

        return dataclasses.replace(
            self,
            function=loop(self.function),
            shapes=tuple((size, *shape) for shape in self.shapes),
            transpose=self.transpose and loop(self.transpose),
        )


def _in_float64(tree: Any) -> Any:
    return jax.tree.map(partial(np.asarray, dtype=np.float64), tree)


def _in_traced_dtype(tree: Any) -> Any:
    return jax.tree.map(partial(jnp.asarray, dtype=traced_dtype()), tree)


def _run_now(*arguments: Any, routine: _Routine) -> list[Any]:
    return list(map(jnp.asarray, routine(arguments, arguments[0].dtype)))


def _run_in_program(*arguments: Any, routine: _Routine) -> list[Any]:
    # As bytes, since the callback's thread would not see a local `enable_x64` and round them.
    dtype = arguments[0].dtype

    def callback(*raw: Any) -> list[np.ndarray]:
        context = contextvars.copy_context()
        context.run(inside_program.set, True)
        arrays = [np.ascontiguousarray(each).view(dtype)[..., 0] for each in raw]
        results = context.run(routine, arrays, dtype)
        return [np.ascontiguousarray(each[..., None]).view(np.uint8) for each in results]

    like = [jax.ShapeDtypeStruct((*shape, dtype.itemsize), np.uint8) for shape in routine.shapes]
    raw = [lax.bitcast_convert_type(each, np.uint8) for each in arguments]
    return [lax.bitcast_convert_type(x, dtype) for x in jax.pure_callback(callback, like, *raw)]


def _result_types(*arguments: Any, routine: _Routine) -> list[Any]:
    return [jax.core.ShapedArray(shape, arguments[0].dtype) for shape in routine.shapes]


def _batched(arguments: Sequence[Any], axes: Sequence[Any], *, routine: _Routine) -> Any:
    pairs = list(zip(arguments, axes, strict=True))
    size = next(each.shape[axis] for each, axis in pairs if axis is not None)
    leading = [batching.bdim_at_front(each, axis, size) for each, axis in pairs]
    return _call.bind(*leading, routine=routine.mapped(size)), [0] * len(routine.shapes)


def _transposed(cotangents: Sequence[Any], *arguments: Any, routine: _Routine) -> list[Any]:
    assert routine.transpose
    fixed, linear = arguments[: routine.n_fixed], arguments[routine.n_fixed :]
    shapes = tuple(each.shape for each in fixed)
    given = map(ad.instantiate_zeros, cotangents)
    found = _call.bind(*fixed, *given, routine=_Routine(routine.transpose, shapes))
    wanted = (x if ad.is_undefined_primal(a) else None for x, a in zip(found, linear, strict=True))
    return [*[None] * len(fixed), *wanted]


def _refuse_second_derivative(*_: Any, **__: Any) -> NoReturn:
    raise ValueError("This result has only first derivatives. Take differences of its gradient.")


_call = core.Primitive("jaxsde_on_host")
_call.multiple_results = True
_call.def_impl(_run_now)
_call.def_abstract_eval(_result_types)
mlir.register_lowering(_call, mlir.lower_fun(_run_in_program), cacheable=False)
batching.primitive_batchers[_call] = _batched
ad.primitive_transposes[_call] = _transposed
ad.primitive_jvps[_call] = _refuse_second_derivative
