"""The compiled pass: the log-likelihood with its gradient and information, along any directions."""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.fitting.batching import entries, scalar
from jaxsde.fitting.gaussian import Terms, information_root, terms
from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Likelihood
from jaxsde.numerics.devices import AXIS, SHARED, Devices, on_devices

MOST_DIRECTIONS = 128  # A pass takes time in proportion to them, or to their square.
FEW_DIRECTIONS = 16  # For a model with more parameters than that.


class Sums(NamedTuple):
    """Derivatives are along the directions that the pass was given."""

    log_likelihood: Any
    gradient: Any
    information: Any  # Fisher's.
    score_products: Any

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*(a + b for a, b in zip(self, other, strict=True)))


class Question(NamedTuple):
    theta: Any
    directions: Any  # As rows.
    wants_products: Any = True  # They are half the work. Without this, their sums are zero.

    @classmethod
    def of_value(cls, theta: Any) -> "Question":
        """With directions of the usual shape, so that nothing more is compiled."""
        size = len(theta)
        return cls(
            theta, np.ones((size if size <= MOST_DIRECTIONS else FEW_DIRECTIONS, size)), False
        )


def sum_chunks(
    likelihood: Likelihood,
    question: Question,
    increments: Increments,
    n_chunks: Any,
    chunk: int,
    devices: Devices = (),
) -> tuple[Sums, Array]:
    """Also returns the standardized residuals. Each device takes equally many whole chunks."""
    if len(devices) <= 1:
        return _sum_own(likelihood, question, increments, n_chunks, chunk)

    def on_one(likelihood: Likelihood, question: Question, own: Increments, n: Any) -> Any:
        n_own = own.own_chunks(lax.axis_index(AXIS), n, chunk)
        sums, residuals = _sum_own(likelihood, question, own, n_own, chunk)
        return lax.psum(sums, AXIS), residuals

    specs = increments.specs
    sharded = on_devices(devices, on_one, (SHARED, SHARED, specs, SHARED), (SHARED, specs.x))
    return sharded(likelihood, question, increments, jnp.asarray(n_chunks))


def _sum_own(
    likelihood: Likelihood, question: Question, increments: Increments, n_chunks: Any, chunk: int
) -> tuple[Sums, Array]:
    def add(index: Array, carry: tuple[Sums, Array]) -> tuple[Sums, Array]:
        total, residuals = carry
        sums, residual = _sum_chunk(likelihood, question, increments.chunk(index, chunk))
        residuals = lax.dynamic_update_slice_in_dim(
            residuals, residual, index * chunk, -1, allow_negative_indices=False
        )
        return total.plus(sums), residuals

    k = len(question.directions)
    zero = Sums(*(jnp.zeros(shape) for shape in ((), k, (k, k), (k, k))))
    return lax.fori_loop(0, n_chunks, add, (zero, jnp.zeros_like(increments.x)))


def _sum_chunk(
    likelihood: Likelihood, question: Question, increments: Increments
) -> tuple[Sums, Array]:
    def terms_at(theta: Array) -> Terms:
        return terms(entries(increments.dx), likelihood.predict(theta, increments, reverse=False))

    def masked(array: Array) -> Array:
        return jnp.where(increments.is_valid, array, 0)

    along = jax.vmap(lambda each: jax.jvp(terms_at, (question.theta,), (each,)), out_axes=(None, 0))
    at, tangents = along(question.directions)
    scores = masked(scalar(tangents.log_density))

    def products() -> tuple[Array, Array]:
        roots = jax.tree.leaves(jax.vmap(information_root, (None, 0))(at, tangents))
        information, of_scores = (
            reduce(jnp.add, (_gram(masked(each)) for each in roots)),
            _gram(scores),
        )
        # The shape of an exact law can tell far more than a Gaussian's would.
        return information if at.exact is None else (information + of_scores) / 2, of_scores

    # A product compiles to one loop on a CPU, where a sum takes three.
    weights, zero = increments.is_valid.astype(float), jnp.zeros((len(scores), len(scores)))
    sums = Sums(
        masked(scalar(at.log_density)) @ weights,
        scores @ weights,
        *lax.cond(question.wants_products, products, lambda: (zero, zero)),
    )
    return sums, jnp.stack(jax.tree.leaves(at.residual)).reshape(increments.x.shape)


def _gram(rows: Array) -> Array:
    rows = rows.reshape(len(rows), -1)
    return rows @ rows.T
