"""Models, equations and plots from an estimate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot

import jaxsde as js
from tests.records import euler_segments, ou
from tests.reference import assert_within

WELL = js.SDE(lambda x: x - x**3, lambda x: jnp.sqrt(0.3 + 0.2 * x**2))


@pytest.fixture(scope="module")
def km():
    starts = np.linspace(-1.5, 1.5, 1000)
    paths = euler_segments(
        lambda x: x - x**3, lambda x: np.sqrt(0.3 + 0.2 * x**2), starts, 300, 0.05, 50
    )
    return js.kramers_moyal(paths, dt=0.05)


def on_grid(model, x):
    return map(np.asarray, jax.jit(jax.vmap(model.coefficients))(x))


def test_a_double_well_with_multiplicative_noise(km):
    inner = slice(1, -1)  # An outer bin is wide, and its mean drift is not that at its mean.
    x = km.x[inner]
    assert_within(km.drift[inner], x - x**3, km.drift_stderr[inner])
    assert_within(km.d2[inner], 0.15 + 0.1 * x**2, km.d2_stderr[inner])


def test_the_polynomial_keeps_only_the_true_terms(km):
    fit = km.polynomial(drift=7, d2=4)
    assert {name: list(terms) for name, terms in fit.curves.items()} == {
        "drift": ["x", "x^3"],
        "d2": ["1", "x^2"],
    }
    values, errors = np.transpose([*fit["drift"].values(), *fit["d2"].values()])
    assert_within(values, [1, -1, 0.15, 0.1], errors)
    assert (errors < 0.03).all()
    assert repr(fit).startswith(f"drift = ({values[0]:.3f} ± {errors[0]:.3f}) x - (")
    assert "misses" not in repr(fit)
    assert "misses the data" in repr(km.polynomial(drift=1))


@pytest.mark.long
def test_the_errors_of_polynomial_coefficients_cover_95_percent():
    fits = [js.kramers_moyal(ou(8000, 0.1, seed), dt=0.1).polynomial(1, 0) for seed in range(300)]
    value, error = np.transpose([(fit["drift"]["x"], fit["d2"]["1"]) for fit in fits])
    share = (np.abs(value - [[-1], [0.5]]) < 1.96 * error).mean(axis=1)
    assert ((share > 0.91) & (share < 0.985)).all(), share  # 3 standard errors of the share.


@pytest.mark.parametrize("kind", ["spline", "polynomial"])
def test_the_model_is_near_the_truth_and_simulates(km, kind):
    model = km.to_sde() if kind == "spline" else km.polynomial().to_sde()
    x = np.linspace(-1.4, 1.4, 57)
    f, g = on_grid(model, x)
    np.testing.assert_allclose(f, x - x**3, atol=0.1)
    np.testing.assert_allclose(g, np.sqrt(0.3 + 0.2 * x**2), rtol=0.03)
    grid = np.linspace(-4, 4, 2001)  # The stationary density is exp(∫ f / d2) / d2.
    d2 = 0.15 + 0.1 * grid**2
    density = np.exp(np.cumsum((grid - grid**3) / d2) * 0.004) / d2
    starts = js.PerPath(np.resize([-1e4, 0.0, 1e4], 3000))
    final = js.simulate(model, starts, 15.0, 0.01, key=0, record=js.Final()).final
    assert (final**2).mean() == pytest.approx(np.average(grid**2, weights=density), rel=0.07)


def test_models_pull_back_even_if_the_data_ran_away():
    paths = euler_segments(lambda x: 3 * x, lambda x: x / 5, np.ones(150), 100, 0.01, 10)
    km = js.kramers_moyal(paths, dt=0.01)
    for model in km.to_sde(), km.polynomial().to_sde():
        f, g = on_grid(model, np.array([-1e3, 10, 60, 1e6]))
        assert np.sign(f).tolist() == [1, 1, -1, -1]
        assert f[1] == pytest.approx(30, rel=0.05)
        assert g[2] == g[3] > 0


def test_models_far_from_zero():
    x = ou(16_000, 0.1)
    km = js.kramers_moyal(101_325 + 1e-3 * x, dt=0.1)
    fit = km.polynomial()
    assert list(fit["drift"]) == ["(x - 101325)"]
    assert_within(fit["d2"]["1"].value, 0.5e-6, fit["d2"]["1"].stderr)
    run = js.simulate(
        km.to_sde(), 101_325.0, 5.0, 0.01, n_paths=2000, key=0, record=js.Moments(None)
    )
    assert run.result.variance == pytest.approx(1e-6 * x.var(), rel=0.2)


def test_data_without_noise_or_without_drift():
    steady = js.kramers_moyal(np.arange(0, 200, 2), dt=0.5)
    assert steady.polynomial()["drift"]["1"].value == pytest.approx(4)
    np.testing.assert_allclose(steady.to_sde().coefficients(100.0), [4, 0], atol=1e-3)
    walks = list(np.random.default_rng(0).normal(size=(100, 100)).cumsum(axis=1))
    assert repr(js.kramers_moyal(walks, dt=1).polynomial()).startswith("drift = 0\n")


def test_plots(km):
    left, right = km.plot(model=WELL)
    np.testing.assert_allclose(left.lines[0].get_ydata(), km.drift)
    np.testing.assert_allclose(right.lines[0].get_ydata(), km.noise)
    np.testing.assert_allclose(left.lines[1].get_ydata(), km.x - km.x**3)
    band = left.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx((km.drift + 1.96 * km.drift_stderr).max())
    ax = pyplot.subplots()[1]
    assert km.plot(ax) is ax
    assert [line.get_label() for line in ax.lines] == ["drift", "noise"]
    first = km.plot_lags(most=3)[0].lines[0]
    np.testing.assert_allclose(first.get_xdata(), km.tau)
    assert np.isclose(km.moment(1).T / km.tau, first.get_ydata()).all(axis=1).any()
    pyplot.close("all")
