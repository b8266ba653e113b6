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
from jaxsde.numerics.devices import SHARED, Devices, is_cpu, summed_over
from jaxsde.numerics.leaves import chosen_leaves
from jaxsde.numerics.precision import standard_promotion
from jaxsde.numerics.tracing import derivative_rules


class _Inputs(NamedTuple):
    likelihood: Likelihood
    theta: Array
    increments: Increments


def total(
    likelihood: Likelihood, theta: Array, increments: Increments, most_chunk: int, devices: Devices
) -> Array:
    share = -(-increments.size // max(len(devices), 1))
    n_chunks, inputs = -(-share // most_chunk), _Inputs(likelihood, theta, increments)
    return _compiled(inputs, -(-share // n_chunks), devices, derivative_rules(likelihood))


def chunk_total(likelihood: Likelihood, theta: Array, increments: Increments) -> Array:
    """Of mended increments. It has reverse derivatives only."""
    at = terms(entries(increments.dx), likelihood.predict(theta, increments, reverse=True))
    return jnp.where(increments.is_valid, scalar(at.log_density), 0).sum()


@partial(jax.jit, static_argnums=(1, 2, 3))
def _compiled(inputs: _Inputs, chunk: int, devices: Devices, rules: Hashable) -> Array:
    increments = inputs.increments.mended(chunk * max(len(devices), 1))
    specs: Any = SHARED, SHARED, increments.specs
    summed = summed_over(devices, lambda _, own: _in_any_mode(chunk, own), _Inputs(*specs))
    return summed(inputs._replace(increments=increments))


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
    kernel = partial(_kernel(record.devices, record.chunk), likelihood, theta)

    def of_batch(batch: Batch) -> np.ndarray:
        return np.array([kernel(batch.increments, record.n_chunks(batch)), batch.size], float)

    value, count = record.total(of_batch).tolist()
    require_increments(count)
    return value


@cache
def _kernel(devices: Devices, chunk: int) -> Any:
    def sum_share(place: Any, likelihood: Likelihood, theta: Any, own: Increments, n: Any) -> Any:
        def add(index: Any, value: Any) -> Any:
            return value + chunk_total(likelihood, theta, own.chunk(index, chunk))

        return lax.fori_loop(0, own.own_chunks(place, n, chunk), add, jnp.zeros(()))

    def sum_piece(likelihood: Likelihood, theta: Any, increments: Increments, n: Any) -> Any:
        summed = summed_over(devices, sum_share, SHARED, SHARED, increments.specs, SHARED)
        return summed(likelihood, theta, increments, n)

    return outermost_jit(sum_piece, on_cpu=is_cpu(devices))
