"""What an increment adds to the log-likelihood and to the information."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsde.fitting.batching import at_each
from jaxsde.model.transition import Transition
from jaxsde.numerics.cholesky import cholesky, diagonal, solve_lower


class Terms(NamedTuple):
    log_density: Any
    residual: Any  # In standard deviations, and without correlation between components.
    mean: Any
    root: Any  # Of the covariance.
    exact: Any  # None if the law is Gaussian.


def terms(dx: Any, law: Transition) -> Terms:
    def of_one(dx: Array, law: Transition) -> Terms:
        root = cholesky(law.covariance)
        residual = solve_lower(root, (dx - law.mean)[:, None])[:, 0]
        gaussian = -jnp.sum(residual**2 / 2 + jnp.log(diagonal(root) * math.sqrt(2 * math.pi)))
        log_density = gaussian if law.log_density is None else law.log_density
        return Terms(log_density, residual, law.mean, root, law.log_density)

    return at_each(of_one, dx, law)


def information_root(at: Terms, tangent: Terms) -> Any:
    """Entries whose squares sum to a Gaussian's Fisher information along a tangent."""

    def of_one(mean_tangent: Array, root_tangent: Array, root: Array) -> Array:
        shift = solve_lower(root, mean_tangent[:, None])[:, 0]
        stretch = solve_lower(root, root_tangent)
        shear = [stretch[i, :i] for i in range(1, len(shift))]
        return jnp.concatenate([shift, math.sqrt(2) * diagonal(stretch), *shear])

    return at_each(of_one, tangent.mean, tangent.root, at.root)
