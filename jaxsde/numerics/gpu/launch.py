"""Launches a kernel through Pallas, with one thread for each item."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.numerics.gpu.operations import GROUP
from jaxsde.numerics.precision import standard_promotion

# Pallas is experimental. Raise this once `benchmarks.gpu.launches` and the kernel's tests pass.
_LAST_CHECKED_JAX = 0, 12
_MOST_MAPPED = 2**15  # Pallas gives `vmap` an axis of the grid, which holds fewer than 2¹⁶.

# From the shared scalars, the items' numbers, their inputs and their states, to the new states.
Body = Callable[[list[Array], Array, list[Array], list[Array]], list[Array]]


def runs_kernels(device: Any) -> bool:
    """Mosaic GPU is written for Hopper and Blackwell."""
    is_checked = jax.__version_info__[:2] <= _LAST_CHECKED_JAX and device.platform == "gpu"
    return is_checked and str(device.compute_capability).split(".")[0] in ("9", "10")


def launch(body: Body, shared: Sequence[Any], inputs: Sequence[Any], state: Sequence[Array]) -> Any:
    """Each array of `inputs` has the items on its first axis, and each of `state` is a vector."""
    n = len(state[0])

    def padded(column: Array) -> Array:
        return jnp.pad(column, (0, -n % GROUP), mode="edge")

    columns = [column for each in inputs for column in jnp.reshape(each, (n, -1)).T]
    operands = list(map(jnp.ravel, shared)), list(map(padded, columns)), list(map(padded, state))
    return [each[:n] for each in _mappable(body)(*operands)]


def _mappable(body: Body) -> Callable[..., Any]:
    call = jax.custom_batching.custom_vmap(lambda *operands: _call(body, *operands))

    @call.def_vmap
    def in_batches(size: int, is_mapped: Any, *operands: Any) -> Any:
        def one(i: Array) -> Any:
            own = jax.tree.map(lambda x, mapped: x[i] if mapped else x, list(operands), is_mapped)
            return _call(body, *own)

        results = lax.map(one, jnp.arange(size), batch_size=min(size, _MOST_MAPPED))
        return results, [True] * len(results)

    return call


@standard_promotion()
def _call(body: Body, shared: list[Array], inputs: list[Array], state: list[Array]) -> list[Array]:
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    layout = plgpu.Layout.WG_STRIDED((GROUP,), vec_size=1)

    def threads(*refs: Any) -> None:
        first, rest = lax.axis_index("group") * GROUP, iter(refs)
        own = pl.ds(first, GROUP)
        scalars = [ref[i] for _, ref in zip(shared, rest, strict=False) for i in range(ref.size)]
        numbers = first + plgpu.broadcasted_iota(jnp.int32, (GROUP,), 0, layout=layout)
        vectors = ([next(rest)[own] for _ in arrays] for arrays in (inputs, state))
        for value, ref in zip(body(scalars, numbers, *vectors), rest, strict=True):
            ref[own] = value

    kernel: Any = plgpu.kernel
    return list(
        kernel(
            threads,
            out_type=[jax.ShapeDtypeStruct(each.shape, each.dtype) for each in state],
            grid=(len(state[0]) // GROUP,),
            grid_names=("group",),
            compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
        )(*shared, *inputs, *state)
    )
