"""`fit` against closed forms, published values and the known ways in which fits go wrong."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsde as js
from tests.records import cir, euler_segments, linear, ou, ou_at
from tests.reference import assert_within

pytestmark = pytest.mark.filterwarnings("error::jaxsde.FitWarning")

OU, CIR, CKLS = js.catalog.OU, js.catalog.CIR, js.catalog.CKLS
ONES = OU(1, 1, 1)
X = ou(2000, 0.2)
RATES = Path(__file__).parents[2] / "shared" / "data" / "us_rate_1month.csv"
needs_rates = pytest.mark.skipif(not RATES.exists(), reason="the record is not distributed")


def values(named):
    return np.concatenate([np.ravel(each) for each in named.values()])


def assert_recovers(fit, *truth, bias=0.0):
    assert fit.converged
    assert_within(values(fit.params), np.array(truth), values(fit.stderr), bias)


def regression(x, dt):
    """The maximum of the exact OU likelihood, from the line through `x[i + 1]` against `x[i]`."""
    slope, intercept = np.polyfit(x[:-1], x[1:], 1)
    kappa, variance = -np.log(slope) / dt, np.var(x[1:] - slope * x[:-1])
    return np.array(
        [kappa, intercept / (1 - slope), (2 * kappa * variance / (1 - slope**2)) ** 0.5]
    )


def test_slow_sampling_misleads_only_euler():
    x = ou(20_000, 1.0)
    fit = js.fit(ONES, x, dt=1.0)
    assert_recovers(fit, 1, 0, 1)
    np.testing.assert_allclose(values(fit.params), regression(x, 1.0), 3e-4)
    assert_recovers(js.fit(ONES, x, dt=1.0, likelihood="euler"), 0.632, 0, 0.658)


@settings(max_examples=25)
@given(st.floats(-8, 8), st.floats(-6, 6), st.sampled_from([0, 50, -5000, 1e8]))
def test_the_result_ignores_units_and_offset(log_scale, log_time, offset):
    scale, unit = 10**log_scale, 10**log_time
    fit = js.fit(ONES, scale * (X + offset), dt=0.2 * unit)
    kappa, mu, sigma = values(fit.params)
    plain = [kappa * unit, mu / scale - offset, sigma / scale * unit**0.5]
    assert fit.converged
    np.testing.assert_allclose(plain, regression(X, 0.2), 2e-4, 2e-5)
    assert fit.stderr["kappa"] * unit == pytest.approx(js.fit(ONES, X, 0.2).stderr["kappa"], 2e-3)


@pytest.mark.parametrize("start", [(1e4, -1e3, 1e-5), (-50, 1e3, 1e5), (0, 0, 1)])
def test_a_poor_start(start):
    np.testing.assert_allclose(values(js.fit(OU(*start), X, 0.2).params), regression(X, 0.2), 3e-4)


def test_all_kinds_of_data():
    holed = X.copy()
    holed[700] = np.nan
    dates = pd.date_range("2020-01-01", periods=len(X), freq="12min")
    expected = js.fit(ONES, [X[:700], X[701:]], dt=0.2)
    assert expected.count == len(X) - 3
    for fit in (
        js.fit(ONES, holed, dt=0.2),
        js.fit(ONES, pd.Series(holed), dt=0.2),
        js.fit(ONES, np.ma.masked_invalid(holed), dt=0.2),
        js.fit(ONES, pd.Series(holed, dates), time_unit="h"),
    ):
        np.testing.assert_allclose(values(fit.params), values(expected.params), 1e-9)


def test_a_gap_longer_than_a_piece():
    x = np.r_[np.full(70_000, np.nan), X, np.full(70_000, np.nan), X]
    fit = js.fit(ONES, x, 0.2)
    np.testing.assert_allclose(values(fit.params), regression(X, 0.2), 3e-4)
    assert fit.residuals.shape == (2 * 1999,)


def test_no_increment_crosses_the_joins_of_many_segments():
    assert_recovers(js.fit(ONES, list(ou(100, 0.01, shape=(2000,)).T), dt=0.01), 1, 0, 1)


def test_errors_are_those_of_the_regression():
    x, before = X[1:], X[:-1]
    design = np.c_[np.ones_like(before), before]
    misses = x - design @ np.linalg.lstsq(design, x)[0]
    bread = np.linalg.inv(design.T @ design)
    sandwich = bread @ (design.T * misses**2) @ design @ bread
    for errors, covariance in ("sandwich", sandwich), ("hessian", bread * misses.var()):
        fit = js.fit(ONES, X, 0.2, likelihood="euler", errors=errors)
        assert fit.stderr["kappa"] == pytest.approx(covariance[1, 1] ** 0.5 / 0.2, 1e-4)
        intercept = fit.estimate(lambda model: model.params["kappa"] * model.params["mu"])
        assert intercept.stderr == pytest.approx(covariance[0, 0] ** 0.5 / 0.2, 1e-4)
    np.testing.assert_allclose(fit.residuals, misses / misses.std(), atol=1e-4)


def test_the_result():
    fit = js.fit(ONES, X, 0.2)
    assert isinstance(fit.model, OU)
    assert fit.log_likelihood == pytest.approx(js.log_likelihood(fit.model, X, 0.2), 1e-12)
    assert fit.aic == pytest.approx(6 - 2 * fit.log_likelihood)
    assert fit.bic == pytest.approx(3 * np.log(1999) - 2 * fit.log_likelihood)
    assert fit.history[0] > fit.history[-1] == pytest.approx(-fit.log_likelihood / 1999)
    np.testing.assert_allclose(np.diag(fit.covariance) ** 0.5, values(fit.stderr))
    assert np.ptp(fit.interval(0.9)["mu"]) == pytest.approx(2 * 1.64485 * fit.stderr["mu"], 1e-5)
    assert [line.split()[0] for line in str(fit).splitlines()[3:]] == [*fit.names, "log"]
    drift, _ = fit.plot(bins=10)
    line = drift.lines[-1]
    np.testing.assert_allclose(
        line.get_ydata(), fit.params["kappa"] * (fit.params["mu"] - line.get_xdata())
    )


def test_a_function_written_in_numpy_has_the_error_of_its_jax_twin():
    def peak(model):
        return jnp.sqrt(model.params["kappa"] / np.pi) / model.params["sigma"]

    fit = js.fit(ONES, X, 0.2)
    in_numpy = fit.estimate(lambda model: model.stationary_density(model.params["mu"]))
    assert in_numpy.stderr == pytest.approx(fit.estimate(peak).stderr, 1e-5)


def test_a_bound_is_reached_and_named():
    fit = js.fit(
        OU(0.1), X, 0.2, likelihood="euler", bounds={"kappa": (0, 0.5), "sigma": (0, None)}
    )
    rest = np.diff(X) + 0.1 * X[:-1]
    np.testing.assert_allclose(
        values(fit.params), [0.5, rest.mean() / 0.1, rest.std() / 0.2**0.5], 1e-3
    )
    assert fit.converged
    assert fit.at_bound == ("kappa",)
    assert np.isnan(fit.stderr["kappa"])
    assert "At a bound: kappa" in str(fit)


def test_fixed_parameters():
    for fit in (
        js.fit(OU(1, 0.3, 1), X, 0.2, likelihood="euler", fixed=["mu"]),
        js.fit(ONES, X, 0.2, likelihood="euler", fixed={"mu": 0.3}),
    ):
        pull = 0.2 * (0.3 - X[:-1])
        assert fit.params["kappa"] == pytest.approx(pull @ np.diff(X) / (pull @ pull), 1e-4)
        assert (fit.params["mu"], fit.stderr["mu"], fit.names) == (0.3, 0, ("kappa", "sigma"))


def test_a_product_is_not_identifiable_but_its_value_is():
    model = js.SDE(lambda x, a, b: -a * b * x, lambda x, s: s, {"a": 1, "b": 2, "s": 1})
    with pytest.warns(js.FitWarning, match="Not identifiable: a, b"):
        fit = js.fit(model, X, 0.2, likelihood="euler")
    plain = js.fit(OU(), X, 0.2, likelihood="euler", fixed="mu")
    assert fit.not_identifiable == ("a", "b")
    np.testing.assert_allclose(values(fit.stderr), [np.inf, np.inf, plain.stderr["sigma"]], 1e-3)
    assert fit.aic == pytest.approx(plain.aic)
    product = fit.estimate(lambda model: model.params["a"] * model.params["b"])
    assert product.stderr == pytest.approx(plain.stderr["kappa"], 1e-3)
    assert fit.estimate(lambda model: model.params["a"]).stderr == np.inf
    with pytest.raises(ValueError, match="understate the spread of a, b"):
        fit.bootstrap()


def test_an_unfinished_search_says_so():
    with pytest.warns(js.FitWarning, match="max_steps=2"):
        fit = js.fit(ONES, 1e-6 * X, 0.2, max_steps=2)
    assert not fit.converged
    assert "NOT CONVERGED" in str(fit)
    with pytest.warns(js.FitWarning, match="noise has shrunk to rounding"):
        js.fit(ONES, 0.9 ** np.arange(50), 0.1, likelihood="euler")


def test_a_glitch_is_named():
    with pytest.warns(js.FitWarning, match="row 122 of the data to the next"):
        js.fit(ONES, np.where(np.arange(len(X)) == 123, 40, X), 0.2)


def test_new_data_and_starts_compile_nothing(compilations):
    js.fit(ONES, X[:40], 0.2), js.fit(ONES, 50 + X, 7.0)
    compilations.clear()
    js.fit(OU(2, 3, 4), ou(77_777, 0.1), 0.1)
    assert not compilations


POSITIVE = cir(400, 0.1)
DIPPED = np.where(np.arange(400) == 123, -0.1, POSITIVE)


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (OU(sigma=0), X, {}, "noise is zero with sigma = 0"),
        (CIR(), DIPPED, {"likelihood": "euler"}, "-0.1 in row 123 of the data is outside"),
        (CIR(), [POSITIVE, DIPPED], {"likelihood": "euler"}, "row 123 of segment 1"),
        (OU(np.nan), X, {}, "kappa starts at nan"),
        (ONES, X, {"bounds": {"mu": (2, 3)}}, "mu starts at 1, which is outside"),
        (ONES, X, {"bounds": {"mu": (2, 0)}}, "low < high"),
        (ONES, X, {"bounds": {"mu": 2}}, r"must be \(low, high\)"),
        (ONES, X, {"fixed": ["kapa"]}, "Did you mean 'kappa'"),
        (ONES, X, {"fixed": ["kappa", "mu", "sigma"]}, "nothing to fit"),
        (ONES, X, {"likelihood": "eular"}, "Did you mean 'euler'"),
        (ONES, X, {"errors": "robust"}, "'sandwich' or 'hessian'"),
        (ONES, X, {"optimizer": "adam"}, "from optax"),
        (ONES, X, {"batch_size": 64}, "need an optimizer"),
        (js.catalog.DoubleWell(), X, {"likelihood": "exact"}, "not for this DoubleWell"),
        (js.SDE(lambda x, a: -a * x[2] * x, 1.0, {"a": 1}), np.c_[X, X], {}, "index 2"),
        (OU(js.PerPath([1.0, 2.0])), X, {}, "PerPath"),
        (X, ONES, {}, "model comes first"),
        (ONES, np.ones(100), {}, "constant"),
        (ONES, X[:3], {}, "2 increments for 3 parameters"),
        (ONES, [1, np.nan, 2], {}, "Too few samples"),
        (ONES, np.r_[X, np.inf], {}, "infinite value in row 2000"),
        (ONES, np.array([X, X]), {}, "2,000 components"),
        (ONES, (101_325 + 0.02 * X).astype(np.float32), {}, "too coarse"),
    ],
)
def test_bad_input_names_its_cause(model, data, options, message):
    with pytest.raises(ValueError, match=message):
        js.fit(model, data, 0.2, **options)


@needs_rates
def test_the_published_ckls_fit():
    x = pd.read_csv(RATES)["rate"]
    fit = js.fit(CKLS(1, 1, 1, 1), x, dt=1 / 12, likelihood="euler", errors="hessian")
    assert -2 * fit.log_likelihood == pytest.approx(475.7572, abs=5e-5)
    # Sim.DiffProc's manual. Its optimizer stops 0.005 standard errors short.
    errors = np.array([0.98838, 0.19544, 0.02523, 0.10324])
    assert (abs(values(fit.params) - [2.07695, -0.26319, 0.13022, 1.45132]) < errors / 100).all()
    np.testing.assert_allclose(values(fit.stderr), errors, 4e-3)
    robust = js.fit(CKLS(1, 1, 1, 1), x, dt=1 / 12, likelihood="euler")
    np.testing.assert_allclose(values(robust.stderr), [1.050, 0.2027, 0.0344, 0.1358], 1e-3)


@needs_rates
@pytest.mark.long
def test_the_exact_cir_fit_to_the_same_rates():
    fit = js.fit(CIR(1, 1, 1), pd.read_csv(RATES)["rate"], dt=1 / 12, likelihood="exact")
    np.testing.assert_allclose(values(fit.params), [0.48668, 7.1723, 0.89482], 5e-5)
    assert fit.log_likelihood == pytest.approx(-285.9475, abs=5e-5)


@pytest.mark.long
@pytest.mark.parametrize("case", range(4))
def test_intervals_cover(case):
    from benchmarks.fit_coverage import CASES

    shares = CASES[case].coverage()
    assert 0.92 <= shares.min() <= shares.max() <= 0.98


@pytest.mark.long
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (0.01, 50), (1e-6, 0)])
def test_the_slowly_sampled_double_well(scale, offset):
    paths = euler_segments(lambda x: x - x**3, lambda x: 0.5, np.tile([-1, 1], 50), 200, 0.5, 250)
    model = js.SDE(
        lambda x, a, b, c: a * (x - c) - b * (x - c) ** 3, lambda x, s: s, dict.fromkeys("abcs", 1)
    )
    fit = js.fit(model, [offset + scale * x for x in paths], 0.5)
    a, b, c, s = values(fit.params)
    assert fit.converged
    np.testing.assert_allclose([a, b * scale**2, 1 + (c - offset) / scale, 2 * s / scale], 1, 0.1)


@pytest.mark.long
def test_a_local_maximum_is_left_for_the_highest():
    paths = euler_segments(
        lambda x: -2 * np.sin(4 * x), lambda x: 0.8, np.zeros(20), 1000, 0.01, 20
    )
    model = js.SDE(lambda x, a, k: -a * jnp.sin(k * x), lambda x, s: s, dict.fromkeys("aks", 1))
    assert_recovers(js.fit(model, paths, 0.01), 2, 4, 0.8)


@pytest.mark.long
def test_a_drift_that_jumps():
    paths = euler_segments(lambda x: -2 * np.sign(x), lambda x: 0.8, np.zeros(20), 500, 0.01, 100)
    model = js.SDE(lambda x, a: -a * jnp.sign(x), lambda x, s: s, {"a": 1, "s": 1})
    assert_recovers(js.fit(model, paths, 0.01), 2, 0.8)


@pytest.mark.long
@pytest.mark.parametrize("likelihood", ["closure", "exact"])
def test_cir_that_touches_zero(likelihood, recwarn):
    x = cir(20_000, 0.02, kappa=1.0, theta=0.04)
    assert_recovers(js.fit(CIR(1, 1, 1), x, 0.02, likelihood=likelihood), 1, 0.04, 0.5)


@pytest.mark.long
def test_irregular_times_and_a_fast_forcing():
    t = 100 + np.random.default_rng(1).exponential(0.5, 10_000).cumsum()
    x = ou_at(t) + 5 * (np.sin(9 * t) - 9 * np.cos(9 * t)) / 82
    model = js.SDE(
        lambda x, t, a, b: b * jnp.sin(9 * t) - a * x, lambda x, s: s, dict.fromkeys("abs", 1)
    )
    assert_recovers(js.fit(model, x, t=t), 1, 5, 1)


@pytest.mark.long
def test_matrix_noise_is_known_only_up_to_a_rotation():
    A, B = np.array([[1, -2], [1, 0.5]]), np.array([[1, 0], [0.5, 0.7]])
    x, model = (
        linear(A, B, 5000, 0.3) + np.array([300, -7]),
        js.catalog.VectorOU(np.ones((2, 2)), np.eye(2), [1, 1]),
    )
    with pytest.warns(js.FitWarning, match=r"B\[0, 0\], B\[0, 1\], B\[1, 0\], B\[1, 1\]\. "):
        free = js.fit(model, x, 0.3)
    source = free.estimate(lambda model: model.params["B"] @ model.params["B"].T)
    assert np.isfinite(source.stderr).all()
    assert_within(source.value, B @ B.T, source.stderr)
    lower = js.fit(model, x, 0.3, fixed={"B": [[np.nan, 0], [np.nan, np.nan]]})
    assert_recovers(lower, *A.flat, *B.flat, 300, -7)
    np.testing.assert_allclose(np.cov(lower.residuals.T), np.eye(2), atol=0.01)


@pytest.mark.long
def test_a_component_without_noise():
    x, model = (
        linear([[0, -1], [2, 0.5]], [[0], [0.5]], 5000, 0.2),
        js.catalog.KramersOscillator(1, 1, 1, 1),
    )
    assert_recovers(js.fit(model, x, 0.2), 0.5, 0.25, -2, 0)
    with pytest.raises(ValueError, match="Use the default"):
        js.fit(model, x, 0.2, likelihood="euler")


@pytest.mark.long
def test_a_run_of_a_stratonovich_model():
    model = js.SDE(
        lambda x, a: a * (1 - x), lambda x, s: s * x, {"a": 2.0, "s": 0.6}, "stratonovich"
    )
    run = js.simulate(model, 1.0, 50.0, 5e-4, n_paths=40, key=0, record=js.Paths(200))
    assert_recovers(js.fit(model.with_params(a=1, s=1), run), 2, 0.6)


@pytest.mark.long
def test_a_record_longer_than_what_is_kept_in_memory():
    x = ou(5_000_000, 0.05)
    fit = js.fit(ONES, x, 0.05, likelihood="exact")
    assert (abs(values(fit.params) - regression(x, 0.05)) < 1e-3 * values(fit.stderr)).all()


@pytest.mark.long
def test_the_error_of_a_simulated_mean():
    def simulated(model):
        return js.simulate(
            model, 3.0, 1.0, 1e-3, n_paths=10_000, key=0, record=js.Final()
        ).final.mean()

    fit = js.fit(ONES, X, 0.2)
    exact = fit.estimate(lambda model: model.mean(3.0, 1.0))
    assert fit.estimate(simulated).stderr == pytest.approx(exact.stderr, 0.01)


@pytest.mark.long
def test_under_vmap():
    def summary(x):
        fit = js.fit(ONES, x, 0.2)
        return fit.params, fit.stderr, fit.converged, fit.aic

    records = np.array([X, 5 + 2 * X[::-1]])
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.vmap(summary)(records)
    with jax.enable_x64(True):
        together = np.array(jax.tree.leaves(jax.vmap(summary)(records)), float)
        with pytest.raises(ValueError, match="no derivative"):
            jax.grad(lambda x: summary(x)[3])(X)
    apart = np.array([jax.tree.leaves(summary(x)) for x in records], float)
    np.testing.assert_allclose(together.T, apart, 1e-3)
