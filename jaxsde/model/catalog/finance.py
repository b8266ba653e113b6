"""Models of prices and rates.

A step can overshoot zero where the true process cannot. Roots and powers therefore take the
positive part of the state, in a form whose gradient stays finite.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.model.catalog.exact import exact, exp, parameters, relaxed, require_stationary
from jaxsde.model.catalog.steps import ChiSquaredStep, GeometricStep
from jaxsde.model.sde import SDE
from jaxsde.model.transition import Transition
from jaxsde.numerics.arrays import clipped_power, clipped_sqrt
from jaxsde.numerics.bessel import log_reduced_bessel


def _growth(x: Array, mu: Array) -> Array:
    return mu * x


def _proportional_noise(x: Array, sigma: Array) -> Array:
    return sigma * x


def _reversion(x: Array, kappa: Array, theta: Array) -> Array:
    return kappa * (theta - x)


def _root_noise(x: Array, sigma: Array) -> Array:
    return sigma * clipped_sqrt(x)


def _affine_drift(x: Array, alpha: Array, beta: Array) -> Array:
    return alpha + beta * x


def _power_noise(x: Array, sigma: Array, gamma: Array) -> Array:
    return sigma * clipped_power(x, gamma)


def _heston_drift(x: Array, r: Array, kappa: Array, theta: Array) -> Array:
    price, variance = x
    # Truncating the variance here too ("full truncation") lowers the bias of option prices.
    return jnp.stack([r * price, _reversion(jnp.maximum(variance, 0), kappa, theta)])


def _heston_noise(x: Array, xi: Array, rho: Array) -> Array:
    price, variance = x
    return clipped_sqrt(variance) * jnp.array([[price, 0], [xi * rho, xi * jnp.sqrt(1 - rho**2)]])


def _affine_mean(alpha: np.ndarray, beta: np.ndarray, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
    return x0 * exp(beta * t) + alpha * relaxed(-beta, t)


class GBM(SDE):
    """Geometric Brownian motion: `dX = mu X dt + sigma X dW`."""

    def __init__(self, mu: Any = 0.1, sigma: Any = 0.3) -> None:
        super().__init__(_growth, _proportional_noise, {"mu": mu, "sigma": sigma})

    @exact
    def mean(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        return x0 * exp(parameters(self, "mu")[0] * t)

    @exact
    def variance(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        growth = parameters(self, "sigma")[0] ** 2
        return self.mean(x0, t) ** 2 * growth * relaxed(-growth, t)

    def transition(self, x: Array, dx: Array, t: Array) -> Transition:
        mu, sigma = parameters(self, "mu", "sigma")
        growth = jnp.log1p(dx / x)
        surprise = (growth - (mu - sigma**2 / 2) * t) ** 2 / (sigma**2 * t)
        log_density = -(surprise + jnp.log(2 * np.pi * sigma**2 * t * (x + dx) ** 2)) / 2
        return Transition(self.mean(x, t) - x, self.variance(x, t), log_density)

    def exact_step(self, t: Array) -> GeometricStep:
        mu, sigma = parameters(self, "mu", "sigma")
        return GeometricStep((mu - sigma**2 / 2) * t, sigma * t**0.5)

    @exact
    def density(self, x: np.ndarray, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        from scipy.stats import lognorm

        median = self.solution(1.0, t, 0.0)
        spread = abs(parameters(self, "sigma")[0]) * np.sqrt(t)
        return lognorm.pdf(x / x0, spread, scale=median) / abs(x0)

    @exact
    def solution(self, x0: np.ndarray, t: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The state at `t` on a path whose Brownian motion has reached `w`."""
        mu, sigma = parameters(self, "mu", "sigma")
        return x0 * np.exp((mu - sigma**2 / 2) * t + sigma * w)


class CIR(SDE):
    """Cox-Ingersoll-Ross: `dX = kappa (theta - X) dt + sigma sqrt(X) dW`.

    An Euler step can dip just below zero. Clipping it there would bias the mean.
    """

    def __init__(self, kappa: Any = 2.0, theta: Any = 1.0, sigma: Any = 0.5) -> None:
        super().__init__(_reversion, _root_noise, {"kappa": kappa, "theta": theta, "sigma": sigma})

    @exact
    def mean(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        kappa, theta = parameters(self, "kappa", "theta")
        return _affine_mean(kappa * theta, -kappa, x0, t)

    @exact
    def variance(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        kappa, theta, sigma = parameters(self, "kappa", "theta", "sigma")
        span = relaxed(kappa, t)
        return sigma**2 * span * (x0 * exp(-kappa * t) + kappa * theta * span / 2)

    def transition(self, x: Array, dx: Array, t: Array) -> Transition:
        scale, degrees, noncentrality = self._chi_squared(x, t)
        order, u, v = degrees / 2 - 1, noncentrality / 2, (x + dx) / (2 * scale)
        log_density = (
            log_reduced_bessel(order, 4 * u * v)
            + order * jnp.log(v)
            - (clipped_sqrt(u) - jnp.sqrt(v)) ** 2
            - jnp.log(2 * scale)
        )
        log_density = jnp.where((order > -1) & (x >= 0), log_density, jnp.nan)
        return Transition(self.mean(x, t) - x, self.variance(x, t), log_density)

    def exact_step(self, t: Any) -> ChiSquaredStep:
        kappa, theta, sigma = parameters(self, "kappa", "theta", "sigma")
        span = relaxed(kappa, t)
        return ChiSquaredStep(kappa * span, theta, sigma * span**0.5 / 2)

    @exact
    def density(self, x: np.ndarray, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        from scipy.stats import ncx2

        scale, degrees, noncentrality = self._chi_squared(x0, t)
        return ncx2.pdf(x, degrees, noncentrality, scale=scale)

    @exact
    def stationary_density(self, x: np.ndarray) -> np.ndarray:
        from scipy.stats import gamma

        kappa, theta, sigma = parameters(self, "kappa", "theta", "sigma")
        require_stationary((kappa > 0) & (theta > 0), "kappa and theta are positive")
        scale = sigma**2 / (2 * kappa)
        return gamma.pdf(x, theta / scale, scale=scale)

    def _chi_squared(self, x0: Any, t: Any) -> tuple[Any, Any, Any]:
        """The scale, degrees of freedom and noncentrality of the law after `t`."""
        kappa, theta, sigma = parameters(self, "kappa", "theta", "sigma")
        scale = sigma**2 * relaxed(kappa, t) / 4
        return scale, 4 * kappa * theta / sigma**2, x0 * exp(-kappa * t) / scale


class CKLS(SDE):
    """Chan-Karolyi-Longstaff-Sanders: `dX = (alpha + beta X) dt + sigma X**gamma dW`."""

    def __init__(
        self, alpha: Any = 1.0, beta: Any = -1.0, sigma: Any = 0.5, gamma: Any = 0.75
    ) -> None:
        params = {"alpha": alpha, "beta": beta, "sigma": sigma, "gamma": gamma}
        super().__init__(_affine_drift, _power_noise, params)

    @exact
    def mean(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        alpha, beta, gamma = parameters(self, "alpha", "beta", "gamma")
        if np.any(gamma > 1):
            # The noise term is then only a local martingale, and does not average to zero.
            raise ValueError("The mean of CKLS has a closed form only for gamma up to 1.")
        return _affine_mean(alpha, beta, x0, t)


class Heston(SDE):
    """The state is `(S, V)`, and the two Brownian motions below have correlation `rho`.

    `dS = r S dt + sqrt(V) S dW1`, `dV = kappa (theta - V) dt + xi sqrt(V) dW2`.
    """

    def __init__(
        self, r: Any = 0.03, kappa: Any = 2.0, theta: Any = 0.04, xi: Any = 0.3, rho: Any = -0.7
    ) -> None:
        params = {"r": r, "kappa": kappa, "theta": theta, "xi": xi, "rho": rho}
        super().__init__(_heston_drift, _heston_noise, params)

    @exact
    def mean(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        r, kappa, theta = parameters(self, "r", "kappa", "theta")
        price, variance = x0
        means = price * np.exp(r * t), _affine_mean(kappa * theta, -kappa, variance, t)
        return np.stack(np.broadcast_arrays(*means), axis=-1)

    @exact
    def call_price(self, x0: np.ndarray, t: np.ndarray, strike: np.ndarray) -> np.ndarray:
        """The price of a European call that expires at `t`, by Lewis's Fourier integral."""
        from scipy.integrate import quad_vec

        r, kappa, theta, xi, rho = parameters(self, "r", "kappa", "theta", "xi", "rho")
        price, variance = x0
        discounted = strike * np.exp(-r * t)

        def integrand(u: float) -> np.ndarray:
            # The branch of the root and the logarithm is the one that stays continuous in u.
            weight = u**2 + 0.25
            b = kappa - rho * xi * (0.5 + 1j * u)
            root = np.sqrt(b**2 + xi**2 * weight)
            limit = -weight / (b + root)
            ratio, decay = limit * xi**2 / (b + root), np.exp(-root * t)
            slope = limit * (1 - decay) / (1 - ratio * decay)
            level = limit * t - 2 / xi**2 * np.log((1 - ratio * decay) / (1 - ratio))
            phase = 1j * u * np.log(price / discounted)
            return np.exp(phase + kappa * theta * level + variance * slope).real / weight

        integral, _ = quad_vec(integrand, 0, np.inf, epsrel=1e-11)
        return price - np.sqrt(price * discounted) / np.pi * integral
