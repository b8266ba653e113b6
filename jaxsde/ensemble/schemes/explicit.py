"""Explicit schemes. All of them solve the model's Itô form."""

import math
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.ensemble.draws import Draws, Needs
from jaxsde.ensemble.schemes.noise_kinds import NoiseKind, evident_noise_kind
from jaxsde.ensemble.schemes.protocol import PathModel, Scheme, Terms, accepts, static
from jaxsde.ensemble.scope import Scope
from jaxsde.model.noise_forms import (
    apply_noise,
    noise_matrix,
    stratonovich_correction,
    summed_over_columns,
)
from jaxsde.numerics.arrays import clipped_sqrt, matmul


class Euler(Scheme):
    """Euler-Maruyama."""

    name = "euler"
    orders = accepts(additive=(1, 1), commutative=(0.5, 1), general=(0.5, 1))

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        f, g = model(x, t)
        return apply_noise(g, draws.dw), f * dt


class Tamed(Scheme):
    """Euler with the drift's step kept below 1 (Hutzenthaler, Jentzen and Kloeden 2012)."""

    name = "tamed"
    orders = Euler.orders

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        f, g = model(x, t)
        step = f * dt
        length = clipped_sqrt((step * step).sum()) if x.ndim else abs(step)
        return apply_noise(g, draws.dw), step / (1 + length)


class Milstein(Scheme):
    name = "milstein"
    orders = accepts(additive=(1, 1), commutative=(1, 1))

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        f, g = model(x, t)
        return apply_noise(g, draws.dw), f * dt, _milstein_term(model, x, t, dt, draws.dw)


class Heun(Scheme):
    """The trapezoidal rule with an Euler predictor, applied to the Stratonovich form."""

    name = "heun"
    orders = accepts(additive=(1, 2), commutative=(1, 1), general=(0.5, 1))

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        def slope(x: Array, t: Array) -> Array:
            f, g = model(x, t)
            correction = stratonovich_correction(partial(model.noise, t=t), x)
            return apply_noise(g, draws.dw) + (f - correction) * dt

        first = slope(x, t)
        return first / 2, slope(x + first, t + dt) / 2


class Shark(Scheme):
    """The shifted additive-noise Runge-Kutta method (Foster, dos Reis and Strange 2024)."""

    name = "shark"
    orders = accepts(additive=(1.5, 2))

    def needs(self, motions: int) -> Needs:
        return Needs(extra=motions)

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        # The mean over the step of the Brownian bridge.
        area = draws.extra.reshape(draws.dw.shape) * jnp.sqrt(dt / 12)
        first_g, last_g = model.noise(x, t), model.noise(x, t + dt)
        g = (first_g + last_g) / 2
        noise, shifted = apply_noise(g, draws.dw), x + apply_noise(g, area)
        first = model.drift(shifted, t) * dt
        second = model.drift(shifted + 5 / 6 * (first + noise), t + 5 / 6 * dt) * dt
        return noise - apply_noise(last_g - first_g, area), 0.4 * first, 0.6 * second


class WeakSecondOrder(Scheme):
    """Milstein and Talay's scheme, in the form of Abdulle, Vilmart and Zygalakis (2013).

    Random signs stand in for the Lévy areas, and for the sum over second derivatives of the noise.
    """

    name = "weak2"
    orders = accepts(additive=(1, 2), commutative=(1, 2), general=(0.5, 2))

    kind: NoiseKind = static()

    @classmethod
    def of(cls, scope: Scope) -> Self:
        return cls(evident_noise_kind(scope))  # type: ignore[call-arg]

    def needs(self, motions: int) -> Needs:
        return Needs(extra=motions if motions > 1 and self.kind != "additive" else 0)

    def width(self, components: int) -> int:
        return components**2 if self.kind == "general" else components

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        (f, g), dw = model(x, t), draws.dw
        signs = jnp.ones_like(dw)
        if draws.extra is not None:
            signs = jnp.where(draws.extra > 0, signs, -signs)
        middle, offset = x + f * dt / 2, apply_noise(g, signs) * jnp.sqrt(dt / 2)
        mean_g = (
            model.noise(middle + offset, t + dt / 2) + model.noise(middle - offset, t + dt / 2)
        ) / 2
        iterated = _milstein_term(model, x, t, dt, dw)
        if self.kind == "general":
            iterated += _area_term(model, x, t, signs * dt)
        last_f = model.drift(x + f * dt + apply_noise(g, dw), t + dt)
        return apply_noise(mean_g, dw), iterated, (f + last_f) * dt / 2


def _milstein_term(model: PathModel, x: Array, t: Array, dt: Array, dw: Array) -> Array:
    """The symmetric part of the iterated integrals, which is all of them for commutative noise."""
    noise = partial(model.noise, t=t)
    change = jax.jvp(noise, (x,), (apply_noise(noise(x), dw),))[1]
    return apply_noise(change, dw) / 2 - stratonovich_correction(noise, x) * dt


def _area_term(model: PathModel, x: Array, t: Array, signed_dt: Array) -> Array:
    """The rest of them, with the area between two motions taken from the later one's sign."""
    g, derivative = jax.linearize(lambda x: noise_matrix(model.noise(x, t), math.prod(x.shape)), x)
    is_later = np.tri(g.shape[1], k=-1, dtype=x.dtype)
    directions = matmul(g, is_later.T) * signed_dt[None] - matmul(g * signed_dt[None], is_later)
    return summed_over_columns(derivative, directions / 2)
