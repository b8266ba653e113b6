"""The accumulator: chunks, merges, mapped files and simulations give the result of one call."""

import pickle
import shutil
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsde as js
from benchmarks.timing import cost_of
from jaxsde.ensemble import tiles
from jaxsde.moments import accumulator
from jaxsde.series import block
from tests.records import assert_same, ou
from tests.reference import assert_within

SETTINGS = {"bins": np.linspace(-2, 2, 6), "lags": 3, "degree": 1}
X = ou(600, 0.05)
X[[50, 51, 300]] = np.nan
T = np.cumsum(np.random.default_rng(1).uniform(0.02, 0.08, 600)) + 100 * (np.arange(600) >= 400)
OU = js.SDE(lambda x: -x, 1.0)


@pytest.fixture(autouse=True, scope="module")
def _small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(accumulator, "_LEAST_BATCH", 20)
        yield


@given(cuts=st.lists(st.integers(0, 600) | st.integers(395, 405), max_size=12).map(sorted))
@settings(max_examples=40)
def test_any_chunks_give_the_result_of_the_whole(cuts):
    regular = js.KramersMoyal(dt=0.05, windows=[0, 9, 40], **SETTINGS)
    irregular = js.KramersMoyal(max_gap=1, **SETTINGS)
    for x, t in zip(np.split(X, cuts), np.split(T, cuts), strict=True):
        regular.add(x)
        irregular.add(x, t=t)
    assert_same(regular.result(), js.kramers_moyal(X, dt=0.05, windows=[0, 9, 40], **SETTINGS))
    assert_same(irregular.result(), js.kramers_moyal(X, t=T, max_gap=1, **SETTINGS))
    assert irregular.result().n_breaks == 1


@pytest.mark.parametrize("dt", [None, 0.05])
def test_pandas_chunks_keep_their_holes(dt):
    series = pd.Series(X, pd.date_range("2020", periods=600, freq="50ms"))
    stream = js.KramersMoyal(dt=dt, windows=[0, 15, 40], **SETTINGS)
    for chunk in series[:100], series[100:200], series[250:]:
        stream.add(chunk)
    series.iloc[200:250] = np.nan
    assert_same(stream.result(), js.kramers_moyal(series, windows=[0, 15, 40], **SETTINGS))


def test_lists_and_merged_accumulators_are_separate_records():
    expected = js.kramers_moyal([X[:200], X[200:400], X[400:]], dt=0.05, **SETTINGS)
    a, b, empty = (js.KramersMoyal(dt=0.05, **SETTINGS) for _ in range(3))
    a.add(X[:200])
    b.add([X[200:400]]).add(X[400:])
    b = pickle.loads(pickle.dumps(b))  # As from a worker process.
    assert_same(empty.merge(a).merge(b).result(), expected)
    assert_same(b.merge(a).result(), expected)
    assert_same(a.add(X[200:]).result(), js.kramers_moyal(X, dt=0.05, **SETTINGS))


def test_a_refused_chunk_loses_nothing():
    stream = js.KramersMoyal(**SETTINGS).add(X[:300], t=T[:300])
    for chunk, t, message in [
        (X[300:], T[300:] - 1, "Times must increase"),
        (np.append(X[300:-1], np.inf), T[300:], "infinite value in row 299"),
        (np.ones((5, 2)), T[300:305], "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.add(chunk, t=t)
    stream.result()
    assert_same(stream.add(X[300:], t=T[300:]).result(), js.kramers_moyal(X, t=T, **SETTINGS))


def test_errors():
    with pytest.raises(ValueError, match="nothing has been added"):
        js.KramersMoyal(dt=1, **SETTINGS).result()
    with pytest.raises(ValueError, match="give the edges"):
        js.KramersMoyal(40, dt=1).add(X)
    with pytest.raises(ValueError, match="merge only if"):
        js.KramersMoyal(4, (0, 1), dt=1).add(X).merge(js.KramersMoyal(4, (0, 2), dt=1).add(X))
    dates = pd.date_range("2020", periods=600, freq="s")
    early, late = (js.KramersMoyal(windows=[0, 300], **SETTINGS) for _ in range(2))
    with pytest.raises(ValueError, match="different first dates"):
        early.add(X[:300], t=dates[:300]).merge(late.add(X[300:], t=dates[300:]))
    with pytest.raises(ValueError, match="Leave out its dt"):
        js.simulate(OU, 0.0, 1.0, 0.01, key=0, record=js.KramersMoyal(dt=1, **SETTINGS))
    with pytest.raises(ValueError, match="beyond the record"):
        js.simulate(OU, 0.0, 0.02, 0.01, key=0, record=js.KramersMoyal(**SETTINGS))


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_mapped_file(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(block, "_LARGE_MAP_BYTES", 0)
    x = ou(12_000, 0.05)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    if mode != "r":
        mapped[5] = x[5] = 0.25  # Releasing pages must not undo this.
    assert_same(js.kramers_moyal(mapped, dt=0.05), js.kramers_moyal(x, dt=0.05))
    assert mapped[5] == x[5]


@pytest.mark.long
@pytest.mark.parametrize("source", ["chunks", "file"])
def test_a_billion_samples_need_less_than_a_gigabyte(source):
    if source == "file" and shutil.disk_usage(tempfile.gettempdir()).free < 3e9:
        pytest.skip("needs 2 GB of disk")
    report = cost_of("benchmarks.streaming", source)
    assert report["increments"] == 10**9 - 1
    assert report["peak_bytes"] < 1e9


@pytest.mark.parametrize(
    "others", [{}, pytest.param({"each step": js.Moments()}, marks=pytest.mark.long)]
)
def test_the_recorder_gives_the_result_of_the_stored_paths(monkeypatch, others):
    monkeypatch.setattr(tiles, "_CPU_TILE_ELEMENTS", 64)  # So that tiles are merged.
    settings = SETTINGS | {"windows": 3}
    record = {"km": js.KramersMoyal(every=2, **settings), "paths": js.Paths(2)} | others
    model = js.SDE(lambda x: -x, [[1, 0], [0.5, 0.5]])
    with jax.enable_x64(True):
        run = js.simulate(model, [0, 0], 85.015, 0.01, n_paths=128, key=0, t0=1.0, record=record)
    assert run["km"].count.sum() + run["km"].n_outside == 128 * 4200
    assert_same(run["km"], js.kramers_moyal(run, **settings), rtol=1e-7)


def test_the_recorder_follows_fine_steps_far_from_zero():
    model = js.SDE(lambda x: 101_325 - x, 0.01)
    record = js.KramersMoyal([101_324, 101_326], lags=1)
    run = js.simulate(model, 101_325.0, 100.0, 0.01, key=0, record=record)
    assert run.final.dtype == np.float32
    assert run.result.count.tolist() == [10_000]
    assert_within(run.result.d2, 0.5e-4, run.result.d2_stderr)


@pytest.mark.long
def test_the_recorder_under_grad_and_after_a_failure():
    record = js.KramersMoyal([-9, 9], lags=2)

    def d2(sigma, n_paths=50):
        model = js.SDE(0.0, lambda x, sigma: sigma, {"sigma": sigma})
        km = js.simulate(model, 0.0, 1.0, 0.01, n_paths=n_paths, key=0, record=record).result
        return km.d2[0], km

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        (value, km), slope = jax.jit(jax.value_and_grad(d2, has_aux=True))(0.5)
    assert km.count.tolist() == [5000]
    assert_within(value, 0.125, km.d2_stderr[0])
    assert slope == pytest.approx(4 * float(value), rel=1e-3)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.eval_shape(lambda sigma: d2(sigma, 10**6), 0.5)
    with pytest.warns(js.FailedPathsWarning):
        run = js.simulate(js.SDE(jnp.square, 0.1), 5.0, 1.0, 0.01, key=0, record=record)
    assert np.isnan(run.result.drift).all()
