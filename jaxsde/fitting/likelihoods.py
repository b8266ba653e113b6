"""The three laws for an increment: Euler's, the moment closure's, and the exact one."""

import dataclasses
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxsde.fitting.batching import at_each, entries
from jaxsde.fitting.closure import Closure
from jaxsde.fitting.coefficients import Approximation, Family
from jaxsde.fitting.increments import Increments
from jaxsde.model.advice import suggestion
from jaxsde.model.transition import HasTransition, Transition
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced, trace


class Likelihood(Protocol):
    """A pytree that holds a traced family of models."""

    @classmethod
    def of(cls, family: Family, theta: Any, state: jax.ShapeDtypeStruct) -> Self: ...

    def predict(self, theta: Array, increments: Increments, *, reverse: bool) -> Transition:
        """The law of each increment, along the last axis. `reverse` is the mode of derivatives."""


@pytree
@dataclasses.dataclass(frozen=True)
class Euler(Approximation):
    def predict(self, theta: Array, increments: Increments, *, reverse: bool) -> Transition:
        def of_one(x: Array, t: Array, dt: Array) -> Transition:
            drift, source = self.coefficients(theta, x, t)
            return Transition(drift * dt, source * dt)

        return at_each(of_one, entries(increments.x), increments.t, increments.dt)


@pytree
@dataclasses.dataclass(frozen=True)
class Exact:
    transition: Traced

    @classmethod
    def of(cls, family: Family, theta: Any, state: jax.ShapeDtypeStruct) -> Self:
        def transition(theta: Array, x: Array, dx: Array, dt: Array) -> Transition:
            model = family(theta)
            if not isinstance(model, HasTransition):
                raise ValueError(
                    "The exact likelihood is known for the catalog's Wiener, OU, VectorOU, GBM "
                    f"and CIR, and not for this {type(model).__name__}. Leave out `likelihood`."
                )
            model.coefficients(x.reshape(state.shape))  # It checks the shapes.
            law = model.transition(x.reshape(state.shape), dx.reshape(state.shape), dt)
            covariance = jnp.asarray(law.covariance, x.dtype)
            if covariance.ndim < 2:  # A scalar model acts on each component by itself.
                covariance = covariance * jnp.eye(len(x), dtype=x.dtype)
            log_density = None if law.log_density is None else law.log_density.sum()
            return Transition(law.mean.reshape(x.shape).astype(x.dtype), covariance, log_density)

        x = jax.ShapeDtypeStruct((state.size,), state.dtype)
        return cls(trace(transition, theta, x, x, jax.ShapeDtypeStruct((), state.dtype)))

    def predict(self, theta: Array, increments: Increments, *, reverse: bool) -> Transition:
        x, dx, _, dt, _ = increments
        return at_each(lambda *each: self.transition(theta, *each), entries(x), entries(dx), dt)


_BY_NAME: dict[str, type[Likelihood]] = {"closure": Closure, "euler": Euler, "exact": Exact}


def likelihood_named(name: Any) -> type[Likelihood]:
    if not isinstance(name, str) or name.lower() not in _BY_NAME:
        raise ValueError(f"Unknown likelihood {name!r}. {suggestion(str(name), _BY_NAME)}")
    return _BY_NAME[name.lower()]
