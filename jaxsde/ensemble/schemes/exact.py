"""Steps drawn from a model's exact law of transitions."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxsde.ensemble.draws import Draws, Needs
from jaxsde.ensemble.schemes.protocol import PathModel, Scheme, Terms, accepts
from jaxsde.ensemble.scope import Scope
from jaxsde.model.transition import ExactStep, HasExactStep
from jaxsde.numerics.tracing import Traced, trace


class Exact(Scheme):
    """Right in law at any step. As a function of the Brownian path, it may be only approximate."""

    name = "exact"
    orders = accepts(additive=(1, jnp.inf), commutative=(0.5, jnp.inf))

    law: Traced  # From the parameters and a step's length to an `ExactStep`.

    @classmethod
    def accepting(cls, scope: Scope) -> Self:
        if not isinstance(scope.model.base, HasExactStep):
            raise ValueError(
                "The scheme 'exact' needs a model with a known law of transitions: the catalog's "
                f"Wiener, OU, VectorOU, GBM or CIR, not {type(scope.model.base).__name__}."
            )

        def law(params: dict[str, Any], dt: Array) -> ExactStep:
            model: Any = scope.model.with_params(**params).base
            return jax.tree.map(lambda a: jnp.asarray(a, dt.dtype), model.exact_step(dt))

        return cls(trace(law, scope.path_params, scope.t))  # type: ignore[call-arg]

    def needs(self, motions: int) -> Needs:
        return Needs(extra=self.law.output.extra_normals, dice=self.law.output.needs_sampler)

    @property
    def has_loops(self) -> bool:
        return self.law.output.needs_sampler

    def constants(self, params: dict[str, Any], dt: Array) -> ExactStep:
        return self.law(params, dt)

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        return (model.constants.change(x, draws.dw * dt**-0.5, draws.extra, draws.dice),)
