"""Models with a nonlinear drift."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.model.catalog.exact import exact, normal_density, parameters, require_stationary
from jaxsde.model.catalog.linear import constant_noise
from jaxsde.model.sde import SDE


def _well_force(x: Array, a: Array, b: Array) -> Array:
    return a * x - b * x**3


def _oscillator_drift(x: Array, gamma: Array, a: Array, b: Array) -> Array:
    position, velocity = x
    return jnp.stack([velocity, _well_force(position, a, b) - gamma * velocity])


def _thermal_noise(x: Array, gamma: Array, kT: Array) -> Array:
    return jnp.array([[0], [jnp.sqrt(2 * gamma * kT)]])


def _lorenz_drift(state: Array, s: Array, r: Array, b: Array) -> Array:
    x, y, z = state
    return jnp.stack([s * (y - x), x * (r - z) - y, x * y - b * z])


class _Boltzmann:
    """The law `exp(-U / temperature)` in the potential `U = b x⁴/4 - a x²/2`."""

    def __init__(self, a: np.ndarray, b: np.ndarray, temperature: np.ndarray) -> None:
        require_stationary((b > 0) & (temperature > 0), "b and the noise are positive")
        self._a, self._b, self._temperature = a, b, temperature
        # Beyond `_reach`, and within `_gap`, the weight is below exp(-200).
        width = np.sqrt(800 * temperature / b)
        self._reach = np.sqrt(a / b + np.hypot(np.minimum(a, 0) / b, width))
        self._gap = np.sqrt(np.maximum(a / b - width, 0))

    def density(self, x: np.ndarray) -> np.ndarray:
        return self._weight(x) / self._integral(0)

    def moment(self, order: int) -> np.ndarray:
        return self._integral(order) / self._integral(0) * (order % 2 == 0)

    def _weight(self, x: np.ndarray) -> np.ndarray:
        a, b = self._a, self._b
        above_minimum = b * x**4 / 4 - a * x**2 / 2 + np.maximum(a, 0) ** 2 / (4 * b)
        return np.exp(-above_minimum / self._temperature)

    def _integral(self, order: int) -> np.ndarray:
        # The integrand is smooth, and even or negligible at each end: trapezoids converge fast.
        x = np.linspace(self._gap, self._reach, 2001)
        return 2 * np.trapezoid(x**order * self._weight(x), x, axis=0)


class DoubleWell(SDE):
    """`dX = (a X - b X³) dt + sigma dW`."""

    def __init__(self, a: Any = 1.0, b: Any = 1.0, sigma: Any = 0.5) -> None:
        super().__init__(_well_force, constant_noise, {"a": a, "b": b, "sigma": sigma})

    @exact
    def stationary_density(self, x: np.ndarray) -> np.ndarray:
        return self._law.density(x)

    def stationary_moment(self, order: int) -> np.ndarray:
        """The mean of `X**order`."""
        return self._law.moment(order)

    @property
    def _law(self) -> _Boltzmann:
        a, b, sigma = parameters(self, "a", "b", "sigma")
        return _Boltzmann(a, b, sigma**2 / 2)


class KramersOscillator(SDE):
    """A particle with inertia in a double well. The state is `(X, V)`.

    `dX = V dt`, `dV = (a X - b X³ - gamma V) dt + sqrt(2 gamma kT) dW`.
    """

    def __init__(self, gamma: Any = 0.5, kT: Any = 0.25, a: Any = 1.0, b: Any = 1.0) -> None:
        params = {"gamma": gamma, "kT": kT, "a": a, "b": b}
        super().__init__(_oscillator_drift, _thermal_noise, params)

    @exact
    def stationary_density(self, x: np.ndarray) -> np.ndarray:
        """At states along the last axis of `x`."""
        position, velocity = np.moveaxis(x, -1, 0)
        (kT,) = parameters(self, "kT")
        return self._law.density(position) * normal_density(velocity, np.zeros(()), kT)

    def stationary_covariance(self) -> np.ndarray:
        return np.diag([self._law.moment(2), *parameters(self, "kT")])

    @property
    def _law(self) -> _Boltzmann:
        require_stationary(parameters(self, "gamma")[0] > 0, "gamma is positive")
        return _Boltzmann(*parameters(self, "a", "b", "kT"))


class Lorenz(SDE):
    """Lorenz's system with independent noise `sigma` on `(X, Y, Z)`.

    The drift is `(s (Y - X), X (r - Z) - Y, X Y - b Z)`.
    """

    def __init__(self, s: Any = 10.0, r: Any = 28.0, b: Any = 8 / 3, sigma: Any = 1.0) -> None:
        super().__init__(_lorenz_drift, constant_noise, {"s": s, "r": r, "b": b, "sigma": sigma})
