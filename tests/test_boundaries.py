"""Reflecting, absorbing and periodic boundaries."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxsde as js
from tests.reference import assert_within

long = pytest.mark.long
BROWNIAN = js.SDE(0.0, 1.0)
N = 10**5


def run(model, x0, t_end, dt, boundary, record=None, n_paths=N):
    options = {"n_paths": n_paths, "key": 0, "record": record or js.Final(), "boundary": boundary}
    return js.simulate(model, x0, t_end, dt, **options)


def test_reflected_brownian_motion_is_folded():
    ends = run(BROWNIAN, 0.5, 1.0, 0.25, js.Reflecting(low=0.0)).final
    assert stats.kstest(ends, stats.foldnorm(0.5).cdf).pvalue > 1e-4


@long
def test_a_step_may_cross_the_box_many_times():
    ends = run(js.SDE(0.0, 30.0), 2.5, 1.0, 0.5, js.Reflecting(2.0, 3.0)).final
    assert stats.kstest(ends, stats.uniform(2, 1).cdf).pvalue > 1e-4


@long
def test_sedimentation():
    ends = np.asarray(run(js.SDE(-1.0, 1.0), 0.5, 15.0, 0.002, js.Reflecting(low=0.0)).final, float)
    assert_within(ends.mean(), 0.5, 0.5 / N**0.5, bias=0.002)


@long
def test_correlated_noise_leaves_a_box_uniform():
    model = js.SDE(0.0, [[1.0, 0.0], [0.8, 0.6]])
    ends = run(model, [0.5, 0.5], 3.0, 0.0005, js.Reflecting(0.0, 1.0, axis=[0, 1])).final
    assert 0 <= ends.min() <= ends.max() <= 1
    # Plain mirroring would give a correlation of 0.5.
    assert_within(np.corrcoef(ends.T)[0, 1], 0, N**-0.5, bias=0.01)


@long
def test_absorption():
    found = run(BROWNIAN, 1.0, 2.0, 0.25, js.Absorbing(low=0.0), js.Paths())
    is_absorbed = found.stop_time < np.inf
    assert_within(is_absorbed.mean(), special.erfc(0.5), 0.5 / N**0.5)
    np.testing.assert_array_equal(found.x == 0, found.t[:, None] >= found.stop_time)
    assert_within(found.final.mean(), 1, found.final.std() / N**0.5)


@long
def test_one_wall_of_each_kind():
    walls = [js.Reflecting(low=0.0), js.Absorbing(high=1.0)]
    time = run(BROWNIAN, 0.5, 100.0, 0.005, walls).stop_time
    assert_within(time.mean(), 0.75, time.std() / N**0.5)


@long
def test_velocity_on_a_tilted_ring():
    def force(x):
        return 0.8 - jnp.sin(x)

    ring = js.Periodic(0.0, 2 * np.pi)
    found = run(js.SDE(force, 1.0), 1.0, 40.0, 0.01, ring, js.Expectation(force))
    assert_within(found.result.mean, 0.419115340265, found.result.stderr, bias=0.002)
    assert 0 <= found.final.min() <= found.final.max() <= 2 * np.pi


@long
def test_only_the_named_axis_wraps():
    ends = run(js.SDE(1.0, 0.0), [7.5, 7.5], 2.0, 0.25, js.Periodic(0.0, 1.0, axis=1), n_paths=1)
    np.testing.assert_allclose(ends.final, [[9.5, 0.5]])


@pytest.mark.parametrize(
    ("boundary", "x0", "message"),
    [
        (js.Reflecting, 0.0, "as in Reflecting"),
        ("periodic", 0.0, "as in Reflecting"),
        (js.Reflecting(low=1.0), 0.0, "beyond a reflecting wall"),
        (js.Reflecting(low=0.0), [1.0, 1.0], "needs an `axis`"),
        (js.Absorbing(low=0.0, axis=2), [1.0, 1.0], "axis"),
        ([js.Absorbing(low=0.0), js.Periodic(0.0, 2.0)], 1.0, "two boundaries"),
        ([js.Absorbing(low=2.0), js.Reflecting(high=1.0)], 1.0, "no room"),
    ],
)
def test_a_bad_boundary_is_refused(boundary, x0, message):
    with pytest.raises(ValueError, match=message):
        run(BROWNIAN, x0, 1.0, 0.5, boundary)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (js.Reflecting, "needs `low`"),
        (lambda: js.Periodic(0.0), "needs both"),
        (lambda: js.Absorbing(1.0, 0.0), "not below"),
    ],
)
def test_bad_limits_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@long
def test_estimates_ignore_paths_that_have_stopped():
    found = run(
        js.catalog.Wiener(1.0, 0.5), 0.0, 5.0, 0.01, js.Absorbing(high=1.0), js.Paths(), 500
    )
    fit = js.fit(js.catalog.Wiener(), found)
    assert_within(fit.params["mu"], 1, fit.stderr["mu"], bias=0.01)
    assert_within(fit.params["sigma"], 0.5, fit.stderr["sigma"], bias=0.005)


@pytest.mark.parametrize("boundary", [js.Absorbing(high=1.0), js.Periodic(0.0, 1.0)])
def test_a_streamed_estimate_refuses_what_it_would_misread(boundary):
    with pytest.raises(ValueError, match="as motion"):
        run(BROWNIAN, 0.5, 1.0, 0.01, boundary, js.KramersMoyal(5, (0, 1)))
