"""Integrals, extremes, occupation times and autocorrelations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsde as js
from tests.reference import assert_within

long = pytest.mark.long
BROWNIAN, OU = js.SDE(0.0, 1.0), js.catalog.OU()


@pytest.mark.parametrize(
    ("shape", "n_paths", "transform"),
    [
        ((), 300, lambda f: f),
        pytest.param((2,), 40_001, lambda f: f, marks=long),
        pytest.param((6,), 5, jax.jit, marks=long),
        pytest.param((), None, jax.jit, marks=long),
    ],
)
def test_they_agree_with_the_stored_paths(shape, n_paths, transform):
    record = {
        "paths": js.Paths(),
        "integral": js.Integral(lambda x, t, kappa: kappa * t * x),
        "above": js.Occupation(lambda x: x > 0.5),
        "range": js.Extremes(bridge=False),
    }
    model, x0 = OU.with_params(kappa=2.0), np.ones(shape)
    run = transform(
        lambda: js.simulate(model, x0, 2.03, 0.05, t0=1.0, n_paths=n_paths, key=0, record=record)
    )()
    x, t = np.asarray(run.x, float), run.t
    integral = np.trapezoid(2 * t * x.T, t).T
    np.testing.assert_allclose(run["integral"].value, integral, atol=1e-5)
    np.testing.assert_allclose(run["above"].value, np.trapezoid(1.0 * (x.T > 0.5), t).T, atol=1e-5)
    np.testing.assert_array_equal(run["range"].per_path, [x.min(axis=0), x.max(axis=0)])
    if n_paths:
        np.testing.assert_allclose(run["integral"].stderr, stats.sem(integral), rtol=1e-4)
    assert "Integral" in repr(run)


@long
def test_the_maximum_is_exact_at_any_step():
    result = js.simulate(BROWNIAN, 0.0, 1.0, 0.3, n_paths=10**6, key=0, record=js.Extremes()).result
    assert stats.kstest(result.maximum, stats.halfnorm.cdf).pvalue > 1e-4
    assert stats.kstest(-result.minimum, stats.halfnorm.cdf).pvalue > 1e-4


@long
def test_a_maximum_and_a_passage_tell_one_story():
    record = {"range": js.Extremes(), "passage": js.FirstPassage(above=1.0)}
    run = js.simulate(BROWNIAN, 0.0, 1.0, 0.1, n_paths=10**4, key=0, record=record)
    np.testing.assert_array_equal(run["range"].maximum < 1, run["passage"].censored)


@long
def test_the_arcsine_law():
    record = js.Occupation(lambda x: x > 0)
    time = js.simulate(BROWNIAN, 0.0, 1.0, 1e-4, n_paths=20_000, key=0, record=record).result.value
    levels = np.array([0.1, 0.3, 0.5, 0.9])
    assert_within((time[:, None] < levels).mean(axis=0), stats.arcsine.cdf(levels), 0.0036)


@long
def test_an_integral_ends_where_its_path_stops():
    record, walls = js.Integral(lambda x: [1.0, x * x]), js.Absorbing(-1.0, 1.0)
    run = js.simulate(BROWNIAN, 0.0, 99, 0.005, n_paths=10**5, key=0, record=record, boundary=walls)
    np.testing.assert_allclose(run.result.value[:, 0], run.stop_time, atol=1e-5)
    assert_within(run.result.mean, [1, 1 / 6], run.result.stderr, bias=0.002)


@long
def test_a_long_integral_keeps_its_digits():
    run = js.simulate(js.SDE(0.0, 0.0), 0.1, 3e4, 1e-3, key=0, record=js.Integral())
    assert run.result.value == pytest.approx(3000, rel=1e-6)


@long
def test_a_failed_path_makes_them_nan():
    record = {"a": js.Integral(), "b": js.Occupation(lambda x: x > 0), "c": js.Extremes()}
    with pytest.warns(js.FailedPathsWarning):
        run = js.simulate(js.SDE(lambda x: x**3, 0), js.PerPath([0, 9]), 9, 1, key=0, record=record)
    for values in run["a"].value, run["b"].value, run["c"].minimum, run["c"].maximum:
        np.testing.assert_array_equal(values, [0, np.nan])


@long
@pytest.mark.parametrize("offset", [0.0, 1e4])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_autocorrelation(offset, transform):
    model, record = OU.with_params(mu=offset), js.Autocorrelation(8, every=2, after=12.0)
    options = {"n_paths": 50_000, "key": 0, "record": record, "scheme": "exact"}
    result = transform(lambda: js.simulate(model, offset + 3, 20.1, 0.125, **options))().result
    np.testing.assert_allclose(result.lag, np.arange(9) / 4)
    assert_within(result.covariance, np.exp(-result.lag) / 2, result.stderr)
    assert result.stderr.max() < 0.002
    assert "lag" in repr(result)
    assert result.plot().lines


@long
def test_autocorrelation_of_one_long_path():
    record = js.Autocorrelation(3, every=5)
    result = js.simulate(OU, [0.0, 0.0], 1e5, 0.1, key=0, record=record, scheme="exact").result
    assert_within(result.correlation.T, np.exp(-result.lag), 1e5**-0.5)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (js.Autocorrelation(10), "10 lags need more"),
        (js.Autocorrelation(1, after=5.0), "from t = 5.0 on"),
        (js.Occupation(0.5), "A region is a condition"),
        (js.Integral(lambda x, rate: x), "rate"),
        (js.Integral(lambda x: jnp.zeros(2)[2]), "Indices"),
    ],
)
def test_bad_functionals_are_refused(record, message):
    with pytest.raises(ValueError, match=message):
        js.simulate(OU, 0.0, 1.0, 0.5, key=0, record=record)
