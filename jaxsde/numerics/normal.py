"""Standard normal numbers from random bits, by the Box-Muller transform.

The arguments of the logarithm, sine and cosine lie in known ranges, so short polynomials reach
float32 accuracy at a fraction of the cost of the general functions.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.numerics.polynomial import polynomial

# Chebyshev interpolants, highest power first.
# -2 log(1 + s) / s for 1 + s between sqrt(1/2) and sqrt(2):
_LOG = (
    *(0.19790702, -0.32252496, 0.34556413, -0.39826697),
    *(0.49937814, -0.66669214, 1.0000075, -1.9999999),
)
# sin(a) / a and cos(a), in powers of a², for |a| up to π/2:
_SINC = (2.6051077e-06, -0.00019809017, 0.00833305, -0.16666658, 1.0)
_COSINE = (2.3152417e-05, -0.0013853629, 0.041663572, -0.49999905, 0.99999994)

_MANTISSA_BITS = 23
_SQRT_HALF_BITS = np.float32(math.sqrt(0.5)).view(np.int32)
_SIGN_BIT = np.uint32(1 << 31)

NATIVE = lax.Tolerance(atol=2.0**-20)  # In a fused kernel, this asks for one instruction.

_bitcast = lax.bitcast_convert_type


def normal_pair(
    radius_bits: Array, angle_bits: Array, *, native: bool = False
) -> tuple[Array, Array]:
    """Turn two uint32 words into two independent float32 normals, which reach ±6.66.

    `native` takes a GPU's own instructions in place of the polynomials.
    """
    square = squared_radius(radius_bits, native=native)
    # The low 31 bits give an angle in the right half circle, and the top bit mirrors it.
    angle = _bitcast(angle_bits << 1, jnp.int32).astype(jnp.float32) * (math.pi * 2.0**-32)
    if native:
        radius = lax.sqrt(square, accuracy=NATIVE)
        sine, cosine = (radius * each(angle, accuracy=NATIVE) for each in (lax.sin, lax.cos))
    else:
        radius, power = jnp.sqrt(square), angle * angle
        sine = radius * angle * polynomial(_SINC, power)
        cosine = radius * polynomial(_COSINE, power)
    return sine, _bitcast(_bitcast(cosine, jnp.uint32) ^ (angle_bits & _SIGN_BIT), jnp.float32)


def squared_radius(bits: Array, *, native: bool = False) -> Array:
    """Turn a uint32 word into a float32 exponential of mean 2: χ² with two degrees of freedom."""
    # Signed integers convert to floats in one instruction; unsigned ones need AVX-512 for that.
    uniform = _bitcast(bits >> 1, jnp.int32).astype(jnp.float32) * 2.0**-31 + 2.0**-32
    if native:
        bits = lax.log2(uniform, accuracy=NATIVE)
        return abs(bits) * (2 * math.log(2))
    return _minus_twice_log(uniform)


def _minus_twice_log(positive: Array) -> Array:
    bits = _bitcast(positive, jnp.int32)
    exponent = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    s = _bitcast(bits - (exponent << _MANTISSA_BITS), jnp.float32) - 1
    return s * polynomial(_LOG, s) + exponent.astype(jnp.float32) * (-2 * math.log(2))
