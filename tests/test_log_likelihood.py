"""The likelihoods against closed forms and SciPy, and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import solve_ivp
from scipy.linalg import expm, solve_continuous_lyapunov

import jaxsde as js
from jaxsde.numerics.bessel import log_reduced_bessel
from tests.records import cir, linear, ou, ou_at

OU, CIR = js.catalog.OU, js.catalog.CIR
X = ou(400, 0.5)


def of_ou(x, dt, kappa, mu, sigma):
    spread = sigma * np.sqrt(-np.expm1(-2 * kappa * dt) / (2 * kappa))
    return stats.norm.logpdf(x[1:], mu + (x[:-1] - mu) * np.exp(-kappa * dt), spread).sum()


def test_euler_is_the_formula():
    x, model = cir(300, 0.1), CIR(1.5, 0.8, 0.6)
    mean, spread = x[:-1] + 0.15 * (0.8 - x[:-1]), 0.6 * np.sqrt(0.1 * x[:-1])
    expected = stats.norm.logpdf(x[1:], mean, spread).sum()
    assert js.log_likelihood(model, x, 0.1, likelihood="euler") == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize(("likelihood", "tolerance"), [("exact", 1e-12), ("closure", 2e-4)])
def test_ou_at_random_parameters_and_any_interval(likelihood, tolerance):
    rng = np.random.default_rng(0)
    for dt in 10 ** rng.uniform(-3, 1.3, 20):
        x, params = ou(200, dt), rng.uniform([0.5, -1, 0.5], [2, 1, 2])
        value = js.log_likelihood(OU(*params), x, dt, likelihood=likelihood)
        expected = of_ou(x, dt, *params)
        assert abs(value - expected) < tolerance * (len(x) + abs(expected))


def test_gaps_and_segments_add():
    whole = js.log_likelihood(OU(), np.r_[X[:100], np.nan, X[100:]], 0.5)
    assert whole == pytest.approx(sum(js.log_likelihood(OU(), x, 0.5) for x in (X[:100], X[100:])))
    assert whole == pytest.approx(js.log_likelihood(OU(), [X[:100], X[100:]], 0.5))


def test_it_is_minus_infinity_outside_the_domain():
    assert js.log_likelihood(CIR(), [1.0, -1.0, 1.0], 0.1, likelihood="euler") == -np.inf


def test_the_gradient_under_jit_and_strict_promotion():
    def expected(theta):
        return of_ou(X, 0.5, *theta)

    theta = np.array([1.3, 0.2, 0.8])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        value, slope = jax.jit(jax.value_and_grad(lambda m: js.log_likelihood(m, X, 0.5)))(
            OU(*theta)
        )
    differences = [(expected(theta + h) - expected(theta - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(value, expected(theta), 2e-4)
    np.testing.assert_allclose(list(slope.params.values()), differences, 2e-3)


def test_float32_refuses_what_it_cannot_resolve():
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.grad(js.log_likelihood)(OU(), 101_325 + 1e-3 * X, 0.5)


@pytest.mark.long
def test_every_mode_of_derivative_over_several_chunks():
    x = ou(5000, 1.0)
    x[77] = np.nan

    def value(kappa):
        return js.log_likelihood(OU(kappa), x, 1.0)

    low, middle, high = (
        sum(of_ou(each, 1.0, k, 0, 1) for each in (x[:77], x[78:])) for k in (1.499, 1.5, 1.501)
    )
    slope, curvature = (high - low) / 2e-3, (high - 2 * middle + low) / 1e-6
    np.testing.assert_allclose(jax.jacfwd(value)(1.5), slope, 2e-3)
    np.testing.assert_allclose(jax.vmap(jax.grad(value))(jnp.array([0.1, 1.5]))[1], slope, 2e-3)
    np.testing.assert_allclose(jax.hessian(value)(1.5), curvature, 5e-3)


@pytest.mark.long
def test_the_gradient_in_the_data_and_in_a_value_that_the_drift_closes_over():
    x = np.array([0.0, 0.3, np.nan, 1.0, 0.8, 0.9])

    def value(x, a):
        return js.log_likelihood(js.SDE(lambda x: a * x - x**3, 0.5), x, 0.05)

    by_x, by_a = jax.grad(value, (0, 1))(jnp.asarray(x), 1.0)
    differences = [(value(x + h, 1.0) - value(x - h, 1.0)) / 2e-6 for h in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(by_x, differences, 1e-3)
    np.testing.assert_allclose(by_a, (value(x, 1.0001) - value(x, 0.9999)) / 2e-4, 1e-3)


@pytest.mark.long
def test_the_closure_solves_the_moment_equations_of_a_double_well():
    def rates(t, moments):
        m, p = moments
        return [m - m**3 - 3 * m * p + np.sin(9 * t), 2 * p * (1 - 3 * m**2 - 3 * p) + 0.25]

    t, x = np.array([0.3, 0.8, 1.0, 2.1, 2.2]), np.array([1.5, 0.2, -0.1, -1.0, -1.1])
    spans = np.c_[t[:-1], t[1:]]
    ends = [
        solve_ivp(rates, span, [x0, 0], rtol=1e-10, atol=1e-12).y[:, -1]
        for span, x0 in zip(spans, x, strict=False)
    ]
    mean, variance = np.transpose(ends)
    model = js.SDE(lambda x, t: x - x**3 + jnp.sin(9 * t), 0.5)
    expected = stats.norm.logpdf(x[1:], mean, variance**0.5).sum()
    assert js.log_likelihood(model, x, t=t) == pytest.approx(expected, abs=5e-3)


@pytest.mark.long
def test_the_closure_has_the_exact_moments_of_cir_next_to_zero():
    x, truth = cir(2000, 0.05, kappa=1.0, theta=0.04), CIR(1.0, 0.04, 0.5)
    mean, variance = truth.mean(x[:-1], 0.05), truth.variance(x[:-1], 0.05)
    expected = stats.norm.logpdf(x[1:], mean, variance**0.5).sum()
    own = js.SDE(lambda x: 0.04 - x, lambda x, sigma: sigma * jnp.sqrt(x), {"sigma": 0.5})
    for model in truth, own:
        assert js.log_likelihood(model, x, 0.05) == pytest.approx(expected, abs=0.01)
    assert np.isfinite(jax.grad(js.log_likelihood)(own, x, 0.05).params["sigma"])


@pytest.mark.long
@pytest.mark.parametrize("likelihood", ["closure", "exact"])
@pytest.mark.parametrize("case", ["matrix noise", "noise on one component", "six components"])
def test_linear_systems(case, likelihood):
    rng = np.random.default_rng(0)
    A, B = {
        "matrix noise": ([[1, -2], [1, 0.5]], [[1, 0, 0.2], [0.5, 0.7, 0]]),
        "noise on one component": ([[0, -1], [2, 0.5]], [[0], [1]]),
        "six components": (np.eye(6) + 0.2 * rng.normal(size=(6, 6)), np.tri(6)),
    }[case]
    A, B, x = np.array(A, float), np.array(B, float), linear(A, B, 300, 0.3)
    decay, stationary = expm(-0.3 * A), solve_continuous_lyapunov(A, B @ B.T)
    law = stats.multivariate_normal(cov=stationary - decay @ stationary @ decay.T)
    expected = law.logpdf(x[1:] - x[:-1] @ decay.T).sum()
    value = js.log_likelihood(js.catalog.VectorOU(A, B), x, 0.3, likelihood=likelihood)
    assert value == pytest.approx(expected, abs=1e-7 if likelihood == "exact" else 0.05)


@pytest.mark.long
def test_exact_laws_are_the_catalogs_densities():
    t = np.random.default_rng(0).exponential(0.2, 300).cumsum()
    x = np.exp(ou_at(t))
    for model in (
        CIR(),
        CIR(1.0, 0.04, 3.0),
        CIR(-0.1, -1.0, 1.5),
        js.catalog.GBM(0.1, 1.0),
        js.catalog.Wiener(0.3),
    ):
        expected = np.log(model.density(x[1:], x[:-1], np.diff(t))).sum()
        assert js.log_likelihood(model, x, t=t, likelihood="exact") == pytest.approx(expected, 1e-9)


@pytest.mark.long
def test_the_bessel_function_on_both_sides_of_its_switch():
    rng = np.random.default_rng(0)
    order, z = 10 ** rng.uniform(-2, 2, 5000) - 1, 10 ** rng.uniform(-1, 4, 5000)
    with jax.enable_x64(True):
        value = jax.jit(log_reduced_bessel)(order, z**2)
    expected = np.log(special.ive(order, z)) - order * np.log(z / 2)
    np.testing.assert_allclose(value, expected, 0, 1e-9)
