"""The moment closure: the mean and covariance of an increment if it stayed Gaussian throughout.

From `m = x` and `P = 0`, `m' = E f` and `P' = C + Cᵀ + E g gᵀ`, with `C = Cov(f(X), X)`.
Expectations use the three Gauss-Hermite nodes along each axis of `P`.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.fitting.batching import at_each, entries, scalar
from jaxsde.fitting.coefficients import Approximation
from jaxsde.fitting.increments import Increments
from jaxsde.model.transition import Transition
from jaxsde.numerics.arrays import matmul
from jaxsde.numerics.cholesky import clipped_cholesky, diagonal
from jaxsde.numerics.inspection import equations, has_degree
from jaxsde.numerics.ode import integrate, integrate_reversibly
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced

# For a step's estimated error, in standard deviations. The true error is some twenty times less.
_TOLERANCE = 2e-3
_PARTIAL_FUNCTIONS = {"acos", "acosh", "asin", "atanh", "log", "log1p", "pow", "rsqrt", "sqrt"}


@pytree
@dataclasses.dataclass(frozen=True)
class Closure(Approximation):
    def predict(self, theta: Array, increments: Increments, *, reverse: bool) -> Transition:
        x, _, t, dt, _ = increments
        span = jnp.broadcast_to(dt, x.shape[1:])
        system = _MomentEquations(self.coefficients, theta, entries(x), t, span)
        return (integrate_reversibly if reverse else integrate)(system)


class _MomentEquations(NamedTuple):
    coefficients: Traced
    theta: Array
    x: Any
    t: Array
    span: Array

    def start(self) -> Transition:
        def of_one(x: Array) -> Transition:
            return Transition(jnp.zeros_like(x), jnp.zeros((len(x), len(x)), x.dtype))

        return at_each(of_one, self.x)

    @jax.jit  # So that it is traced once, however often the loops round it are.
    def rates(self, state: Transition, elapsed: Array) -> Transition:
        def of_one(x: Array, t: Array, state: Transition) -> Transition:
            return self._rates_at(x + state.mean, state.covariance, t)

        return at_each(of_one, self.x, self.t + elapsed, state)

    def excess(self, error: Transition, state: Transition) -> Array:
        def of_one(mean: Array, covariance: Array, reached: Array) -> Array:
            scale = lax.rsqrt(diagonal(reached))
            relative = covariance * scale[None] * scale[:, None]
            return jnp.sqrt(jnp.sum((mean * scale) ** 2) + jnp.sum(relative**2)) / _TOLERANCE

        return scalar(at_each(of_one, error.mean, error.covariance, state.covariance))

    def _rates_at(self, mean: Array, covariance: Array, t: Array) -> Transition:
        def drift(x: Array) -> Array:
            return self.coefficients(self.theta, x, t)[0]

        def source(x: Array) -> Array:
            return self.coefficients(self.theta, x, t)[1]

        def kept(offset: Array) -> Array:
            """Along an axis with a node outside the domain, all is taken to be linear."""
            is_inside = self._is_inside(mean + offset, t) & self._is_inside(mean - offset, t)
            return jnp.where(is_inside, offset, 0)

        offsets: Any = math.sqrt(3) * clipped_cholesky(covariance).T
        offsets = jax.vmap(kept)(offsets) if self._has_domain else offsets
        state = _Gaussian(mean, covariance, offsets)
        spread = state.covariance_with(drift)
        return Transition(state.average(drift), spread + spread.T + state.average(source))

    def _is_inside(self, x: Array, t: Array) -> Array:
        """Outside, a root is NaN or, in the catalog, clipped so that there is no noise."""
        drift, source = self.coefficients(self.theta, x, t)
        return (abs(drift.sum()) < jnp.inf) & (diagonal(source).sum() > 0)

    @property
    def _has_domain(self) -> bool:
        operations = equations(self.coefficients.program.jaxpr)
        return any(eqn.primitive.name in _PARTIAL_FUNCTIONS for eqn in operations)


class _Gaussian(NamedTuple):
    """Expectations of functions of the state. Those of low degree need no nodes."""

    mean: Array
    covariance: Array
    offsets: Array  # From the mean to a node, along each axis.

    def average(self, function: Callable[[Array], Array]) -> Array:
        mean, middle = self.mean, function(self.mean)

        def second_derivative(axis: Array, column: Array) -> Array:
            return jax.jvp(lambda x: jax.jvp(function, (x,), (axis,))[1], (mean,), (column,))[1]

        def second_difference(offset: Array) -> Array:
            return function(mean + offset) + function(mean - offset) - 2 * middle

        if has_degree(function, mean, at_most=1):
            return middle
        if has_degree(function, mean, at_most=2):
            axes: Any = np.eye(len(mean), dtype=mean.dtype)
            return middle + jax.vmap(second_derivative)(axes, self.covariance).sum(axis=0) / 2
        return middle + jax.vmap(second_difference)(self.offsets).sum(axis=0) / 6

    def covariance_with(self, function: Callable[[Array], Array]) -> Array:
        """The tangent's share is exact even within a step, where `P` need not be positive."""
        mean, slope = self.mean, jax.jacfwd(function)(self.mean)

        def beyond_tangent(offset: Array) -> Array:
            rise = (function(mean + offset) - function(mean - offset)) / 2 - matmul(slope, offset)
            return rise[:, None] * offset[None] / 3

        linear = matmul(slope, self.covariance)
        if has_degree(function, mean, at_most=2):
            return linear
        return linear + jax.vmap(beyond_tangent)(self.offsets).sum(axis=0)
