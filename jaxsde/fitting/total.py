"""The log-likelihood alone: of a concrete record, and for any transformation of JAX."""

from collections.abc import Hashable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxsde.fitting.batching import entries, scalar
from jaxsde.fitting.gaussian import terms
from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Likelihood
from jaxsde.fitting.problem import require_increments
from jaxsde.fitting.record import Batch, Record
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.leaves import chosen_leaves
from jaxsde.numerics.machine import default_device
from jaxsde.numerics.precision import standard_promotion
from jaxsde.numerics.tracing import derivative_rules


class _Inputs(NamedTuple):
    likelihood: Likelihood
    theta: Array
    increments: Increments


def total(likelihood: Likelihood, theta: Array, increments: Increments, most_chunk: int) -> Array:
    n_chunks = -(-increments.size // most_chunk)
    inputs = _Inputs(likelihood, theta, increments)
    return _compiled(inputs, -(-increments.size // n_chunks), derivative_rules(likelihood))


def chunk_total(likelihood: Likelihood, theta: Array, increments: Increments) -> Array:
    """Of mended increments. It has reverse derivatives only."""
    at = terms(entries(increments.dx), likelihood.predict(theta, increments, reverse=True))
    return jnp.where(increments.is_valid, scalar(at.log_density), 0).sum()


@partial(jax.jit, static_argnums=(1, 2))
def _compiled(inputs: _Inputs, chunk: int, rules: Hashable) -> Array:
    return _in_any_mode(chunk, inputs._replace(increments=inputs.increments.mended(chunk)))


@standard_promotion()
def _sum(chunk: int, inputs: _Inputs) -> Array:
    likelihood, theta, increments = inputs
    if increments.size == chunk:
        return chunk_total(*inputs)
    leaves = jax.tree.leaves(increments)
    arrays, rebuild = chosen_leaves(increments, [each.ndim > 0 for each in leaves])
    chunks = [jnp.moveaxis(each.reshape(*each.shape[:-1], -1, chunk), -2, 0) for each in arrays]
    # The checkpoint keeps a gradient's memory to that of one chunk.
    of_chunk = jax.checkpoint(
        lambda each: chunk_total(likelihood, theta, rebuild(each)), prevent_cse=False
    )
    return lax.map(of_chunk, chunks).sum()


_in_any_mode = jax.custom_jvp(_sum, nondiff_argnums=(0,))


@partial(_in_any_mode.defjvp, symbolic_zeros=True)
@standard_promotion()
def _derivative(chunk: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Adaptive steps have a reverse rule only. A gradient's product with a tangent serves both."""
    is_varied = [not isinstance(each, SymbolicZero) for each in jax.tree.leaves(tangents)]
    varied, rebuild = chosen_leaves(primals[0], is_varied)
    changes, _ = chosen_leaves(tangents[0], is_varied)
    value, gradient = jax.value_and_grad(lambda varied: _sum(chunk, rebuild(varied)))(varied)
    products = ((a * b).sum().astype(value.dtype) for a, b in zip(gradient, changes, strict=True))
    return value, sum(products, jnp.zeros_like(value))


def record_total(likelihood: Likelihood, theta: np.ndarray, record: Record) -> float:
    kernel = _kernel(default_device().platform == "cpu")

    def of_batch(batch: Batch) -> tuple[float, int]:
        n_chunks = -(-batch.size // record.chunk)
        return float(
            kernel(likelihood, theta, batch.increments, n_chunks, record.chunk)
        ), batch.size

    values, counts = zip(*record.map(of_batch), strict=True)
    require_increments(sum(counts))
    return sum(values)


@cache
def _kernel(on_cpu: bool) -> Any:
    def sum_piece(
        likelihood: Likelihood, theta: Any, increments: Increments, n_chunks: Any, chunk: int
    ) -> Any:
        def add(index: Any, value: Any) -> Any:
            return value + chunk_total(likelihood, theta, increments.chunk(index, chunk))

        return lax.fori_loop(0, n_chunks, add, jnp.zeros(()))

    return outermost_jit(sum_piece, on_cpu=on_cpu, static_argnums=4)
