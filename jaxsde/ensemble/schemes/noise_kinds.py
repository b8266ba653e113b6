"""The kinds of noise on which a scheme's order depends.

Additive noise does not depend on the state. Commutative noise moves the state to the same place in
whichever order its Brownian motions act, so a step needs no Lévy areas.
"""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.ensemble.scope import Scope
from jaxsde.model.noise_forms import apply_noise
from jaxsde.numerics.arrays import is_floating, is_traced
from jaxsde.numerics.inspection import dependence
from jaxsde.numerics.tracing import Traced

NoiseKind = Literal["additive", "commutative", "general"]

_PROBES = 32
_TOLERANCE = 1e-3


def evident_noise_kind(scope: Scope) -> NoiseKind:
    """What the form of the noise proves, whatever its parameters."""
    depends_on = scope.inspect(lambda coefficients, x: dependence(lambda x: coefficients(x)[1], x))
    if depends_on == "none":
        return "additive"
    is_diagonal = depends_on == "own" and scope.coefficients.output[1].ndim < 2
    return "commutative" if is_diagonal or math.prod(scope.brownian_shape) == 1 else "general"


def noise_kind(scope: Scope) -> NoiseKind:
    """Where the form proves nothing, this tries scattered states and times."""
    if (kind := evident_noise_kind(scope)) != "general":
        return kind
    rng, dtype = np.random.default_rng(0), scope.x.dtype

    def known(leaf: Any) -> Any:
        if not is_traced(leaf):
            return leaf
        return np.asarray(rng.uniform(0.2, 0.8, leaf.shape) * is_floating(leaf), leaf.dtype)

    coefficients, params, x0 = jax.tree.map(known, (scope.coefficients, *scope.example()))
    factors, shifts = rng.normal(size=(2, _PROBES, *scope.x.shape))
    x = x0 * np.exp(factors) + (shifts.T * (np.arange(_PROBES) % 2)).T
    t = rng.uniform(scope.clock.t0, scope.clock.t_end, _PROBES)
    u, v = rng.normal(size=(2, _PROBES, *scope.brownian_shape))
    with jax.ensure_compile_time_eval():
        probes = (np.asarray(each, dtype) for each in (x, t, u, v))
        a, b = map(np.asarray, _in_both_orders(coefficients, params, *probes))
    with np.errstate(invalid="ignore", over="ignore"):
        # Against each component's typical size too, since a single value may cancel to nothing.
        size = abs(a) + abs(b)
        differs = abs(a - b) > _TOLERANCE * (size + np.median(np.nan_to_num(size), axis=0))
    return "general" if differs.any() else "commutative"


@jax.jit
def _in_both_orders(coefficients: Traced, params: Any, *probes: Any) -> tuple[Array, Array]:
    def at(x: Array, t: Array, u: Array, v: Array) -> tuple[Array, Array]:
        g, derivative = jax.linearize(lambda x: coefficients(x, t, params)[1], x)

        def one_then_other(first: Array, second: Array) -> Array:
            return apply_noise(derivative(jnp.asarray(apply_noise(g, first))), second)

        return one_then_other(u, v), one_then_other(v, u)

    return jax.vmap(at)(*probes)
