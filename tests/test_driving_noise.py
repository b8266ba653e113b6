"""Colored noise, jumps and measurement noise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsde as js
from tests.reference import assert_within

long = pytest.mark.long
OU, STILL = js.catalog.OU(), js.SDE(0.0, 0.0)
N = 10**5


def final(model, x0, t_end, dt, n_paths=N, **options):
    run = js.simulate(model, x0, t_end, dt, n_paths=n_paths, key=0, record=js.Final(), **options)
    return np.asarray(run.final, float)


def assert_mean(samples, truth, bias=0.0):
    assert_within(samples.mean(axis=0), truth, stats.sem(samples), bias)


@pytest.mark.parametrize(
    ("scheme", "dt", "bias"),
    [("heun", 0.02, 1e-4), pytest.param("euler", 0.005, 0.001, marks=long)],
)
def test_colored_ou(scheme, dt, bias):
    model, record = js.with_colored_noise(OU, 0.2), js.Paths(round(0.5 / dt))
    x = js.simulate(model, 0.0, 8.0, dt, n_paths=N, key=0, record=record, scheme=scheme).x
    assert_mean(np.asarray(x[-1] ** 2, float), 0.416666666667, bias)
    assert_mean(np.asarray(x[-1] * x[-2], float), 0.307350864577, bias)


@long
@pytest.mark.parametrize("theta", [1e-6, 0.05, 1.0, 1e4])
def test_the_color_is_stationary_and_exact_at_any_step(theta):
    ends = final(js.with_colored_noise(js.SDE(0.0, [1.0, 2.0]), theta), [0.0, 0.0], 1.0, 0.3)
    variance = 1 + theta * np.expm1(-1 / theta)
    assert_mean(ends[:, [0, 1, 0]] * ends[:, [0, 1, 1]], np.multiply(variance, [1, 4, 0]))


@long
def test_a_short_color_gives_stratonovich():
    ends = final(js.with_colored_noise(js.SDE(0.0, lambda x: 0.6 * x), 1e-5), 1.0, 1.0, 0.01)
    assert_mean(ends, np.exp(0.18), bias=0.001)


@pytest.mark.parametrize("dt", [1.0, pytest.param(0.03, marks=long)])
def test_several_jumps_in_a_step_have_the_right_variance(dt):
    model = js.with_jumps(STILL, 20.0, lambda x, z: 1 + 2 * z)
    ends = final(model, 0.0, 1.0, dt)
    assert_mean(ends, 20)
    assert_mean((ends - 20) ** 2, 100)  # One normal times the count would give 1,700.


@long
@pytest.mark.parametrize("rate", [0.01, 3.0, 2000.0])
def test_counts_are_poisson(rate):
    counts = final(js.with_jumps(STILL, rate, 1.0), 0.0, 1.0, 0.6, 20_000)
    assert_mean(counts, rate)
    assert_mean((counts - rate) ** 2, rate)


@long
def test_jumps_compound_and_may_draw_from_a_key():
    def size(x, key, scale):
        return x * scale * jax.random.exponential(key)

    model = js.with_jumps(js.catalog.GBM(0.1, 0.2), 5.0, size, {"scale": 0.1})
    assert_mean(final(model, 1.0, 1.0, 1.0, scheme="exact"), np.exp(0.6))


@long
def test_a_rate_that_depends_on_the_state():
    deaths = js.with_jumps(STILL, lambda x: x, -1.0)
    survivors = final(deaths, 10.0, 1.0, 1.0)
    assert_mean(survivors, 10 / np.e)
    assert_mean(survivors == 0, (1 - 1 / np.e) ** 10)


@long
def test_jumps_leave_the_brownian_path_alone():
    jumping = final(js.with_jumps(js.SDE(0.0, 1.0), 2.0, 100.0), 0.0, 1.0, 0.1, 1000)
    jumps = jumping - final(js.SDE(0.0, 1.0), 0.0, 1.0, 0.1, 1000)
    np.testing.assert_allclose(jumps, jumps.round(-2), atol=1e-3)
    assert jumps.max() > 300


@long
def test_a_jump_over_a_level_arrives_where_it_lands():
    record = js.FirstPassage(above=2.5, stop=True)
    run = js.simulate(
        js.with_jumps(STILL, 1.0, 1.0), 0.0, 99, 0.01, n_paths=N, key=0, record=record
    )
    assert_within(run.result.mean, 3, run.result.stderr, bias=0.01)
    assert np.median(run.final) == 3


@long
@pytest.mark.parametrize("rate", [lambda x: x - 1, 1e9])
def test_a_negative_or_endless_rate_fails_the_path(rate):
    with pytest.warns(js.FailedPathsWarning, match="2 of 2"):
        final(js.with_jumps(STILL, rate, 1.0), 0.0, 1.0, 0.5, 2)


@long
@pytest.mark.parametrize("memory", [0.0, 0.3])
def test_measurement_noise(memory):
    run = js.simulate(OU, [0.0, 0.0], 0.5, 0.05, n_paths=N, key=0, record=js.Paths(4))
    seen = js.with_measurement_noise(run, [0.1, 2.0], key=0, correlation_time=memory)
    errors = np.asarray(seen.x - run.x, float) / [0.1, 2.0]
    lags = abs(run.t - run.t[:, None])
    expected = np.exp(-lags / memory) if memory else lags == 0
    for component in errors.T:
        assert_within(component.T @ component / N, expected, (2 / N) ** 0.5)
    assert_within((errors[1] * run.x[1]).mean(axis=0), 0, 0.41 / N**0.5)
    np.testing.assert_array_equal(seen.final, run.final)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.with_colored_noise(OU, 0.0), "must be positive"),
        (lambda: js.with_colored_noise(OU, 1.0).with_params(correlation_time=-1), "positive"),
        (lambda: js.with_colored_noise(js.with_colored_noise(OU, 1.0), 1.0), "already"),
        (lambda: js.with_jumps(OU, -1.0, 1.0), "cannot be negative"),
        (lambda: js.with_jumps(OU, 1.0, 1.0, {"unused": 1.0}), "'unused'"),
        (lambda: final(js.with_jumps(OU, 1.0, lambda x: jnp.ones(2)), 0.0, 1, 1), "state's shape"),
        (lambda: js.fit(js.with_jumps(OU, 1.0, 1.0), np.arange(99.0), dt=1.0), "SDE"),
        (lambda: js.fokker_planck(js.with_colored_noise(OU, 1.0)), "SDE"),
        (lambda: js.with_measurement_noise(np.ones(3), 1.0, key=0), "stored its paths"),
    ],
)
def test_bad_noise_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
