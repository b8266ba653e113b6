"""Passage times, against closed forms and the backward equation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import jaxsde as js
from jaxsde.ensemble import plan, transformed
from jaxsde.ensemble.pace import Pace
from jaxsde.ensemble.tiles import Tile
from tests.reference import assert_within

long = pytest.mark.long
DRIFTING = js.catalog.Wiener(0.5, 1.0)
WELL = js.catalog.DoubleWell()
# For a CPU, LLVM takes exponentially long over a full block with several outputs.
SHORT_ACCELERATOR_BLOCKS = plan._ACCELERATOR._replace(inline_block=4)


def run(model, x0, t_end, dt, n_paths, *, boundary=None, scheme="euler", **target):
    options = {"n_paths": n_paths, "key": 0, "boundary": boundary, "scheme": scheme}
    return js.simulate(model, x0, t_end, dt, record=js.FirstPassage(**target), **options)


def test_brownian_passage():
    n = 200_000
    found = run(DRIFTING, 0.0, 300.0, 0.02, n, above=1.0, stop=True)
    result, time = found.result, found.result.time
    assert_within(result.mean, 2, result.stderr)
    assert_within(time.var(), 8, ((time - 2) ** 2).std() / n**0.5)
    assert_within(1 - result.survival(1.5), 0.627133729544, (0.63 * 0.37 / n) ** 0.5)
    density = (result.survival(1.4) - result.survival(1.6)) / 0.2
    assert_within(density, 0.212679375072, (0.213 / 0.2 / n) ** 0.5, bias=5e-4)
    np.testing.assert_array_equal(found.final, 1)
    np.testing.assert_array_equal(found.stop_time, time)


@long
@pytest.mark.parametrize(("level", "truth"), [(0.0, 18.4261584524), (1.0, 41.0342802687)])
def test_double_well_passage(level, truth):
    result = run(WELL, -1.0, 2000.0, 0.01, 2**18, above=level, stop=True).result
    # Euler's own error at this step is about 0.7%.
    assert_within(result.mean, truth, result.stderr, bias=0.007 * truth)
    result = run(WELL, -1.0, 2000.0, 0.01, 2**18, above=level, stop=True, scheme="heun").result
    assert_within(result.mean, truth, result.stderr)


@long
def test_without_the_bridge_a_passage_is_late():
    result = run(WELL, -1.0, 2000.0, 0.01, 2**17, above=0.0, stop=True, bridge=False).result
    assert 1.04 < result.mean / 18.4261584524 < 1.09


def test_paths_go_on_and_censored_ones_stay_visible():
    n = 50_000
    found = run(DRIFTING, 0.0, 1.5, 0.25, n, above=1.0)
    plain = js.simulate(DRIFTING, 0.0, 1.5, 0.25, n_paths=n, key=0, record=js.Final())
    np.testing.assert_allclose(found.final, plain.final, atol=1e-6)
    result = found.result
    # The bridge is exact for a constant drift, however long the steps.
    assert_within(result.censored.mean(), 1 - 0.627133729544, (0.63 * 0.37 / n) ** 0.5)
    assert result.mean == np.inf
    assert result.restricted_mean == pytest.approx(np.minimum(result.time, 1.5).mean())
    assert np.isnan(result.survival(2.0))
    assert f"{result.censored.sum():,} of 50,000 paths did not arrive" in repr(found)
    assert len(result.plot().lines) == 1


@long
def test_a_run_ends_once_all_have_stopped():
    found = run(js.SDE(1.0, 0.0), js.PerPath([0.0, 0.55, 3.0]), 1e11, 0.1, 3, above=1.0, stop=True)
    np.testing.assert_allclose(found.result.time, [1.0, 0.45, 0.0], atol=1e-6)
    np.testing.assert_array_equal(found.final, [1, 1, 3])


@long
def test_two_levels():
    n = 200_000
    found = run(js.SDE(0.0, 1.0), 0.0, 100.0, 0.02, n, below=-1.0, above=2.0, stop=True)
    assert_within(found.result.mean, 2, found.result.stderr)
    assert_within((found.final == 2).mean(), 1 / 3, (2 / 9 / n) ** 0.5)
    assert set(np.unique(found.final)) == {-1, 2}


@long
@pytest.mark.parametrize(
    ("region", "d", "truth"),
    [
        (lambda x: x @ x > 1, 3, 1 / 3),
        (lambda x: jnp.linalg.norm(x - 1e-9) >= 1, 2, 1 / 2),
        (lambda x: (abs(x) > 1).any(), 2, 0.5893708),  # The torsion function of a square.
        (lambda x: ~((x[0] + x[1] < 2) & (x[0] + x[1] > -1)), 2, 1),
    ],
)
def test_leaving_a_region(region, d, truth):
    found = run(js.SDE(0.0, 1.0), np.zeros(d), 100.0, 0.004, 10**5, region=region, stop=True)
    # Without the bridge these would be 5 to 8% long.
    assert_within(found.result.mean, truth, found.result.stderr, bias=0.004 * truth)
    assert jax.vmap(region)(found.final).mean() > 0.999
    assert jax.vmap(region)(0.98 * found.final).mean() < 0.001


@long
def test_a_level_that_moves():
    result = run(js.SDE(0.0, 1.0), 0.0, 1.5, 0.25, 10**5, region=lambda x, t: x > 1 - t / 2).result
    assert_within(result.censored.mean(), 1 - 0.627133729544, (0.63 * 0.37 / 10**5) ** 0.5)


@long
def test_one_component_under_correlated_noise():
    model, n = js.SDE([0.0, 0.5], [[1.0, 0.0], [0.6, 0.8]]), 10**5
    found = run(model, [0.0, 0.0], 300.0, 0.05, n, above=1.0, axis=1, stop=True)
    assert stats.kstest(found.result.time, stats.invgauss(2.0).cdf).statistic < 0.01
    # By Wald's identity. It needs the other component to stop where the noise had taken it.
    other = np.asarray(found.final[:, 0], float)
    assert_within(other.mean(), 0, other.std() / n**0.5)


@long
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_units_do_not_matter(scale):
    plain = run(DRIFTING, 0.0, 5.0, 0.1, 1000, above=1.0).result.time
    scaled = run(js.catalog.Wiener(0.5 * scale, scale), 0.0, 5.0, 0.1, 1000, above=scale)
    np.testing.assert_allclose(scaled.result.time, plain, rtol=1e-3)


@long
@pytest.mark.filterwarnings("ignore::jaxsde.FailedPathsWarning")
@settings(max_examples=12)
@given(
    n_paths=st.sampled_from([300, 5001]),
    steps=st.sampled_from([64, 77.5, 400]),
    stop=st.booleans(),
    layout=st.sampled_from(["plain", "short segments", "jit", "accelerator", "recorded"]),
)
def test_a_passage_is_the_same_in_any_layout(n_paths, steps, stop, layout):
    """Paths blow up just after they arrive, often in the same block of steps."""
    model = js.SDE(lambda x: jnp.where(x > 1.2, jnp.nan, 0.5), 1.0)

    def summary(n_paths, **more):
        record = {"passage": js.FirstPassage(below=-2.0, above=1.0, stop=stop), **more}
        found = js.simulate(model, 0.0, steps / 20, 0.05, n_paths=n_paths, key=4, record=record)
        return found["passage"].time, found.final, found.failure_time, found.stop_time

    def accelerator_plan(task, clock, **_):
        return plan.make_plan(task, clock, on_cpu=False, streaming=False)

    with pytest.MonkeyPatch.context() as patch:
        expected = summary(200, paths=js.Paths())
        if layout == "short segments":
            patch.setattr(Pace, "budget", lambda self, n_paths: 20)
        if layout == "accelerator":
            patch.setattr(transformed, "make_plan", accelerator_plan)
            patch.setattr(plan, "_ACCELERATOR", SHORT_ACCELERATOR_BLOCKS)
            n_paths += 1
        if layout in ("jit", "accelerator"):
            found = jax.jit(summary, static_argnums=0)(n_paths)
        else:
            found = summary(n_paths, **({"paths": js.Paths(10)} if layout == "recorded" else {}))
    assert stop == (not np.isnan(expected[1]).any())
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours[:200], theirs, atol=2e-4)


@long
def test_an_accelerator_stops_early_too(monkeypatch):
    expected = run(DRIFTING, 0.0, 1e9, 0.1, 50, above=1.0, stop=True).result.time
    monkeypatch.setattr(Tile, "on_cpu", False)
    monkeypatch.setattr(plan, "_ACCELERATOR", SHORT_ACCELERATOR_BLOCKS)
    found = run(DRIFTING, 0.0, 1e9, 0.1, 50, above=1.0, stop=True).result.time
    np.testing.assert_allclose(found, expected, atol=1e-4)


@long
def test_a_path_that_fails_first_has_no_time():
    model, starts = js.SDE(lambda x: x**3, 0.0), js.PerPath([-9.0, 9.0])
    with pytest.warns(js.FailedPathsWarning, match="1 of 2"):
        found = run(model, starts, 9.0, 0.5, 2, above=10.0, stop=True).result
    assert np.isnan(found.time[0])
    assert np.isnan(found.mean)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({}, "either levels"),
        ({"above": 1.0, "region": lambda x: x > 0}, "either levels"),
        ({"below": 1.0, "above": 0.0}, "no room"),
        ({"above": np.nan}, "above"),
        ({"above": 1.0, "axis": 2}, "axis"),
        ({"region": lambda x: x.sum()}, "True or False"),
        ({"region": lambda x: x > 0}, r"\.any\(\)"),
        ({"region": lambda x: x[2] > 0}, "Indices count from 0"),
        ({"above": 2.0, "boundary": js.Reflecting(high=1.0, axis=0)}, "beyond the boundary"),
    ],
)
def test_a_bad_target_is_refused(target, message):
    with pytest.raises(ValueError, match=message):
        run(DRIFTING, [0.0, 0.0], 1.0, 0.5, 2, **target)
