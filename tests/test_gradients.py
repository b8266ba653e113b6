"""Reverse-mode gradients of recorded statistics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsde as js
from tests.reference import assert_within

pytestmark = pytest.mark.long
OU, GBM = js.catalog.OU(1.5, 0.5, 0.8), js.catalog.GBM(0.05, 0.2)


def assert_gradient(statistic, truth, point, bias):
    """Sixteen keys give the gradient's standard error."""
    gradient = jax.jit(jax.grad(statistic))
    samples = np.array([gradient(jnp.array(point), key) for key in range(16)], float)
    expected = jax.grad(truth)(jnp.array(point))
    assert_within(samples.mean(axis=0), np.asarray(expected), stats.sem(samples), bias)


@pytest.mark.parametrize("scheme", js.SCHEMES)
def test_ou_moments(scheme):
    def statistic(p, key):
        options = {"n_paths": 4096, "key": key, "record": js.Moments(None), "scheme": scheme}
        result = js.simulate(js.catalog.OU(*p[:3]), p[3], 0.7, 0.001, **options).result
        return result.mean + result.variance

    def truth(p):
        kappa, mu, sigma, x0 = p
        decay = jnp.exp(-0.7 * kappa)
        return mu + (x0 - mu) * decay + sigma**2 * (1 - decay**2) / (2 * kappa)

    assert_gradient(statistic, truth, [1.5, 0.5, 0.8, 2.0], bias=0.002)


def test_exact_cir_moments():
    def statistic(p, key):
        options = {"n_paths": 2**14, "key": key, "record": js.Moments(None), "scheme": "exact"}
        result = js.simulate(js.catalog.CIR(*p[:3]), p[3], 1.0, 0.5, **options).result
        return result.mean + result.variance

    def truth(p):
        kappa, theta, sigma, x0 = p
        decay = jnp.exp(-kappa)
        variance = sigma**2 / kappa * (1 - decay) * (x0 * decay + theta * (1 - decay) / 2)
        return theta + (x0 - theta) * decay + variance

    assert_gradient(statistic, truth, [1.5, 0.5, 0.8, 2.0], bias=0)


def test_delta_and_vega():
    def statistic(p, key):
        record = js.Expectation(lambda x: jnp.maximum(x - 1, 0))
        model = GBM.with_params(sigma=p[1])
        return js.simulate(model, p[0], 1, 0.01, n_paths=2**15, key=key, record=record).result.mean

    def truth(p):
        forward, cdf = p[0] * np.exp(0.05), jax.scipy.stats.norm.cdf
        d = jnp.log(forward) / p[1] + p[1] / 2
        return forward * cdf(d) - cdf(d - p[1])

    assert_gradient(statistic, truth, [1.0, 0.2], bias=0.001)


def test_path_functionals():
    def statistic(p, key):
        record = {"area": js.Integral(lambda x, sigma: sigma * x * x), "range": js.Extremes()}
        model = js.catalog.Wiener(sigma=p[0])
        run = js.simulate(model, p[1], 1.0, 0.05, n_paths=2**14, key=key, record=record)
        return run["area"].mean + run["range"].maximum.mean()

    def truth(p):
        return p[0] * (p[1] ** 2 + p[0] ** 2 / 2) + p[1] + p[0] * (2 / np.pi) ** 0.5

    assert_gradient(statistic, truth, [0.7, 0.3], bias=0)


def test_reflection():
    def statistic(p, key):
        options = {"n_paths": 2**14, "key": key, "boundary": js.Reflecting(low=0.0)}
        return js.simulate(js.SDE(0.0, lambda x: p[1]), p[0], 1.0, 0.1, **options).final.mean()

    def truth(p):
        z = p[0] / p[1]
        return 2 * p[1] * jax.scipy.stats.norm.pdf(z) + p[0] * jax.scipy.special.erf(z / 2**0.5)

    assert_gradient(statistic, truth, [0.3, 0.8], bias=0)


def test_colored_noise_and_jump_sizes():
    def statistic(p, key):
        model = js.with_colored_noise(js.SDE(0.0, 1.0), p[0])
        model = js.with_jumps(model, 3.0, lambda x, z, size: size * z, {"size": p[1]})
        options = {"n_paths": 2**14, "key": key, "record": js.Moments(None)}
        return js.simulate(model, 0.0, 1.0, 0.25, **options).result.variance

    def truth(p):
        return 1 + p[0] * jnp.expm1(-1 / p[0]) + 3 * p[1] ** 2

    assert_gradient(statistic, truth, [0.4, 0.2], bias=0)


@pytest.mark.parametrize(
    ("x0", "n_paths", "steps", "every"),
    [
        (1.0, 300, 8 * 101, None),
        (1.0, 300, 1001.5, 3),
        (1.0, 300, 8 * 37, 8),
        ([1.0, 2.0], 3, 997, 200),
    ],
)
def test_reverse_mode_equals_differences_in_any_grouping(x0, n_paths, steps, every):
    def statistic(a):
        model, record = js.catalog.DoubleWell(a=a), js.Expectation(jnp.sin, every)
        run = js.simulate(model, x0, steps / 500, 0.002, n_paths=n_paths, key=0, record=record)
        return run.result.mean.mean()

    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(statistic)(1.0)
        assert value == pytest.approx(statistic(1.0), rel=1e-6)
        assert gradient == pytest.approx((statistic(1.01) - statistic(0.99)) / 0.02, rel=1e-3)


def test_second_derivatives_and_batches():
    def mean(kappa):
        model = OU.with_params(kappa=kappa, mu=0.0, sigma=0.0)
        return js.simulate(model, 1.0, 1.0, 1 / 256, n_paths=256, key=0, record=js.Final()).final[0]

    kappa = jnp.array([1.0, 2.0])
    expected = 255 / 256 * (1 - kappa / 256) ** 254
    np.testing.assert_allclose(jax.vmap(jax.grad(jax.grad(mean)))(kappa), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("x0", "record", "scheme"),
    [
        (1.0, js.Moments(None), "euler"),
        (1.0, js.Integral(), "heun"),
        ([1.0, 1.0], js.Moments(1000), "euler"),
        (1.0, js.Expectation(lambda x: x * x, every=1), "euler"),
    ],
)
def test_memory_grows_as_the_root_of_the_steps(x0, record, scheme):
    def scratch(n_steps):
        def statistic(model):
            options = {"n_paths": 2**14, "key": 0, "record": record, "scheme": scheme}
            return js.simulate(model, x0, 1.0, 1 / n_steps, **options).result.mean.sum()

        compiled = jax.jit(jax.grad(statistic)).lower(js.catalog.DoubleWell()).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(100_003) < 10 * scratch(1000)


def test_a_gradient_that_would_be_wrong_is_never_a_number():
    def run(mu, record, model=js.catalog.Wiener):
        return js.simulate(model(mu), 0.0, 1.0, 0.1, n_paths=8, key=0, record=record)

    with pytest.raises(ValueError, match="A path that stops"):
        jax.grad(lambda mu: run(mu, js.FirstPassage(above=1.0, stop=True)).final.sum())(1.0)
    with pytest.raises(ValueError, match="jump rate"):
        jax.grad(
            lambda r: run(r, js.Final(), lambda r: js.with_jumps(OU, lambda x: r, 1)).final[0]
        )(1.0)
    assert np.isnan(jax.grad(lambda mu: run(mu, js.Occupation(lambda x: x > 0)).result.mean)(1.0))
    passage = js.FirstPassage(above=0.1)
    assert np.isnan(jax.grad(lambda mu: run(mu, passage).result.restricted_mean)(1.0))
    assert jax.grad(lambda mu: run(mu, passage).final.mean())(1.0) == pytest.approx(1)
