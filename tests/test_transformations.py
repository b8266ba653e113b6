"""`simulate` under jit, vmap and grad, and in either precision."""

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsde as js

OU = js.catalog.OU()


def final(model, x0=1.0, key=0, n_paths=16, record=js.Final()):  # noqa: B008
    return js.simulate(model, x0, 1.0, 0.01, n_paths=n_paths, key=key, record=record).final


def test_a_whole_run_leaves_jit():
    record = {"x": js.Paths(10), "m": js.Moments(10), "h": js.Histogram(8, (-4, 4))}

    def run(model, key):
        return js.simulate(model, 1.0, 1e6 + 1, 0.01, t0=1e6, n_paths=500, key=key, record=record)

    eager, jitted = run(OU, 3), jax.jit(run)(OU, jax.random.key(3))
    for ours, theirs in zip(*map(jax.tree.leaves, (eager, jitted)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    assert jitted.t.dtype == jitted["m"].t.dtype == np.float64
    np.testing.assert_array_equal(jitted.t, eager.t)
    np.testing.assert_allclose(jitted["h"].quantile(0.5), eager["h"].quantile(0.5), atol=1e-5)


def test_vmap_over_parameters_starts_and_keys():
    def run(kappa, x0, key):
        return js.simulate(OU.with_params(kappa=kappa), x0, 1.0, 0.01, n_paths=16, key=key)

    arguments = jnp.array([1.0, 2.0]), jnp.array([0.0, 3.0]), jnp.array([4, 5])
    batched = jax.vmap(run)(*arguments)
    np.testing.assert_allclose(batched.x, [each.x for each in map(run, *arguments)], atol=1e-5)
    assert batched.t.shape == (101,)
    assert "Run" in repr(batched)


@pytest.mark.parametrize("n_paths", [16, pytest.param(512, marks=pytest.mark.long)])
@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd])
def test_gradients_of_gbm_are_exact(derivative, n_paths):
    gradient = derivative(lambda model, x0: final(model, x0, n_paths=n_paths).mean(), (0, 1))
    by_model, by_start = gradient(js.catalog.GBM(0.5, 0.0), 2.0)
    assert by_start == pytest.approx(1.005**100, rel=1e-5)
    assert by_model.params["mu"] == pytest.approx(2 * 1.005**99, rel=1e-5)
    w = final(js.catalog.Wiener(), 0.0, n_paths=n_paths).mean()
    assert by_model.params["sigma"] == pytest.approx(2 * 1.005**99 * float(w), rel=1e-3)


@pytest.mark.long
def test_gradients_through_recorders_match_finite_differences():
    def loss(params, x0):
        record = {"x": js.Paths(3), "m": js.Moments(6)}
        model = js.catalog.Lorenz().with_params(**params)
        run = js.simulate(model, x0, 0.205, 0.01, n_paths=32, key=0, record=record)
        return jnp.sin(run.x).mean() + run["m"].covariance.sum() + run["m"].stderr.sum()

    with jax.enable_x64(True):
        point = {"r": 28.0, "sigma": 1.0}, jnp.ones(3)
        flat, restore = jax.flatten_util.ravel_pytree(point)
        gradient = jax.flatten_util.ravel_pytree(jax.grad(loss, (0, 1))(*point))[0]
        for value, step in zip(gradient, 1e-6 * np.eye(5), strict=True):
            difference = loss(*restore(flat + step)) - loss(*restore(flat - step))
            assert float(value) == pytest.approx(float(difference) / 2e-6, rel=1e-5)


def test_gradients_reach_closures_constants_and_random_starts():
    def mean(rate, level, spread, weight):
        run = js.simulate(
            js.SDE(lambda x: -rate * x, level),
            lambda key: 1 + spread * jax.random.rademacher(key, ()) ** 2,
            *(1, 0.5),
            increments=np.ones(2),
            key=0,
            record=js.Expectation(lambda x: weight * x),
        )
        return run.result.mean

    # The mean is weight * ((1 + spread) * (1 - rate / 2)**2 + level * (2 - rate / 2)).
    gradient = jax.grad(mean, (0, 1, 2, 3))(1.0, 1.0, 1.0, 1.0)
    np.testing.assert_allclose(gradient, [-1.5, 1.5, 0.25, 2])
    assert jax.grad(mean, 3)(1.0, 1.0, 1.0, 1.0) == 2


@pytest.mark.long
def test_custom_derivative_rules_are_not_confused():
    def slope(claimed):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda primals, tangents: (primals[0], claimed * tangents[0]))
        model = js.SDE(lambda x: identity(x), 0.0)
        return jax.grad(lambda x0: js.simulate(model, x0, 1, 1, key=0).final)(1.0)

    assert (slope(2.0), slope(5.0)) == (3, 6)


def test_discarded_steps_do_not_spoil_gradients():
    bridge = js.SDE(lambda x, t: -x / (1 - t), 1.0)  # Infinite at t = 1.
    assert jax.grad(lambda x0: js.simulate(bridge, x0, 1, 0.2, key=0).x[-2])(1.0) == pytest.approx(
        0.2
    )


def test_a_bare_grad_compiles_once(compilations):
    gradient = jax.grad(lambda kappa: final(OU.with_params(kappa=kappa)).mean())
    gradient(1.0)
    compilations.clear()
    assert float(gradient(2.0)) != float(gradient(3.0))
    assert not compilations


def test_precision_follows_the_inputs_and_shares_the_noise():
    single = final(OU)
    assert single.dtype == final(OU, np.float64(1)).dtype == np.float32
    with jax.enable_x64(True):
        assert final(OU, np.float32(1)).dtype == np.float32
        assert final(OU.with_params(mu=np.zeros(())), np.float32(1)).dtype == np.float64
        assert jax.jit(final)(OU, 1).dtype == np.float64
        double = final(OU, n_paths=50_000)  # On several threads.
        assert double.dtype == np.float64
        np.testing.assert_allclose(double[:16], single, atol=1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize("x64", [False, True])
def test_strict_promotion(transform, x64):
    record = {"x": js.Paths(2), "m": js.Moments(4), "h": js.Histogram(8, (-4, 4))}
    with (
        jax.enable_x64(x64),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        run = transform(lambda: final(js.catalog.Heston(), [1.0, 0.04], record=record))()
    assert np.isfinite(run).all()
