"""Records with known drift and noise, made without the library, and literal estimators."""

import itertools
import math

import numpy as np
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.signal import lfilter


def ou(n, dt, seed=0, shape=()):
    """Exact stationary samples of `dX = -X dt + dW`, for which d2 is 1/2."""
    normal = np.random.default_rng(seed).normal(size=(n, *shape)) * 0.5**0.5
    normal[1:] *= (-np.expm1(-2 * dt)) ** 0.5
    return lfilter([1], [1, -np.exp(-dt)], normal, axis=0)


def ou_at(t, seed=0):
    """The same at any times."""
    decay = np.exp(-np.diff(t, prepend=-np.inf))
    x = (np.random.default_rng(seed).normal(size=len(t)) * ((1 - decay**2) / 2) ** 0.5).tolist()
    for i, factor in enumerate(decay[1:].tolist(), 1):
        x[i] += factor * x[i - 1]
    return np.array(x)


def cir(n, dt, seed=0, shape=(), kappa=2.0, theta=1.0, sigma=0.5):
    """Exact stationary samples of `dX = kappa (theta - X) dt + sigma sqrt(X) dW`."""
    rng, degrees = np.random.default_rng(seed), 4 * kappa * theta / sigma**2
    scale, decay = sigma**2 * -math.expm1(-kappa * dt) / (4 * kappa), math.exp(-kappa * dt)
    x = [rng.gamma(degrees / 2, 2 * theta / degrees, shape or None)]
    for _ in range(n - 1):
        x.append(scale * rng.noncentral_chisquare(degrees, x[-1] * decay / scale))
    return np.array(x)


def linear(A, B, n, dt, seed=0, shape=()):
    """Exact stationary samples of `dX = -A X dt + B dW`, with the components on the last axis."""
    A, B = np.array(A, float), np.array(B, float)
    decay, stationary = expm(-A * dt), solve_continuous_lyapunov(A, B @ B.T)
    x = np.random.default_rng(seed).normal(size=(n, *shape, len(A)))
    x[0] = x[0] @ np.linalg.cholesky(stationary).T
    x[1:] = x[1:] @ np.linalg.cholesky(stationary - decay @ stationary @ decay.T).T
    for i in range(1, n):
        x[i] += x[i - 1] @ decay.T
    return x


def euler_segments(drift, noise, x0, n, dt, substeps, seed=0):
    """Paths from the starts `x0`, for diagonal noise."""
    rng, x, h = np.random.default_rng(seed), np.array(x0, float), dt / substeps
    samples = [x]
    for _ in range(n - 1):
        for _ in range(substeps):
            x = x + drift(x) * h + noise(x) * h**0.5 * rng.normal(size=x.shape)
        samples.append(x)
    return list(np.stack(samples, axis=1))


def direct(x, dt, edges, order, lag=1):
    """`M_n / (n! τ)` in each half-open bin, as the formula is written."""
    start, increment = x[:-lag], x[lag:] - x[:-lag]
    estimates = []
    for low, high in itertools.pairwise(edges):
        inside = (low <= start) & (start < high)
        moment = (increment[inside] ** order).mean() if inside.any() else np.nan
        estimates.append(moment / (math.factorial(order) * lag * dt))
    return np.array(estimates)


def assert_same(a, b, rtol=1e-9):
    np.testing.assert_array_equal(a.count, b.count)
    for name in "x", "drift", "d2", "drift_stderr", "d2_stderr":
        first, second = np.asarray(getattr(a, name)), np.asarray(getattr(b, name))
        size = np.abs(np.nan_to_num(second)).max()
        np.testing.assert_allclose(first, second, rtol, rtol * size, err_msg=name)
