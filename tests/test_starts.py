"""Fixed and random starts, and values that differ between paths."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxsde as js
from tests.reference import assert_within

STILL = js.SDE(0.0, 0.0)


@pytest.mark.parametrize(
    ("x0", "n_paths", "shape"),
    [(1, None, ()), (1.0, 1, (1,)), ([1], None, (1,)), ([1, 2, 3], 3, (3, 3)), (0.0, 1e2, (100,))],
)
def test_shapes(x0, n_paths, shape):
    run = js.simulate(STILL, x0, 1, 0.25, n_paths=n_paths, key=0)
    assert (run.t.shape, run.x.shape, run.final.shape) == ((5,), (5, *shape), shape)
    assert run.failed.shape == run.failure_time.shape == (() if n_paths is None else shape[:1])
    np.testing.assert_array_equal(run.final, np.broadcast_to(x0, shape))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_each_path_gets_its_own_start_parameters_and_increments(transform):
    rng, n = np.random.default_rng(0), 40_001
    starts, rates, dw = rng.normal(size=(n, 2)), rng.normal(size=n), rng.normal(size=(4, n, 2))
    params = {"rate": js.PerPath(rates), "shared": [1, 2]}
    model = js.SDE(lambda x, rate, shared: rate * shared, 1.0, params)
    run = transform(lambda m, x0, dw: js.simulate(m, x0, 1, 0.25, increments=dw))(
        model, js.PerPath(starts), dw
    )
    np.testing.assert_allclose(run.final, starts + np.outer(rates, [1, 2]) + dw.sum(0), atol=1e-5)


def test_random_starts_belong_to_their_path_and_ignore_its_noise():
    def run(n_paths, key=0):
        return js.simulate(js.SDE(0, 1), jax.random.normal, 4, 1, n_paths=n_paths, key=key)

    x = np.asarray(run(100_000).x)
    assert stats.kstest(x[0], "norm").pvalue > 1e-4
    assert_within((x[0] * np.diff(x, axis=0)).mean(axis=1), 0, 100_000**-0.5)
    np.testing.assert_array_equal(run(10).x, x[:, :10])
    assert not np.isin(run(10, key=1).x[0], x[0, :10]).any()
