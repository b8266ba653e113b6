"""The estimator against its formula, and against processes whose answer is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm, solve_continuous_lyapunov

import jaxsde as js
from jaxsde.moments import passes
from tests.records import assert_same, direct, euler_segments, ou, ou_at
from tests.reference import assert_within

EDGES = np.linspace(-2, 2, 9)
X = ou(5000, 0.05)


@pytest.mark.parametrize("n", [5000, 1_200_000])
def test_one_lag_is_the_literal_formula(n):
    x, edges = ou(n, 0.01).round(2), np.linspace(-1, 1, 21)  # Many samples lie on an edge.
    km = js.kramers_moyal(x, dt=0.01, bins=edges, lags=1)
    np.testing.assert_allclose(km.drift, direct(x, 0.01, edges, 1), rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(km.d2, direct(x, 0.01, edges, 2), rtol=1e-10)
    np.testing.assert_allclose(km.noise, np.sqrt(2 * km.d2), rtol=1e-14)
    inside = (edges[3] <= x[:-1]) & (x[:-1] < edges[4])
    rates = np.diff(x)[inside] / 0.01
    assert km.count[3] == inside.sum()
    assert km.count.sum() + km.n_outside == n - 1
    assert km.x[3] == pytest.approx(x[:-1][inside].mean(), rel=1e-10)
    assert km.drift_stderr[3] == pytest.approx(rates.std(ddof=1) / len(rates) ** 0.5, rel=1e-9)


@given(
    edges=st.lists(
        st.floats(-2, 2).map(lambda e: round(e, 1)), min_size=2, max_size=9, unique=True
    ),
    order=st.integers(2, 7),
    lags=st.integers(1, 5),
)
@settings(max_examples=30)
def test_moments_of_any_order_and_lag_in_any_bins(edges, order, lags):
    x, edges = ou(2000, 0.02, seed=1).round(1) * 1.0, np.sort(edges)
    x[:41] = np.linspace(-2, 2, 41).round(1)
    km = js.kramers_moyal(x, dt=0.02, bins=edges, order=order, lags=lags)
    np.testing.assert_allclose(km.tau, 0.02 * np.arange(1, lags + 1))
    expected = direct(x, 0.02, edges, order, lags) * np.prod(np.arange(1.0, order + 1)) * km.tau[-1]
    np.testing.assert_allclose(km.moment(order)[-1], expected, rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize(("lags", "degree"), [(2, 1), (4, 1), (4, 2), (7, 3)])
def test_extrapolation_is_the_intercept_of_a_least_squares_fit(lags, degree):
    km = js.kramers_moyal(X, dt=0.05, bins=EDGES, lags=lags, degree=degree)
    tau = 0.05 * np.arange(1, lags + 1)
    for order, estimate in (1, km.drift), (2, km.d2):
        # The same starts for each lag.
        rates = [direct(X[: len(X) - lags + k], 0.05, EDGES, order, k) for k in range(1, lags + 1)]
        np.testing.assert_allclose(estimate, np.polyfit(tau, rates, degree)[-1], rtol=1e-8)


@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((), {"bins": 7, "order": 3}),
        ((2,), {"bins": [EDGES**3, 5], "period": (None, 3), "bandwidth": 0.5, "lags": 2}),
        (
            (),
            {
                "bins": 1,
                "windows": 3,
                "lags": 3,
                "dt": None,
                "t": np.cumsum(1 + np.sin(range(5000)) / 2),
            },
        ),
    ],
)
def test_the_compiled_pass_agrees_with_numpy(shape, arguments, monkeypatch):
    x = ou(5000, 0.05, shape=shape)
    x[::97], x[1000] = np.nan, 1e6
    expected = js.kramers_moyal(x, **{"dt": 0.05} | arguments)
    for name, value in ("_MOST_IN_NUMPY", 0), ("_CPU_PIECE", 2048), ("_LEAST_FOR_A_THREAD", 100):
        monkeypatch.setattr(passes, name, value)
    km = js.kramers_moyal(x, **{"dt": 0.05} | arguments)
    assert_same(km, expected)
    assert km.n_outliers == expected.n_outliers == (0 if shape else 1)
    np.testing.assert_allclose(km._binned.groups, expected._binned.groups, atol=1e-6)


def test_steady_motion():
    km = js.kramers_moyal(np.arange(0, 200, 2), dt=0.5)
    np.testing.assert_allclose(km.drift, 4)
    np.testing.assert_allclose(km.d2, 0, atol=1e-9)
    np.testing.assert_allclose(js.kramers_moyal([0, 2, 4], dt=0.5).drift, 4)


@pytest.mark.parametrize(
    ("offset", "scale"), [(101_325, 4e-3), (0, 4e-12), (0, 1e-70), (-1e60, 1e58)]
)
def test_offset_and_unit_do_not_matter(offset, scale):
    expected, km = js.kramers_moyal(X, dt=0.05), js.kramers_moyal(offset + scale * X, dt=0.05)
    np.testing.assert_array_equal(km.count, expected.count)
    np.testing.assert_allclose(km.drift / scale, expected.drift, atol=1e-6)
    np.testing.assert_allclose(km.d2 / scale**2, expected.d2, rtol=1e-6)
    np.testing.assert_allclose(km.d2_stderr / scale**2, expected.d2_stderr, rtol=1e-6)


def test_thirty_million_samples_in_one_bin_are_counted_exactly():
    km = js.kramers_moyal(
        np.tile(np.int8([0, 1]), 15_000_000), dt=1, bins=[-np.inf, np.inf], lags=1
    )
    assert km.count.tolist() == [29_999_999]
    assert km.d2.tolist() == [0.5]


def test_empty_bins_are_nan():
    km = js.kramers_moyal(X, dt=0.05, bins=[-9, -8, 0, 8])
    assert km.count[0] == 0
    assert km.x[0] == -8.5
    for values in km.drift, km.noise, km.d2, km.drift_stderr, km.d2_stderr, km.noise_stderr:
        assert np.isnan(values).tolist() == [True, False, False]


@pytest.mark.parametrize("n_bad", [1, 30])
@pytest.mark.parametrize("quantiles", [False, True])
def test_far_outliers_leave_the_estimate_as_it_is(n_bad, quantiles):
    x = X.copy()
    x[100 : 100 + 150 * n_bad : 150] = -9999
    km = js.kramers_moyal(x, dt=0.05, bins=20, quantiles=quantiles)
    assert km.n_outliers == n_bad
    assert f"outliers read as gaps: {n_bad}" in repr(km)
    assert km.count.min() > 20
    assert_within(km.d2, 0.5, km.d2_stderr)


def test_long_tails_are_not_outliers():
    x = np.exp(2 * X)
    km = js.kramers_moyal(x, dt=0.05, bins=10, quantiles=True)
    assert km.n_outliers == 0
    np.testing.assert_array_equal(km.count, np.histogram(x[:-1], km.edges)[0])
    np.testing.assert_allclose(km.count, 500, atol=1)


def test_a_record_that_is_nearly_all_gaps_or_one_value():
    x = np.full(2**20, np.nan)
    x[5000:5040] = X[:40]
    assert js.kramers_moyal(x, dt=0.05, lags=1).count.sum() == 39
    assert js.kramers_moyal(np.nan_to_num(x), dt=0.05, lags=1).count.sum() == 2**20 - 1


@pytest.mark.parametrize("dt", [0.1, 0.3])
def test_the_default_is_right_where_the_direct_estimate_is_not(dt):
    x = ou(200_000, dt)
    km, one = js.kramers_moyal(x, dt=dt, bins=10), js.kramers_moyal(x, dt=dt, bins=10, lags=1)
    assert_within(km.drift, -km.x, km.drift_stderr)
    assert_within(km.d2, 0.5, km.d2_stderr)
    assert_within(one.drift, np.expm1(-dt) / dt * one.x, one.drift_stderr)
    assert 0.5 - one.d2[5] > 8 * one.d2_stderr[5]


def coverage(estimates):
    hits = [
        (abs(km.drift + km.x) / km.drift_stderr, abs(km.d2 - 0.5) / km.d2_stderr)
        for km in estimates
    ]
    return (np.concatenate(hits, axis=1) < 1.96).mean(axis=1)


@pytest.mark.parametrize(
    ("dt", "arguments"),
    [
        (0.01, {}),
        (0.1, {}),
        (0.3, {}),
        (0.1, {"bins": 4}),
        (0.05, {"bandwidth": 0.2, "bins": 30}),
        (0.003, {"lags": 1}),
    ],
)
def test_intervals_cover_95_percent(dt, arguments):
    share = coverage(
        js.kramers_moyal(ou(8000, dt, seed), dt=dt, **arguments) for seed in range(250)
    )
    assert ((share > 0.92) & (share < 0.98)).all(), share


def test_intervals_cover_95_percent_with_irregular_times():
    times = (
        np.random.default_rng([seed, 1]).exponential(0.08, 4000).cumsum() for seed in range(120)
    )
    share = coverage(js.kramers_moyal(ou_at(t, seed), t=t) for seed, t in enumerate(times))
    assert ((share > 0.92) & (share < 0.98)).all(), share


@pytest.mark.long
@pytest.mark.parametrize("dt", [0.001, 0.01, 0.1, 0.3])
def test_intervals_cover_95_percent_on_long_records(dt):
    share = coverage(js.kramers_moyal(ou(10**6, dt, seed), dt=dt) for seed in range(50))
    assert ((share > 0.92) & (share < 0.98)).all(), share


def test_a_linear_system_with_correlated_noise():
    a, d2, dt = np.array([[-1, 1], [-0.5, -1]]), np.array([[0.5, 0.25], [0.25, 0.25]]), 0.1
    stationary, step = solve_continuous_lyapunov(a, -2 * d2), expm(a * dt)
    rng = np.random.default_rng(0)
    states = [rng.multivariate_normal([0, 0], stationary, 500)]
    for kick in rng.multivariate_normal(
        [0, 0], stationary - step @ stationary @ step.T, (600, 500)
    ):
        states.append(states[-1] @ step.T + kick)
    km = js.kramers_moyal(list(np.stack(states, 1)), dt=dt, bins=(8, 6))
    assert km.x.shape == km.drift.shape == (8, 6, 2)
    assert km.d2.shape == km.noise.shape == km.d2_stderr.shape == (8, 6, 2, 2)
    full = km.count > 500
    assert_within(km.drift[full], km.x[full] @ a.T, km.drift_stderr[full])
    assert_within(km.d2[full], d2, km.d2_stderr[full])
    np.testing.assert_allclose(km.noise[full] @ km.noise[full].mT, 2 * km.d2[full])

    fit = km.polynomial()
    assert [list(terms) for terms in fit.curves.values()] == [["x[0]", "x[1]"]] * 2 + [["1"]] * 3
    values, errors = np.transpose(
        [term for terms in fit.curves.values() for term in terms.values()]
    )
    assert_within(values, [*a.ravel(), 0.5, 0.25, 0.25], errors)
    for model in km.to_sde(), fit.to_sde():
        f, g = map(np.asarray, jax.jit(model.coefficients)(jnp.array([0.5, -0.2])))
        np.testing.assert_allclose(f, a @ [0.5, -0.2], atol=0.05)
        np.testing.assert_allclose(g @ g.T / 2, d2, atol=0.015)
    assert (
        km.plot(model=js.SDE(lambda x: a @ x, np.linalg.cholesky(2 * d2))).shape
        == km.plot_lags().shape
        == (2, 2)
    )


def test_three_components_against_the_literal_formula():
    x, edges = ou(4000, 0.1, shape=(3,)), [-9, 0, 9]
    km = js.kramers_moyal(x, dt=0.1, bins=[edges] * 3, lags=1, order=3)
    step = np.diff(x, axis=0)[((x[:-1] >= 0) == [True, False, True]).all(axis=1)]
    np.testing.assert_allclose(km.d2[1, 0, 1], step.T @ step / (len(step) * 0.2))
    third = np.einsum("ni,nj,nk->ijk", step, step, step) / (len(step) * 0.6)
    np.testing.assert_allclose(km.coefficient(3)[1, 0, 1], third)


def test_the_fourth_coefficient_shows_jumps():
    rng = np.random.default_rng(0)
    smooth = np.cumsum(rng.normal(0, 0.1, 16_000))
    jumps = np.cumsum(rng.poisson(0.02, 16_000) ** 0.5 * rng.normal(size=16_000))
    # A rate of 2 and a fourth moment of 3 give 2 * 3 / 4!.
    for x, truth in (smooth, 0), (smooth + jumps, 0.25):
        km = js.kramers_moyal(x, dt=0.01, bins=1, order=4)
        assert_within(km.coefficient(4), truth, km.coefficient_stderr(4))
        assert km.coefficient_stderr(4) < max(truth / 3, 1e-4)


def test_the_kernel_weights_samples_by_their_distance():
    km = js.kramers_moyal(X, dt=0.05, bins=600, range=(-3, 3), bandwidth=0.3, lags=1)
    weights = np.exp(-(((X[:-1] - 0.505) / 0.3) ** 2) / 2)
    assert km.x[350] == pytest.approx(np.average(X[:-1], weights=weights), abs=1e-3)
    assert km.d2[350] == pytest.approx(np.average(np.diff(X) ** 2, weights=weights) / 0.1, rel=1e-3)


@pytest.mark.parametrize("bandwidth", [None, 0.15])
def test_an_angle(bandwidth):
    starts = np.linspace(0, 6, 100)
    phases = euler_segments(lambda x: 1.2 - np.sin(x), lambda x: 0.8, starts, 150, 0.1, 20)
    arguments = {"dt": 0.1, "bins": 24, "period": 2 * np.pi, "bandwidth": bandwidth}
    km = js.kramers_moyal([each % (2 * np.pi) for each in phases], **arguments)
    assert_same(km, js.kramers_moyal(phases, range=(0, 2 * np.pi), **arguments), rtol=1e-7)
    assert km.count.sum() == 14_900
    assert_within(km.drift, 1.2 - np.sin(km.x), km.drift_stderr, bias=0.02)
    assert_within(km.d2, 0.32, km.d2_stderr)
    np.testing.assert_allclose(km.x, (km.edges[1:] + km.edges[:-1]) / 2, atol=0.05)
    assert list(km.polynomial()["drift"]) == ["1", "sin(x)"]
    for model in km.to_sde(), km.polynomial().to_sde():
        drifts = [model.coefficients(1.0 + turns * 2 * np.pi)[0] for turns in (0, 3)]
        np.testing.assert_allclose(drifts, 1.2 - np.sin(1.0), atol=0.12)


def test_windows_resolve_a_drift_that_changes():
    t = np.arange(21) * 0.1
    paths = ou(21, 0.1, shape=(700,)).T + 5 * t**2  # The drift is 10 t - (x - 5 t²).
    km = js.kramers_moyal(list(paths), dt=0.1, bins=[-50, 50], windows=4)
    assert km.count.tolist() == [[3500]] * 4
    np.testing.assert_allclose(km.t[:3], [0.2, 0.7, 1.2])
    assert_within(km.drift[:, 0], 10 * km.t, km.drift_stderr[:, 0], bias=0.03)
    assert_same(js.kramers_moyal(list(paths), t=t + 7, bins=[-50, 50], windows=4), km)
    assert [part.t for part in km] == km.t.tolist()
    assert km[2].drift == km.drift[2]
    assert len(km.plot()[0].lines) == 4
    with pytest.raises(ValueError, match="Choose a window"):
        km.to_sde()


def test_it_warns_when_no_limit_can_be_read_off():
    noisy = ou(200_000, 0.01) + np.random.default_rng(1).normal(0, 0.03, 200_000)
    for x, cause in (ou(8000, 2.0), "too slowly"), (noisy, "measurement noise or is coarsely"):
        with pytest.warns(js.ExtrapolationWarning, match=cause) as caught:
            js.kramers_moyal(x, dt=1)
        assert caught[0].filename == __file__


def test_new_data_and_edges_do_not_recompile(compilations):
    js.kramers_moyal(ou(20_000, 0.1), dt=0.1, bins=20, lags=1)
    compilations.clear()
    js.kramers_moyal(5 * ou(700_001, 0.1, seed=1), dt=0.3, bins=20, lags=1)
    assert not compilations


@pytest.mark.long
def test_under_transformations():
    x = ou(3000, 0.05, shape=(2,)).astype(np.float32).T

    def estimate(x):
        return js.kramers_moyal(x, dt=0.05, bins=EDGES, lags=2, degree=1)

    batched = jax.jit(jax.vmap(estimate))(x)
    assert_same(jax.tree.map(lambda each: each[1], batched), estimate(x[1]), rtol=1e-3)

    def d2(scale):
        return js.kramers_moyal(scale * x[0], dt=0.05, bins=[-9, 9], lags=1).d2[0]

    assert jax.jit(jax.grad(d2))(1.0) == pytest.approx(2 * d2(1.0), rel=1e-3)
    with pytest.raises(ValueError, match="give the edges"):
        jax.jit(lambda x: js.kramers_moyal(x, dt=0.05))(x[0])
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.eval_shape(estimate, jax.ShapeDtypeStruct((2**25,), np.float32))


def test_traced_float32_gives_no_answer_that_it_cannot_resolve():
    x = 101_325 + 0.02 * X
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(lambda x: js.kramers_moyal(x, dt=0.05, bins=[101_324, 101_326]))(x)
    assert np.isnan(
        jax.jit(lambda x: js.kramers_moyal(x, dt=0.05, bins=[0, 2e5], lags=1).d2)(x)
    ).all()


def test_concrete_data_keep_float64_inside_a_callers_jit():
    x = 101_325 + 1e-3 * ou(20_000, 0.1)

    def d2():
        return js.kramers_moyal(x, dt=0.1, bins=20, lags=1).d2

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        np.testing.assert_allclose(jax.jit(d2)(), d2(), rtol=1e-6)
    assert not jax.enable_x64.value


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        ([1.0], {}, "Too few samples"),
        ([1.0, 2.0], {}, "Too few samples"),
        ([1, np.nan, 2, np.nan, 3], {"bins": [0, 4]}, "Too few samples"),
        ([np.nan] * 50, {}, "Too few samples"),
        (np.full(100, 3.0), {}, "is constant"),
        (np.full(10**5, 3.0), {}, "is constant"),
        (np.full(100, 3.0), {"bins": [0, 9]}, "is constant"),
        (np.stack([X, 0 * X], 1), {}, "Component 1 of the series is constant"),
        (X[:50], {"lags": 50}, "lag of 50 is beyond the record"),
        (X[:50], {"lags": 10**9}, "beyond the record"),
        ([X[:5]] * 20, {"lags": 5}, "lag of 5 is beyond the record"),
        (X, {"lags": 101}, "limit of 100"),
        (X, {"lags": 0}, "lags must be a whole number"),
        (X, {"lags": 3, "degree": 3}, "below lags"),
        (X, {"order": 1}, "order must be"),
        (X, {"bins": 0}, "bins must be"),
        (X, {"bins": 2.5}, "bins must be"),
        (X, {"bins": [0, 2, 1]}, "must increase"),
        (X, {"bins": [50, 60]}, "No sample lies within"),
        (X, {"bins": EDGES, "range": (0, 1)}, "whole number"),
        (X, {"bins": EDGES, "quantiles": True}, "takes a count"),
        (X, {"bins": EDGES, "period": 3}, "more than period"),
        (X, {"bandwidth": -1}, "bandwidth must be positive"),
        (X, {"windows": [3, 2]}, "`windows`"),
        (ou(99, 1, shape=(3,)), {"bins": 1000}, "Use fewer bins"),
        (ou(99, 1, shape=(2,)), {"bins": [3, 4, EDGES]}, "3 entries, for 2 components"),
        ((101_325 + 0.02 * X).astype(np.float32), {}, "too coarse"),
    ],
)
def test_an_error_names_its_cause(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        js.kramers_moyal(data, dt=0.05, **arguments)
