"""Models with a linear drift and constant noise."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.model.catalog.exact import (
    exact,
    exp,
    normal_density,
    parameters,
    relaxed,
    require_stationary,
)
from jaxsde.model.catalog.steps import AffineStep, VectorAffineStep
from jaxsde.model.noise_forms import noise_covariance, noise_matrix
from jaxsde.model.sde import SDE
from jaxsde.model.transition import Transition
from jaxsde.numerics.arrays import matmul
from jaxsde.numerics.cholesky import clipped_cholesky
from jaxsde.numerics.exponential import expm, linear_covariance


def constant_noise(x: Array, sigma: Array) -> Array:
    return sigma


def _constant_drift(x: Array, mu: Array) -> Array:
    return mu


def _reverting_drift(x: Array, kappa: Array, mu: Array) -> Array:
    return kappa * (mu - x)


def _matrix_drift(x: Array, A: Array, mu: Array) -> Array:
    return A @ (mu - x)


def _matrix_noise(x: Array, B: Array) -> Array:
    return B


class _Gaussian(SDE):
    """A scalar model whose state, from a fixed start, is Gaussian at all times."""

    mean: Callable[..., np.ndarray]
    variance: Callable[..., np.ndarray]

    @exact
    def density(self, x: np.ndarray, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        return normal_density(x, self.mean(x0, t), self.variance(x0, t))

    def transition(self, x: Array, dx: Array, t: Array) -> Transition:
        return Transition(self.mean(x, t) - x, self.variance(x, t))


class Wiener(_Gaussian):
    """`dX = mu dt + sigma dW`."""

    def __init__(self, mu: Any = 0.0, sigma: Any = 1.0) -> None:
        super().__init__(_constant_drift, constant_noise, {"mu": mu, "sigma": sigma})

    @exact
    def mean(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        (mu,) = parameters(self, "mu")
        return x0 + mu * t

    @exact
    def variance(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        (sigma,) = parameters(self, "sigma")
        return sigma**2 * t

    def exact_step(self, t: Array) -> AffineStep:
        mu, sigma = parameters(self, "mu", "sigma")
        return AffineStep(mu * t, 0.0, 0.0, sigma * t**0.5)


class OU(_Gaussian):
    """Ornstein-Uhlenbeck: `dX = kappa (mu - X) dt + sigma dW`."""

    def __init__(self, kappa: Any = 1.0, mu: Any = 0.0, sigma: Any = 1.0) -> None:
        params = {"kappa": kappa, "mu": mu, "sigma": sigma}
        super().__init__(_reverting_drift, constant_noise, params)

    @exact
    def mean(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        kappa, mu = parameters(self, "kappa", "mu")
        return mu + (x0 - mu) * exp(-kappa * t)

    @exact
    def variance(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        kappa, sigma = parameters(self, "kappa", "sigma")
        return sigma**2 * relaxed(2 * kappa, t)

    def exact_step(self, t: Any) -> AffineStep:
        kappa, mu, sigma = parameters(self, "kappa", "mu", "sigma")
        return AffineStep(0.0, kappa * relaxed(kappa, t), mu, sigma * relaxed(2 * kappa, t) ** 0.5)

    @exact
    def stationary_density(self, x: np.ndarray) -> np.ndarray:
        kappa, mu, sigma = parameters(self, "kappa", "mu", "sigma")
        require_stationary(kappa > 0, "kappa is positive")
        return normal_density(x, mu, sigma**2 / (2 * kappa))


class VectorOU(SDE):
    """Ornstein-Uhlenbeck in any dimension: `dX = A (mu - X) dt + B dW`.

    `B` is a scalar, a vector or a matrix, as any noise. `t` may be an array in the exact results.
    """

    def __init__(self, A: Any, B: Any = 1.0, mu: Any = 0.0) -> None:
        super().__init__(_matrix_drift, _matrix_noise, {"A": A, "B": B, "mu": mu})

    @exact
    def mean(self, x0: np.ndarray, t: np.ndarray) -> np.ndarray:
        (mu,) = parameters(self, "mu")
        return mu + matmul(self._decay(t), x0 - mu)

    @exact
    def covariance(self, t: np.ndarray) -> np.ndarray:
        """From a fixed start."""
        return linear_covariance(-parameters(self, "A")[0], self._noise_covariance, t)

    def transition(self, x: Array, dx: Array, t: Array) -> Transition:
        return Transition(self.mean(x, t) - x, self.covariance(t))

    def exact_step(self, t: Array) -> VectorAffineStep:
        A, B, mu = map(jnp.asarray, parameters(self, "A", "B", "mu"))
        d, zeros = len(A), jnp.zeros_like(A)
        # The mean decay within the step. `1 - expm(-A t)` would lose the digits of a short one.
        mean_decay = expm(jnp.block([[-A * t, jnp.eye(d, dtype=A.dtype)], [zeros, zeros]]))[:d, d:]
        explained = matmul(mean_decay, noise_matrix(B, d)) * t**0.5
        rest = clipped_cholesky(self.covariance(t) - noise_covariance(explained, d))
        return VectorAffineStep(matmul(A * t, mean_decay), mu, explained, rest)

    @exact
    def stationary_covariance(self, lag: np.ndarray | float = 0.0) -> np.ndarray:
        """The covariance of `X(t + lag)`, in the rows, with `X(t)`, in the columns."""
        from scipy.linalg import solve_continuous_lyapunov

        (A,), lag = parameters(self, "A"), np.asarray(lag)
        require_stationary(
            np.linalg.eigvals(A).real > 0, "A's eigenvalues have positive real parts"
        )
        forward = matmul(
            self._decay(abs(lag)), solve_continuous_lyapunov(A, self._noise_covariance)
        )
        return np.where(lag[..., None, None] < 0, forward.mT, forward)

    def _decay(self, t: np.ndarray) -> np.ndarray:
        return expm(-parameters(self, "A")[0] * t[..., None, None])

    @property
    def _noise_covariance(self) -> np.ndarray:
        A, B = parameters(self, "A", "B")
        return noise_covariance(B, len(A))
