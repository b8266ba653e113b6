"""Streamed statistics equal those of the stored paths, and hide no failure."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot

import jaxsde as js
from jaxsde.numerics.arrays import widened
from jaxsde.numerics.moments import MomentSums

close = np.testing.assert_allclose
EDGES = np.array([-1.0, -0.3, 0.0, 0.1, 1.5])
N = 30_001  # Several tiles, of two sizes.


class Peak(js.Recorder):
    every = 10

    def init(self, x):
        return x

    def update(self, peak, t, x):
        return jnp.maximum(peak, x), None


class Positive:
    """Follows the protocol without inheriting from it."""

    every = 10

    def init(self, x):
        return jnp.zeros((), int)

    def update(self, total, t, x):
        return total + (x > 0).sum(), (x > 0).astype(x.dtype).sum()

    def merge(self, a, b):
        return jax.tree.map(lambda a, b: a + b, a, b)

    def finish(self, record, times):
        return record


RECORD = {
    "paths": js.Paths(10),
    "moments": js.Moments(10),
    "even": js.Histogram(200, (-2, 3), every=10),
    "uneven": js.Histogram(EDGES),
    "function": js.Expectation(lambda x, t: jnp.outer(x, x) * t, every=10),
    "indicator": js.Expectation(lambda x: (x > 0).all(), every=10),
    "peak": Peak(),
    "positive": Positive(),
}


@pytest.fixture(scope="module")
def run():
    model = js.catalog.VectorOU([[1, -2], [1, 3]], [[1, 0], [0.5, 1]])
    return js.simulate(model, [1.0, 0.5], 0.95, 0.01, n_paths=N, key=0, record=RECORD)


@pytest.fixture(scope="module")
def x(run):
    return np.asarray(run.x, float)


def test_moments(run, x):
    moments = run["moments"]
    close(moments.t, [*np.arange(10) / 10, 0.95])
    close(moments.mean, x.mean(axis=1), atol=1e-7)
    close(moments.variance, x.var(axis=1, ddof=1), rtol=1e-5)
    close(moments.stderr, x.std(axis=1, ddof=1) / N**0.5, rtol=1e-5)
    close(moments.covariance, [np.cov(each.T) for each in x], atol=1e-6)


def test_expectations(run, x):
    values = np.einsum("t,tpi,tpj->tpij", run.t, x, x)
    close(run["function"].mean, values.mean(axis=1), atol=1e-6)
    close(run["function"].stderr, values.std(axis=1, ddof=1) / N**0.5, rtol=1e-4)
    close(run["indicator"].mean, (x > 0).all(axis=2).mean(axis=1), atol=1e-6)


def test_histograms(run, x):
    even, uneven = run["even"], run["uneven"]
    for i in range(2):
        expected = [np.histogram(each[:, i], even.edges)[0] for each in x]
        np.testing.assert_array_equal(even.counts[:, i], expected)
        np.testing.assert_array_equal(uneven.counts[i], np.histogram(x[-1, :, i], EDGES)[0])
    np.testing.assert_array_equal(uneven.below, (x[-1] < EDGES[0]).sum(axis=0))
    np.testing.assert_array_equal(uneven.above, (x[-1] > EDGES[-1]).sum(axis=0))
    close(uneven.density @ np.diff(EDGES), 1 - (uneven.below + uneven.above) / N)


def test_quantiles(run, x):
    q = [0.01, 0.5, 0.9]
    close(run["even"].quantile(q)[1:], np.quantile(x[1:], q, axis=1).transpose(1, 2, 0), atol=0.005)
    assert run["even"].quantile(0.5).shape == (11, 2)
    assert np.isnan(run["uneven"].quantile([0, 1])[0]).all()  # Beyond the edges.


@settings(max_examples=10)
@given(st.floats(-1e4, 1e4), st.floats(1e-3, 1e3), st.integers(1, 300))
def test_values_on_and_beside_the_edges_are_binned_as_by_numpy(low, width, bins):
    histogram = js.Histogram(bins, (low, low + width))
    edges = np.float32(np.resize(histogram.edges[::-1], 301))
    values = np.hstack([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    values = values[(values == 0) | (np.abs(values) > 1e-30)]  # XLA flushes denormals to zero.
    _, slots = jax.jit(lambda x: histogram.update(None, 0.0, x))(values)
    np.testing.assert_array_equal(
        slots[1:-2], np.histogram(values.astype(float), histogram.edges)[0]
    )


def test_users_recorders(run, x):
    close(run["peak"].state, x.max(axis=0))
    close(run["positive"].rows, (x > 0).sum(axis=(1, 2)))
    assert run["positive"].state == (x > 0).sum()


@settings(max_examples=10)
@given(st.sampled_from([0, 1e3, -1e5]), st.integers(1, 49), st.integers(0, 99))
def test_moment_sums_merge_far_from_zero(offset, cut, seed):
    samples = np.float32(offset + np.random.default_rng(seed).normal(size=(50, 3)).cumsum(axis=0))
    sums = jax.jit(lambda x: MomentSums.of(x, covariance=True))
    merged = widened(sums(samples[:cut])).merge(widened(sums(samples[cut:])))
    samples = samples.astype(float)
    close(merged.mean, samples.mean(axis=0), rtol=0, atol=1e-5)
    close(merged.covariance, np.cov(samples.T), atol=1e-4)
    close(merged.variance, samples.var(axis=0, ddof=1), atol=1e-4)


@pytest.mark.parametrize("d", [2, pytest.param(5, marks=pytest.mark.long)])
def test_statistics_of_a_batch_of_one(d):
    """Axes of length one, and 32,769 paths, are shapes on which XLA's sums have gone wrong."""
    record = {"m": js.Moments(10), "outer": js.Expectation(lambda x: jnp.outer(x, x))}
    model = js.SDE(0, np.tri(d))
    run = jax.vmap(
        lambda key: js.simulate(model, np.ones(d), 1, 0.1, n_paths=32769, key=key, record=record)
    )(jnp.arange(1))
    x = np.asarray(run.final[0], float)
    close(run["m"].covariance[0, -1], np.cov(x.T), rtol=1e-5)
    close(run["outer"].mean[0], x.T @ x / len(x), rtol=1e-5)


@pytest.mark.parametrize("d", [2, 5])
def test_millions_of_samples_keep_their_covariance_in_float32(d):
    samples = np.random.default_rng(0).standard_normal((2**22 + 1, d), np.float32).cumsum(axis=1)
    sums = jax.jit(lambda x: MomentSums.of(x, covariance=True))(samples)
    close(sums.covariance, np.cov(samples.T), rtol=3e-6)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_errors_of_very_small_and_large_quantities(transform):
    model, record = js.SDE(0, [1e-22, 1, 1e20]), js.Moments(None)
    run = transform(
        lambda: js.simulate(model, [0, 0, 0], 1, 0.01, n_paths=N, key=0, record=record)
    )()
    close(run.result.stderr, np.asarray(run.final, float).std(axis=0, ddof=1) / N**0.5, rtol=1e-5)


def test_covariance_of_many_components_is_on_request():
    def moments(**options):
        record = js.Moments(None, **options)
        return js.simulate(js.SDE(0, 1), np.zeros(65), 1, 1, n_paths=9, key=0, record=record).result

    with pytest.raises(AttributeError, match="covariance=True"):
        _ = moments().covariance
    close(np.diag(moments(covariance=True).covariance), moments().variance, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::jaxsde.FailedPathsWarning")
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@pytest.mark.parametrize(
    "shape", [(), *(pytest.param((d,), marks=pytest.mark.long) for d in (2, 5))]
)
def test_one_failed_path_makes_every_statistic_nan_from_then_on(shape, transform):
    def drift(x, t, doom):  # Only the first component blows up.
        return jnp.where((t > doom) & (jnp.arange(x.size) == 0).reshape(shape), jnp.inf, 0)

    doom = np.full(300, np.inf)
    doom[[7, 250]] = 0.235, 0.415
    model = js.SDE(drift, 0.1, {"doom": js.PerPath(doom)})
    run = transform(lambda: js.simulate(model, np.ones(shape), 0.5, 0.01, key=0, record=RECORD))()
    assert np.flatnonzero(run.failed).tolist() == [7, 250]
    close(run.failure_time, doom + 0.015)
    assert run.failure_report == "2 of 300 paths failed, the first at t = 0.25"
    assert np.isnan(run.x[3:, 7]).all()
    assert np.isfinite(run.x[:3]).all()
    assert np.isfinite(np.delete(run.final, [7, 250], axis=0)).all()
    moments, histogram = run["moments"], run["even"]
    for values in (
        *(moments.mean, moments.variance, moments.stderr, moments.covariance),
        *(run["indicator"].mean, run["positive"].rows, histogram.density, histogram.quantile(0.5)),
    ):
        assert np.isfinite(values[:3]).all()
        assert np.isnan(values[3:]).all()
    assert histogram.failed.reshape(6, -1)[:, -1].tolist() == [0, 0, 0, 1, 1, 2]


def test_overflow_in_the_last_step_is_a_failure():
    with pytest.warns(js.FailedPathsWarning):
        run = js.simulate(
            js.SDE(lambda x: x, 0), 1.0, 128, 1, n_paths=256, key=0, record=js.Final()
        )
    assert (run.failure_time == 128).all()
    assert not js.simulate(js.SDE(lambda x: x, 0), 1.0, 127, 1, key=0).failed


def test_results_print_and_plot(run):
    text = repr(run)
    assert "95 steps" in text
    assert "no path failed" in text
    assert f"{run['moments'].mean[-1, 0]:.6g}" in text
    assert len(run.plot(most=3).lines) == 6
    close(run["moments"].plot().lines[1].get_ydata(), run["moments"].mean[:, 1])
    close(run["even"].plot().patches[1].get_data().values, run["even"].density[-1, 1])
    one = js.simulate(js.SDE(0, 1), [0, 0, 0], 1, 0.5, key=0)
    assert len(one.plot(most=1).lines) == 3
    pyplot.close("all")
    with pytest.raises(dataclasses.FrozenInstanceError):
        run.final = None


def test_a_short_run_of_many_paths_has_the_statistics_of_its_final_states():
    record = js.Expectation(lambda x: x)
    run = js.simulate(
        js.SDE(lambda x: 0 * x, 1.0), 1e3, 1, 0.25, n_paths=600_001, key=0, record=record
    )
    final = np.asarray(run.final, float)
    close(run.result.mean, final.mean(), rtol=1e-7)
    close(run.result.stderr, final.std(ddof=1) / len(final) ** 0.5, rtol=1e-5)
