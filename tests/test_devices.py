"""Several devices in one process give what one gives."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import Mesh, PartitionSpec

import jaxsde as js
from jaxsde.ensemble import tiles
from jaxsde.fitting import record as fit_record
from jaxsde.moments import passes
from jaxsde.numerics import devices as device_choice
from jaxsde.numerics import machine
from tests.records import cir

long = pytest.mark.long
CPUS = jax.devices("cpu")
OU = js.catalog.OU()
STATISTICS = {"m": js.Moments(5), "law": js.Histogram(8, (-2, 2))}


def assert_same(found, expected, tolerance=2e-5):
    def compare(a, b):
        np.testing.assert_allclose(np.asarray(a, float), b, rtol=tolerance, atol=tolerance)

    jax.tree.map(compare, found, expected)


def test_paths_are_the_same_on_any_devices():
    model = js.catalog.OU(mu=jax.device_put(jnp.ones(()), CPUS[1]))
    record = {"x": js.Paths(), **STATISTICS}
    one, *others = (
        js.simulate(model, 0.0, 1, 0.1, n_paths=100, key=0, record=record, devices=devices)
        for devices in (CPUS[:1], CPUS[:3], CPUS[2:3])
    )
    for other in others:
        np.testing.assert_array_equal(other.x, one.x)
        np.testing.assert_array_equal(other["law"].counts, one["law"].counts)
        exact = np.asarray(one.x, float)[::5].var(axis=1, ddof=1)
        np.testing.assert_allclose(other["m"].variance, exact, rtol=1e-5)
    assert others[1].final.device == CPUS[2]


def test_paths_that_divide_evenly_stay_on_their_devices():
    run = js.simulate(OU, 0.0, 1, 0.1, n_paths=8, key=0, devices=CPUS)
    assert [shard.data.shape for shard in run.x.addressable_shards] == [(11, 2)] * 4


N = 46
CASES = {
    "fewer paths than devices": {"n_paths": 2},
    "one path without an axis": {"n_paths": None},
    "pairs": {"antithetic": True, "first_path": 2**32 - 10},
    "a start and a parameter for each path": {
        "model": OU.with_params(mu=js.PerPath(np.arange(N * 1.0))),
        "x0": js.PerPath(np.arange(2.0 * N).reshape(N, 2)),
    },
    "random starts and a sweep": {"x0": jax.random.normal, "sweep": {"mu": [0.0, 1.0, 2.0]}},
    "increments": {"increments": np.random.default_rng(0).normal(0, 0.3, (10, N))},
    "stops": {"record": {"exit": js.FirstPassage(above=0.3, stop=True), "top": js.Extremes()}},
    "failures": {"model": js.SDE(lambda x: x**7, 1.0), "x0": 0.8},
}


@long
@pytest.mark.filterwarnings("ignore::jaxsde.FailedPathsWarning")
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["concrete", "jit"])
@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_run_shards(case, transform):
    defaults = {"model": OU, "x0": 0.0, "n_paths": N, "record": {"x": js.Paths(5), **STATISTICS}}

    def run(devices):
        return js.simulate(t_end=1.0, dt=0.1, key=0, devices=devices, **defaults | CASES[case])

    found, expected = transform(lambda: run(CPUS))(), run(CPUS[:1])
    assert found.failure_report == expected.failure_report
    assert (case == "failures") == bool(np.any(expected.n_failed))
    assert_same(found, expected)


@long
def test_a_sharded_gradient_is_the_exact_one():
    def mean(model):
        options = {"n_paths": 103, "key": 0, "record": js.Moments(None), "devices": CPUS}
        return js.simulate(model, 1.0, 1.0, 0.1, **options).result.mean

    assert "all_gather" in str(jax.make_jaxpr(mean)(OU))
    assert jax.grad(mean)(OU).params["mu"] == pytest.approx(1 - 0.9**10, rel=1e-5)


@long
def test_a_run_inside_the_callers_own_shard_map():
    def final(mu):
        model = OU.with_params(mu=mu[0])
        return js.simulate(model, 0.0, 1, 0.1, n_paths=3, key=0, record=js.Final()).final[None]

    spec, mus = PartitionSpec("i"), jnp.arange(4.0)
    options = {"in_specs": spec, "out_specs": spec, "check_vma": False}
    found = jax.jit(jax.shard_map(final, mesh=Mesh(np.array(CPUS), "i"), **options))(mus)
    assert_same(found[3], final(mus[3:])[0])


@given(st.integers(1, 2**40), st.integers(1, 4), st.booleans())
def test_tiles_cover_each_path_once(n_units, n_devices, antithetic):
    class Paths:
        unit, width, n_values, stoppers, jumps = 1 + antithetic, 1, 1, (), None
        n_paths = n_units * unit

    clock = js.ensemble.clock.Clock.between(0, 1, 0.01)
    tiling = tiles.Tiling.of(Paths, [], clock, tuple(CPUS[:n_devices]))
    assert tiling.tile(0).paths.start == 0
    assert tiling.tile(tiling.n_tiles - 1).paths.stop == Paths.n_paths
    for i in {0, tiling.n_tiles // 2, tiling.cut.n_even - 1, tiling.n_tiles - 1}:
        paths, devices = tiling.tile(i)
        assert paths
        assert paths.stop == tiling.paths_before(i + 1)
        assert len(paths) % (len(devices) * Paths.unit) == 0


def test_by_default_all_local_accelerators_that_the_work_keeps_busy(monkeypatch):
    class Accelerator:
        platform, client = "gpu", "cpu"

    monkeypatch.setattr(device_choice, "default_device", Accelerator)
    limits = {"most_on_host": 10, "least_for_each": 100}
    with jax.default_device(None):
        chosen = [device_choice.devices_for(None, work, **limits) for work in (10, 250, 10**6)]
    assert chosen == [tuple(CPUS[:n]) for n in (1, 2, 4)]


def test_ends_that_do_not_fit_are_left_out(monkeypatch):
    def run(**options):
        return js.simulate(js.SDE(0.0, 1.0), 0.0, 1.0, 1.0, n_paths=10**7, key=0, **options)

    monkeypatch.setattr(machine, "available_memory", lambda device: 10**8)
    streamed = run(record=js.Moments(None))
    assert abs(streamed.result.variance - 1) < 4.5 * (2 / 10**7) ** 0.5
    assert streamed.n_failed == 0
    assert "final not kept; no path failed" in repr(streamed)
    with pytest.raises(AttributeError, match="did not fit in memory"):
        _ = streamed.final
    for options in {"record": js.Final()}, {"record": js.Moments(None), "keep_final": True}:
        with pytest.raises(MemoryError, match="Record only statistics"):
            run(**options)


@long
def test_failures_are_reported_without_the_ends():
    model, starts = js.SDE(lambda x: x**3, 0.0), js.PerPath([0.0, 9.0])
    with pytest.warns(js.FailedPathsWarning, match="1 of 2 paths failed, the first at t = 2"):
        run = js.simulate(model, starts, 10.0, 0.5, key=0, record=js.Moments(), keep_final=False)
    assert np.isnan(run.result.mean[-1])


@long
def test_paths_past_an_accelerators_memory_run_in_batches(monkeypatch):
    def run():
        return js.simulate(OU, 0.0, 1.0, 0.1, n_paths=1000, key=0, record=js.Paths(5))

    def available(device):
        return 10**5 if device else 10**10

    expected, sizes, tasks_of = run(), [], tiles.Tiling.tasks_of

    def spy(tiling, tile, values):
        sizes.append(len(tile.paths))
        return tasks_of(tiling, tile, values)

    monkeypatch.setattr(tiles, "is_cpu", lambda devices: False)
    monkeypatch.setattr(
        js.ensemble.plan, "_ACCELERATOR", js.ensemble.plan._CPU._replace(least_even_block=np.inf)
    )
    monkeypatch.setattr(machine, "available_memory", available)
    monkeypatch.setattr(machine, "_NEGLIGIBLE_BYTES", 0)
    monkeypatch.setattr(tiles.Tiling, "tasks_of", spy)
    assert_same(run(), expected)
    assert sizes == [250] * 4


@long
@pytest.mark.parametrize("lags", [1, 3])
def test_kramers_moyal_sums_shard(lags, monkeypatch):
    monkeypatch.setattr(passes, "_CPU_PIECE", 2**13)
    x, options = (
        cir(100_003, 0.01),
        {"bins": np.linspace(0, 3, 9), "lags": lags, "degree": min(lags - 1, 2) or None},
    )
    x[[2**13, 50_000]] = np.nan
    expected = js.kramers_moyal(x, 0.01, **options)
    stream = js.KramersMoyal(dt=0.01, devices=CPUS[:3], **options).add(x[:60_000]).add(x[60_000:])
    with jax.enable_x64(True):
        traced = jax.jit(lambda x: js.kramers_moyal(x, 0.01, devices=CPUS[:3], **options))(x)
    for found in js.kramers_moyal(x, 0.01, devices=CPUS[:3], **options), stream.result(), traced:
        np.testing.assert_array_equal(found.count, expected.count)
        for name in "drift", "d2", "drift_stderr":
            assert_same(getattr(found, name), getattr(expected, name), 1e-9)


@long
def test_the_kramers_moyal_recorder_shards():
    record = js.KramersMoyal(4, (-1, 1), lags=1)
    run = js.simulate(
        OU, 0.0, 5, 0.1, n_paths=64, key=0, record={"km": record, "x": js.Paths()}, devices=CPUS
    )
    expected = js.kramers_moyal(run, bins=4, range=(-1, 1), lags=1)
    np.testing.assert_array_equal(run["km"].count, expected.count)
    assert_same(run["km"].d2, expected.d2)


@long
def test_the_likelihood_shards(monkeypatch):
    monkeypatch.setattr(fit_record, "_CPU_PIECE", 2**12)
    x, dt, model = cir(30_001, 0.01), 0.01, js.catalog.OU(1.0, 1.0, 1.0)
    x[7] = np.nan
    steps, starts = (each[np.isfinite(np.diff(x))] for each in (np.diff(x), x[:-1]))
    residuals = steps - (1 - starts) * dt
    exact = -(residuals**2 / dt + np.log(2 * np.pi * dt)).sum() / 2
    options = {"dt": dt, "likelihood": "euler", "devices": CPUS[:3]}
    assert js.log_likelihood(model, x, **options) == pytest.approx(exact, rel=1e-12)
    slopes = jax.grad(lambda model: js.log_likelihood(model, x, **options))(model)
    assert slopes.params["mu"] == pytest.approx(residuals.sum(), rel=1e-3)

    kappa, fit = -np.polyfit(starts, steps, 1)[0] / dt, js.fit(model, x, **options)
    assert fit.params["kappa"] == pytest.approx(kappa, abs=1e-3 * fit.stderr["kappa"])
    assert fit.count == len(steps)
    assert_same(fit.residuals, js.fit(model, x, dt, likelihood="euler").residuals, 1e-4)
    with jax.enable_x64(True):
        traced = jax.jit(lambda x: js.fit(model, x, **options).params["kappa"])(x)
    assert float(traced) == pytest.approx(kappa, abs=1e-3 * fit.stderr["kappa"])
    descended = js.fit(model, x, optimizer=optax.lbfgs(), max_steps=30, polish=False, **options)
    assert descended.params["kappa"] == pytest.approx(kappa, abs=0.05 * fit.stderr["kappa"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": []}, "list of JAX devices"),
        ({"devices": CPUS[:1] * 2}, "a device twice"),
        ({"keep_final": False}, "needs recorders that sum over the paths"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        js.simulate(OU, 0.0, 1.0, 0.1, n_paths=4, key=0, **options)
