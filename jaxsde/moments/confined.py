"""An SDE from curves that are known only where there were data."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.model.sde import SDE
from jaxsde.moments.observations import Observations
from jaxsde.numerics.precision import standard_promotion

_OVERSHOOT = 0.25  # Of the box's side. No drift carries a path further out than this.
_FLOOR = 0.25  # Of the least d2 that was clearly measured.
_MOST_FLOAT32_OFFSET = 1e3  # In sides of the box.

Curves = Callable[[list[Any], Any], list[Any]]


class _Float64SDE(SDE):
    needs_float64 = True


def confined_sde(
    observations: Observations, curves: Curves, coefficients: np.ndarray, fitted: np.ndarray
) -> SDE:
    """Outside the data's box, drift and noise keep their values at its wall, and a spring is added.

    Args:
        curves: From a point in the unit box and some rows of coefficients, to a value for each row.
        coefficients: A row for each monomial, in the sums' units.
        fitted: The curves' values at the observations.
    """
    layout, (low, sides) = observations.layout, observations.box
    d, is_periodic = layout.form.components, observations.is_periodic
    stiffness, floor = _stiffness(observations, fitted * observations.scale), _floor(observations)

    def inside(x: Array) -> tuple[list[Array], list[Array]]:
        if x.shape != layout.state_shape:
            raise ValueError(f"The data had states of shape {layout.state_shape}, not {x.shape}.")
        u = [(each - low[i]) / sides[i] for i, each in enumerate(x if x.ndim else [x])]
        held = [each if is_periodic[i] else jnp.clip(each, 0, 1) for i, each in enumerate(u)]
        return held, [(u[i] - held[i]) * sides[i] for i in range(d)]

    @standard_promotion()
    def drift(x: Array, drift_curve: Any) -> Array:
        u, beyond = inside(x)
        values = curves(u, drift_curve)
        f = [values[i] * observations.scale[i] - stiffness[i] * beyond[i] for i in range(d)]
        return jnp.stack(f) if x.ndim else f[0]

    @standard_promotion()
    def noise(x: Array, d2_curve: Any) -> Array:
        values = curves(inside(x)[0], d2_curve)
        for place, least in zip(np.diag(layout.form.pairs), floor, strict=True):
            values[place] = jnp.maximum(values[place], least)
        return layout.noise(jnp.stack(values))

    is_far = (np.abs(low) > _MOST_FLOAT32_OFFSET * sides).any()
    params = {"drift_curve": coefficients[:d], "d2_curve": coefficients[d:]}
    return (_Float64SDE if is_far else SDE)(drift, noise, params)


def _stiffness(observations: Observations, fitted: np.ndarray) -> np.ndarray:
    """Against both drift and noise, but soft enough for Euler steps as long as the data's."""
    form, sides = observations.layout.form, observations.box[1]
    reach = _OVERSHOOT * sides
    against_drift = np.abs(fitted[:, : form.components]).max(axis=0) / reach
    against_noise = np.abs(fitted[:, form.squares]).max(axis=0) / reach**2
    return np.minimum(np.maximum(against_drift, against_noise), 1 / observations.interval)


def _floor(observations: Observations) -> list[float]:
    """A fitted d2 can dip below zero where data are few, and paths would then have no noise."""
    floors = []
    for square in observations.layout.form.squares:
        values = observations.values[:, square]
        clear = values[values > 4 * observations.variances[:, square] ** 0.5]
        floors.append(_FLOOR * float(clear.min()) if len(clear) else 0.0)
    return floors
