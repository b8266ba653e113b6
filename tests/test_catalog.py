"""The catalog's exact results, against values computed by other methods."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

import jaxsde as js
from jaxsde import catalog
from tests.reference import assert_within
from tests.test_accuracy import A, B

close = np.testing.assert_allclose


@pytest.mark.parametrize(
    ("model", "x0", "t", "moments", "x", "density"),
    [
        (
            catalog.OU(1.5, 0.5, 0.8),
            *(2.0, 0.7, [1.02490662367, 0.187209295306]),
            *([0.5, 1, 1.5], [0.441731080229, 0.920506413594, 0.504588314702]),
        ),
        (
            catalog.GBM(0.1, 0.3),
            *(1.0, 2.0, [1.22140275816, 0.294213733109]),
            *([0.8, 1.2, 2.0], [0.863564753165, 0.772294144071, 0.182811562005]),
        ),
        (
            catalog.CIR(2.0, 1.0, 0.5),
            *(0.3, 0.5, [0.74248439118, 0.0336939309784]),
            *([0.4, 0.7, 1.1], [0.308666096314, 2.2276027812, 0.343676812885]),
        ),
        (catalog.Wiener(0.5, 2), 1.0, 4.0, [3, 16], [0, 3], stats.norm.pdf([0, 3], 3, 4)),
        (catalog.OU(kappa=0), 1.0, 4.0, [1, 4], [0, 3], stats.norm.pdf([0, 3], 1, 2)),
    ],
)
def test_transition_laws(model, x0, t, moments, x, density):
    close([model.mean(x0, t), model.variance(x0, t)], moments, rtol=1e-10)
    close(model.density(x, x0, t), density, rtol=1e-10)
    close(model.mean(x0, [0, t]), [x0, moments[0]], rtol=1e-10)


@pytest.mark.parametrize("model", [catalog.OU(1.5, 0.5, 0.8), catalog.CIR()])
def test_stationary_density_is_the_late_transition_density(model):
    x = [0.3, 1.0, 1.7]
    close(model.stationary_density(x), model.density(x, 0.5, 20.0), rtol=1e-9)
    with pytest.raises(ValueError, match="no stationary law"):
        model.with_params(kappa=-1).stationary_density(x)


def test_vector_ou():
    model = catalog.VectorOU(A, B, mu=[1, 2])
    stationary = [[0.625, 0.0625], [0.0625, 0.1875]]
    lagged = np.array([[0.33405596345, 0.0973400110641], [-0.101077138064, 0.0164406594031]])
    close(model.stationary_covariance([0, 0.5, -0.5]), [stationary, lagged, lagged.T], rtol=1e-10)

    def moment_equations(t, y):
        covariance = y[2:].reshape(2, 2)
        change = B @ B.T - A @ covariance - covariance @ A.T
        return [*A @ ([1, 2] - y[:2]), *change.ravel()]

    y = integrate.solve_ivp(
        moment_equations, (0, 0.8), [3, 0, 0, 0, 0, 0], rtol=1e-11, atol=1e-13
    ).y
    close(model.mean([3, 0], 0.8), y[:2, -1], rtol=1e-8)
    close(model.covariance([0.8, 1000]), [y[2:, -1].reshape(2, 2), stationary], rtol=1e-8)


def test_heston():
    model = catalog.Heston()
    close(model.call_price([100, 0.04], 1, 100), 9.24252107396, rtol=1e-10)
    # With hardly any noise on the variance, the price is Black and Scholes's.
    strikes = np.array([80, 100, 130])
    d = (np.log(100 / strikes) + 0.05) / 0.2
    expected = 100 * stats.norm.cdf(d) - strikes * np.exp(-0.03) * stats.norm.cdf(d - 0.2)
    prices = model.with_params(xi=1e-3, rho=0).call_price([100, 0.04], 1, strikes)
    close(prices, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "x0"), [(catalog.CKLS(), 0.2), (catalog.Heston(), np.array([1.0, 0.09]))]
)
def test_exact_means_match_simulation(model, x0):
    run = js.simulate(model, x0, 1, 5e-4, n_paths=20_000, key=0, record=js.Moments(500))
    assert_within(run.result.mean[1:], model.mean(x0, run.result.t[1:]), run.result.stderr[1:])


def test_ckls_has_finite_gradients_at_zero():
    gradient = jax.grad(lambda model, x: model.coefficients(x)[1], argnums=(0, 1))
    assert np.isfinite(jax.tree.leaves([gradient(catalog.CKLS(), x) for x in (0.0, -1.0)])).all()


def test_double_well_and_kramers_oscillator():
    close(catalog.DoubleWell().stationary_moment(2), 0.852136152178, rtol=1e-10)
    oscillator = catalog.KramersOscillator()
    close(oscillator.stationary_covariance(), np.diag([0.832745487128, 0.25]), rtol=1e-10)
    density = oscillator.stationary_density([[1, 0], [0, 0], [0.5, 0.5]])
    close(density, [0.404251691784, 0.148715886466, 0.139705646394], rtol=1e-10)


@pytest.mark.parametrize(("a", "sigma"), [(1, 0.01), (1, 5), (-2, 0.1), (0, 1)])
def test_double_well_law_for_any_depth(a, sigma):
    model, x = catalog.DoubleWell(a=a, sigma=sigma), np.linspace(-10, 10, 400_001)
    close(np.trapezoid(model.stationary_density(x), x), 1, rtol=1e-9)
    # The mean of X² is constant.
    close(2 * (model.stationary_moment(4) - a * model.stationary_moment(2)), sigma**2, rtol=1e-8)


def test_lorenz_drift():
    close(catalog.Lorenz().coefficients([1.0, 2.0, 3.0])[0], [10, 23, -6], rtol=1e-6)
