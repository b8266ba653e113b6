"""Control over how XLA compiles for a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxsde.numerics.arrays import is_traced

_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # For AVX-512.
_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def outermost_jit(
    function: Callable[..., Any], *, on_cpu: bool, all_cores: bool = False, **options: Any
) -> Any:
    """`jax.jit` with compiler options, which JAX refuses under a caller's transformation.

    XLA spreads loops over the cores only on request, since our own threads mostly fill them.
    """
    for_cpu = _CPU_OPTIONS if all_cores else _CPU_OPTIONS | _ONE_THREAD
    return jax.jit(function, compiler_options=for_cpu if on_cpu else None, **options)


def jit_if_traced(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """For code that serves NumPy too. Under a bare `grad`, each operation would compile alone."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return (compiled if is_traced(arguments) else function)(*arguments)

        return call

    return decorate


def unfused(true: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function so that a CPU holds its arguments and results in memory.

    XLA would otherwise fuse it into loops that then fail to vectorize. It drops optimization
    barriers too early, but cannot see through a branch on `true`, if that is computed.
    """
    function = jax.jit(function)  # So that it is traced once.
    shapes = jax.eval_shape(function, *arguments)

    def branch(*arguments: Any) -> Any:
        return lax.cond(true, function, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *arguments)

    return lax.platform_dependent(*arguments, cpu=branch, default=function)
