"""The compiled pass: the log-likelihood with its gradient and information, along any directions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.fitting.batching import entries, scalar
from jaxsde.fitting.gaussian import Terms, information_root, terms
from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Likelihood


class Sums(NamedTuple):
    """Derivatives are along the directions that the pass was given."""

    log_likelihood: Any
    gradient: Any
    information: Any  # Fisher's.
    score_products: Any

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*(a + b for a, b in zip(self, other, strict=True)))


def sum_chunks(
    likelihood: Likelihood,
    theta: Array,
    directions: Array,
    increments: Increments,
    n_chunks: Any,
    chunk: int,
) -> tuple[Sums, Array]:
    """Also returns the standardized residuals."""

    def add(index: Array, carry: tuple[Sums, Array]) -> tuple[Sums, Array]:
        total, residuals = carry
        sums, residual = _sum_chunk(likelihood, theta, directions, increments.chunk(index, chunk))
        residuals = lax.dynamic_update_slice_in_dim(residuals, residual, index * chunk, -1)
        return total.plus(sums), residuals

    k = len(directions)
    zero = Sums(*(jnp.zeros(shape, theta.dtype) for shape in ((), k, (k, k), (k, k))))
    return lax.fori_loop(0, n_chunks, add, (zero, jnp.zeros_like(increments.x)))


def _sum_chunk(
    likelihood: Likelihood, theta: Array, directions: Array, increments: Increments
) -> tuple[Sums, Array]:
    def terms_at(theta: Array) -> Terms:
        return terms(entries(increments.dx), likelihood.predict(theta, increments, reverse=False))

    def along(direction: Array) -> tuple[Terms, Array, Any]:
        at, tangent = jax.jvp(terms_at, (theta,), (direction,))
        return at, scalar(tangent.log_density), information_root(at, tangent)

    def masked(array: Array) -> Array:
        return jnp.where(increments.is_valid, array, 0)

    def products(rows: Array) -> Array:
        rows = rows.reshape(len(rows), -1)
        return rows @ rows.T

    at, scores, roots = jax.vmap(along, out_axes=(None, 0, 0))(directions)
    scores, roots = masked(scores), map(masked, jax.tree.leaves(roots))
    information, score_products = sum(map(products, roots)), products(scores)
    if at.exact is not None:  # Its shape can tell far more than a Gaussian's would.
        information = (information + score_products) / 2
    log_likelihood = masked(scalar(at.log_density)).sum()
    sums = Sums(log_likelihood, scores.sum(axis=1), information, score_products)
    return sums, jnp.stack(jax.tree.leaves(at.residual)).reshape(increments.x.shape)
