"""The modified Bessel function of any order, which JAX lacks, with derivatives in the order too."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from numpy.polynomial import Polynomial

from jaxsde.numerics.arrays import clipped_sqrt
from jaxsde.numerics.polynomial import polynomial

_SWITCH = 20.0  # In hypot(order, z). Both expansions are good to 1e-10 there.
_SERIES_TERMS = 32
_DEBYE_TERMS = 9


def log_reduced_bessel(order: Array, z_squared: Array) -> Array:
    """`log(I(z) (z/2)^-order) - z`, for orders above -1. It is finite at z = 0."""
    is_small = order**2 + z_squared < _SWITCH**2
    # Each branch sees only arguments at which it and its derivatives are finite.
    small, large = jnp.where(is_small, z_squared, 0), jnp.where(is_small, _SWITCH**2, z_squared)
    value = jnp.where(is_small, _series(order, small), _debye(order, large))
    return value - clipped_sqrt(z_squared)


def _series(order: Array, z_squared: Array) -> Array:
    total = jnp.ones_like(z_squared)
    for k in range(_SERIES_TERMS, 0, -1):
        total = 1 + total * z_squared * (1 / (4 * k * (order + k)))
    return jnp.log(total) - gammaln(order + 1)


def _debye(order: Array, z_squared: Array) -> Array:
    """DLMF 10.41.3, written in the radius so that it holds for small orders too."""
    radius = jnp.sqrt(order**2 + z_squared)
    p_squared, total = (order / radius) ** 2, jnp.zeros_like(radius)
    for coefficients in reversed(_debye_polynomials()):
        total = total / radius + polynomial(coefficients, p_squared)
    root = jnp.sqrt(2 * math.pi * radius)
    return radius - order * jnp.log((order + radius) / 2) + jnp.log(total / root)


@functools.cache
def _debye_polynomials() -> list[list[float]]:
    """`U_k(p) / p^k` in powers of p², the highest first, by DLMF 10.41.9."""
    p, u, table = Polynomial([0, 1]), Polynomial([1]), []
    for k in range(_DEBYE_TERMS):
        table.append(np.flip(u.coef[k::2]).tolist())
        u = p**2 * (1 - p**2) * u.deriv() / 2 + ((1 - 5 * p**2) * u).integ() / 8
    return table
