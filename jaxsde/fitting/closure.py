"""The moment closure: the mean and covariance of an increment if it stayed Gaussian throughout.

From `m = x` and `P = 0`, `m' = E f` and `P' = C + Cᵀ + E g gᵀ`, with `C = Cov(f(X), X)`.
Expectations use the three Gauss-Hermite nodes along each axis of `P`.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsde.fitting.batching import at_each, entries, scalar
from jaxsde.fitting.coefficients import Family, traced_coefficients
from jaxsde.fitting.increments import Increments
from jaxsde.model.transition import Transition
from jaxsde.numerics.arrays import matmul
from jaxsde.numerics.cholesky import clipped_cholesky, diagonal
from jaxsde.numerics.inspection import dependence, equations
from jaxsde.numerics.ode import integrate, integrate_reversibly
from jaxsde.numerics.tracing import Traced

# For a step's estimated error, in standard deviations. The true error is some twenty times less.
_TOLERANCE = 2e-3
_JUMPS = {"ceil", "floor", "ge", "gt", "le", "lt", "round", "sign"}
_PARTIAL_FUNCTIONS = {"acos", "acosh", "asin", "atanh", "log", "log1p", "pow", "rsqrt", "sqrt"}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Closure:
    coefficients: Traced

    @classmethod
    def of(cls, family: Family, theta: Any, state: jax.ShapeDtypeStruct) -> Self:
        return cls(traced_coefficients(family, theta, state))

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
        spread = _covariance_with_state(drift, mean, covariance, offsets)
        gain = spread + spread.T + _average(source, mean, offsets)
        return Transition(_average(drift, mean, offsets), gain)

    def _is_inside(self, x: Array, t: Array) -> Array:
        """Outside, a root is NaN or, in the catalog, clipped so that there is no noise."""
        drift, source = self.coefficients(self.theta, x, t)
        return (abs(drift.sum()) < jnp.inf) & (diagonal(source).sum() > 0)

    @property
    def _has_domain(self) -> bool:
        operations = equations(self.coefficients.program.jaxpr)
        return any(eqn.primitive.name in _PARTIAL_FUNCTIONS for eqn in operations)


def _average(function: Callable[[Array], Array], mean: Array, offsets: Array) -> Array:
    middle = function(mean)
    if _is_linear(function, mean):
        return middle
    sums = jax.vmap(lambda offset: function(mean + offset) + function(mean - offset))(offsets)
    return (1 - len(mean) / 3) * middle + sums.sum(axis=0) / 6


def _covariance_with_state(
    drift: Callable[[Array], Array], mean: Array, covariance: Array, offsets: Array
) -> Array:
    """The tangent's share is exact even within a step, where `covariance` need not be positive."""
    slope = jax.jacfwd(drift)(mean)

    def beyond_tangent(offset: Array) -> Array:
        rise = (drift(mean + offset) - drift(mean - offset)) / 2 - matmul(slope, offset)
        return rise[:, None] * offset[None] / 3

    linear = matmul(slope, covariance)
    return (
        linear
        if _is_linear(drift, mean)
        else linear + jax.vmap(beyond_tangent)(offsets).sum(axis=0)
    )


def _is_linear(function: Callable[[Array], Array], x: Array) -> bool:
    """Then the nodes would cancel. A jump is invisible to the Jacobian, so it is looked for too."""
    operations = equations(jax.make_jaxpr(lambda x: function(x))(x).jaxpr)
    may_jump = any(eqn.primitive.name in _JUMPS for eqn in operations)
    return dependence(function, x) == "none" or (
        not may_jump and dependence(jax.jacfwd(function), x) == "none"
    )
