"""Small inputs on which simulators tend to be silently wrong. All run with x64 off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsde as js
from jaxsde.ensemble.clock import Clock
from tests.reference import assert_within

OU = js.SDE(lambda x: -x, 1.0)
CLOCK = js.SDE(1.0, 0.0)
RATE = 1.0
WEIGHTS = np.ones(2)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_small_steps_far_from_zero_add_up(transform):
    def moments():
        model, record = js.SDE(1.0, 0.001), js.Moments(every=None)
        return js.simulate(model, 1000.0, 1.0, 1e-5, n_paths=2048, key=0, record=record).result

    result = transform(moments)()
    assert_within(result.mean, 1001, 0.001 / 2048**0.5, bias=np.spacing(np.float32(1001)) / 2)
    assert_within(result.std, 0.001, 0.001 / 4096**0.5)


@pytest.mark.parametrize(
    ("t_end", "dt", "n_steps"), [(0.3, 0.1, 3), (0.07, 0.01, 7), (1, np.float32(0.01), 100)]
)
def test_step_count_survives_rounding(t_end, dt, n_steps):
    run = js.simulate(CLOCK, 0.0, t_end, dt, key=0)
    assert run.t.shape == run.x.shape == (n_steps + 1,)
    assert run.t[-1] == t_end


@given(st.integers(1, 10**9), st.integers(1, 999), st.integers(1, 4), st.sampled_from([0, -3, 1e6]))
def test_step_count_of_any_decimal_span(n_steps, digits, decimals, t0):
    t_end = t0 + n_steps * digits / 10**decimals
    assert Clock.between(t0, t_end, digits / 10**decimals).n_steps == n_steps


@pytest.mark.parametrize("n_paths", [1, 4096])
def test_last_step_is_cut_short(n_paths):
    run = js.simulate(CLOCK, 0.0, 1.0, 0.3, n_paths=n_paths, key=0)
    np.testing.assert_allclose(run.t, [0, 0.3, 0.6, 0.9, 1])
    np.testing.assert_allclose(run.x[:, 0], run.t, rtol=1e-6)


def test_short_last_step_has_less_noise():
    final = js.simulate(js.SDE(0, 1), 0.0, 1, 0.3, n_paths=10**5, key=0, record=js.Final()).final
    assert_within(final.var(), 1, (2 / 10**5) ** 0.5)


def test_noise_does_not_depend_on_the_time():
    late = js.simulate(js.SDE(0, 1), 0.0, 1e6 + 1, 1e-3, t0=1e6, n_paths=100, key=0)
    early = js.simulate(js.SDE(0, 1), 0.0, 1, 1e-3, n_paths=100, key=0)
    np.testing.assert_array_equal(late.x, early.x)
    assert late.t.dtype == np.float64
    np.testing.assert_allclose(np.diff(late.t), 1e-3, rtol=1e-6)
    dw = np.diff(late.x, axis=0) / 1e-3**0.5
    assert_within((dw[1:] * dw[:-1]).mean(), 0, dw.size**-0.5)


def test_late_times_reach_the_model_and_the_recorders_exactly():
    forced, t0 = js.SDE(lambda x, t: jnp.cos(40 * t), 0.0), 1e6
    run = js.simulate(forced, 0.0, t0 + 1, 1e-3, t0=t0, key=0)
    np.testing.assert_allclose(run.x[1:], np.cos(40 * run.t[:-1]).cumsum() * 1e-3, atol=1e-6)
    assert run.x.dtype == run.final.dtype == np.float32
    assert not jax.config.jax_enable_x64
    phase = js.Expectation(lambda x, t: jnp.sin(t), every=7)
    result = js.simulate(CLOCK, 0.0, t0 + 1, 1e-3, t0=t0, n_paths=2, key=0, record=phase).result
    np.testing.assert_allclose(result.mean, np.sin(result.t), atol=1e-8)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(lambda: js.simulate(forced, 0.0, t0 + 1, 1e-3, t0=t0, key=0))()


@pytest.mark.parametrize(
    ("model", "x0"),
    [
        (js.catalog.DoubleWell(), 0.3),
        pytest.param(js.catalog.Lorenz(), np.ones(3), marks=pytest.mark.long),
    ],
)
def test_a_path_is_the_same_in_any_batch_under_any_recorder(model, x0):
    def final(n_paths, record, **options):
        return js.simulate(
            model, x0, 2, 0.01, n_paths=n_paths, key=3, record=record, **options
        ).final

    few = final(10, js.Paths())
    for n_paths, record in (1000, js.Paths()), (1000, js.Moments(25)), (70001, js.Final()):
        np.testing.assert_array_equal(final(n_paths, record)[:10], few)
    np.testing.assert_array_equal(final(5, js.Final(), first_path=5), few[5:])
    np.testing.assert_array_equal(final(None, js.Paths()), few[0])


def test_vector_noise_is_independent_for_each_component():
    n, record = 10**5, js.Moments(every=None)
    run = js.simulate(js.SDE(0.0, [2, 3]), [0, 0], 1.0, 0.1, n_paths=n, key=0, record=record)
    stderr = np.array([[4 * 2**0.5, 6], [6, 9 * 2**0.5]]) / n**0.5
    assert_within(run.result.covariance, np.diag([4, 9]), stderr)


def test_a_changed_global_gives_the_new_result(monkeypatch):
    model = js.SDE(lambda x: RATE * WEIGHTS, 0.0)
    record = js.Expectation(lambda x: RATE * x)

    def results():
        run = js.simulate(model, lambda key: jnp.full(2, RATE), 1, 1, key=0, record=record)
        return run.final.tolist(), run.result.mean.tolist()

    assert results() == ([2, 2], [2, 2])
    monkeypatch.setitem(globals(), "RATE", 2.0)
    assert results() == ([4, 4], [8, 8])
    monkeypatch.setitem(globals(), "WEIGHTS", np.array([1.0, 2.0]))
    assert results() == ([4, 6], [8, 12])
    WEIGHTS[0] = 3
    assert results() == ([8, 6], [16, 12])


@pytest.mark.parametrize(
    "model_for",
    [
        lambda a: js.catalog.OU().with_params(kappa=a),
        lambda a: js.SDE(lambda x, a: -a * x, 1.0, params={"a": a}),
        lambda a: js.SDE(lambda x: -a * jax.nn.softplus(x), a),
    ],
    ids=["with_params", "fresh lambda", "closure"],
)
def test_a_hundred_values_compile_once(model_for, compilations):
    def final(a):
        run = js.simulate(model_for(a), a, 1.0 + a, 0.01, n_paths=8, key=int(100 * a))
        return np.asarray(run.final)[0]

    final(0.5)
    compilations.clear()
    assert len({final(a) for a in np.linspace(1, 2, 100).tolist()}) == 100
    assert not compilations


def test_blow_up_is_reported_with_its_time():
    model = js.SDE(lambda x: 4 * x**3 + 2 * x - 100, 1.0)
    with pytest.warns(js.FailedPathsWarning, match=r"1,000 of 1,000 paths failed.*t = 0\.03"):
        run = js.simulate(model, 0.0, 0.1, 1e-4, n_paths=1000, key=0, record=js.Final())
    assert run.failed.all()
    assert np.isnan(run.final).all()
    assert 0.0347 < np.median(run.failure_time) < 0.037
    assert "1,000 of 1,000 paths failed" in repr(run)


def test_cir_stays_finite_and_unbiased_near_zero():
    def mean(params):
        model = js.catalog.CIR(**params)
        run = js.simulate(model, 0.04, 1, 0.01, n_paths=10**5, key=0, record=js.Moments(None))
        return run.result.mean, run.result.stderr

    value_and_grad = jax.jit(jax.value_and_grad(mean, has_aux=True))
    (value, stderr), gradient = value_and_grad({"kappa": 1.0, "theta": 0.04, "sigma": 0.5})
    assert_within(value, 0.04, stderr)
    assert np.isfinite(list(gradient.values())).all()
    _, gradient = value_and_grad({"kappa": 1.0, "theta": 0.04, "sigma": 0.1})
    # Euler's own value is 1 - 0.99**100 = 0.634. A path's derivative has a spread of about 0.1.
    assert_within(gradient["theta"], 0.632, 0.15 / 10**2.5, bias=0.002)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_output_larger_than_memory_is_refused(transform):
    with pytest.raises(MemoryError, match=r"40,000\.\d GB.*Moments"):
        transform(lambda: js.simulate(OU, 0.0, 1e4, 1e-3, n_paths=10**6, key=0))()
