"""The data layer, seen through `kramers_moyal`: all forms of one record give one result."""

import datetime

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxsde as js
from jaxsde.series.read import read_series
from jaxsde.series.sampling import TimeReader
from tests.records import assert_same, ou, ou_at
from tests.reference import assert_within

N, DT = 3000, 0.05
X = ou(N, DT)
EDGES = np.linspace(-2, 2, 9)
ROWS = np.arange(N)
DATES = pd.date_range("2021-03-28", periods=N, freq="50ms")


def estimate(data, **arguments):
    return js.kramers_moyal(data, **{"bins": EDGES, "lags": 3, "degree": 1} | arguments)


@pytest.mark.parametrize(
    ("data", "arguments"),
    [
        (X.tolist(), {"dt": DT}),
        ([X], {"dt": DT}),
        ((X[:0], X, X[:1]), {"dt": DT}),
        (np.repeat(X, 2)[::2], {"dt": DT}),
        (X.astype(">f8"), {"dt": DT}),
        (np.ma.masked_array(X), {"dt": DT}),
        (X, {"dt": datetime.timedelta(milliseconds=50)}),
        (X, {"dt": pd.Timedelta("3min"), "time_unit": "h"}),
        (X, {"t": ROWS * DT}),
        (X, {"t": 1.7e9 + ROWS * DT}),
        (X, {"t": DATES}),
        (X, {"t": pd.Series(DATES.tz_localize("UTC"))}),
        (X, {"t": list(DATES.to_pydatetime())}),
        (pd.Series(X), {"dt": DT}),
        (pd.Series(X, dtype="Float64"), {"dt": DT}),
        (pd.Series(X, ROWS * DT), {}),
        (pd.Series(X, DATES), {}),
        (pd.Series(X, DATES), {"dt": DT}),
        (pd.Series(X, DATES - DATES[0]), {}),
        (pd.Series(X, pd.period_range("1800", periods=N, freq="M")), {"dt": DT}),
        (pd.Series(X, [f"row {i}" for i in ROWS]), {"dt": DT}),
        # The clocks go forward in this night.
        (
            pd.Series(X, pd.date_range("2021-03-27", periods=N, freq="3min", tz="CET")),
            {"time_unit": "h"},
        ),
    ],
)
def test_forms_of_a_regular_record(data, arguments):
    assert_same(estimate(data, **arguments), estimate(X, dt=DT), rtol=1e-8)


def test_unix_times_in_nanoseconds_keep_their_digits():
    t = 1_700_000_000_000_000_000 + ROWS * 50
    assert_same(estimate(X, t=t), estimate(X, dt=50))
    assert_same(estimate(X, t=t.astype("M8[ns]"), time_unit="us"), estimate(X, dt=DT))


def test_dataframe_columns_are_components():
    x = ou(N, DT, shape=(2,))
    assert_same(estimate(pd.DataFrame(x, DATES)), estimate(x, dt=DT))


def test_int16_does_not_wrap_around():
    x = np.tile(np.int16([-30000, 30000]), 50)
    km = js.kramers_moyal(x, dt=1, bins=[-40000, 0, 40000], lags=1)
    np.testing.assert_array_equal(km.drift, [60000, -60000])
    np.testing.assert_array_equal(km.d2, [1.8e9, 1.8e9])


@pytest.mark.parametrize(
    "data",
    [
        [0, 1, np.nan, 5, 7],
        np.ma.masked_array([0, 1, 999, 5, 7], [0, 0, 1, 0, 0]),
        pd.Series([0, 1, None, 5, 7], dtype="Int64"),
        pd.Series([0, 1, np.nan, 5, 7]).dropna(),
        [np.array([0, 1]), np.array([5, 7])],
    ],
)
def test_no_increment_crosses_a_gap(data):
    km = js.kramers_moyal(data, dt=1)
    assert km.count.sum() == 2
    np.testing.assert_array_equal(km.drift[km.count > 0], [1, 2])


def test_forms_of_a_record_with_holes():
    is_kept = np.ones(N, bool)
    is_kept[500:600] = is_kept[1000:1040] = False
    gapped, segments = np.where(is_kept, X, np.nan), [X[:500], X[600:1000], X[1040:]]
    expected = estimate(gapped, dt=DT)
    assert_same(estimate(segments, dt=DT), expected)
    assert_same(estimate(segments, t=[np.arange(len(each)) * DT for each in segments]), expected)
    assert_same(estimate(pd.Series(gapped, DATES).dropna(), dt=DT), expected)
    assert_same(estimate([segments[0], pd.Series(gapped[600:]).dropna()], dt=DT), expected)
    from_times = estimate(X[is_kept], t=ROWS[is_kept] * DT)
    assert_same(from_times, expected)
    assert from_times.n_breaks == 2
    assert estimate(X[is_kept], t=ROWS[is_kept] * DT, max_gap=3.0).n_breaks == 1


def test_one_missing_component_makes_a_gap():
    x = ou(N, DT, shape=(2,))
    x[100, 1] = np.nan
    assert_same(estimate(x, dt=DT), estimate([x[:100], x[101:]], dt=DT))


def test_many_short_segments():
    km = js.kramers_moyal(list(ou(100, 0.01, shape=(10_000,)).T), dt=0.01)
    assert km.count.sum() == 990_000
    assert_within(km.drift, -km.x, km.drift_stderr)
    assert_within(km.d2, 0.5, km.d2_stderr)
    fit = km.polynomial()
    assert fit["drift"]["x"].value == pytest.approx(-1, abs=0.06)
    assert fit["d2"]["1"].value == pytest.approx(0.5, abs=0.004)


def test_irregular_sampling_uses_each_real_interval():
    # Bursts and pauses: the mean interval would give neither drift nor noise.
    rng = np.random.default_rng(0)
    t = np.cumsum(np.where(rng.random(16_000) < 0.5, 0.02, 0.2) * rng.uniform(0.5, 1.5, 16_000))
    km = js.kramers_moyal(ou_at(t), t=t, bins=8)
    assert_within(km.drift, -km.x, km.drift_stderr)
    assert_within(km.d2, 0.5, km.d2_stderr)
    steady = js.kramers_moyal(3 * t, t=t)
    np.testing.assert_allclose(steady.drift, 3)


def test_runs_are_read_with_their_own_times():
    t0, record = 1e9, js.Paths(5)
    run = js.simulate(
        js.SDE(lambda x: -x, 1.0), 0.0, t0 + 10.025, 0.01, n_paths=8, key=0, t0=t0, record=record
    )
    paths = list(np.asarray(run.x)[:-1].T)  # The last interval is short.
    assert_same(estimate(run), estimate(paths, dt=DT))
    assert_same(estimate(run, dt=DT), estimate(paths, dt=DT))
    with pytest.raises(ValueError, match=r"0\.05 apart"):
        estimate(run, dt=0.01)


def test_jax_arrays_give_numpy_float64():
    km = estimate(jnp.asarray(X), dt=DT)
    assert type(km.drift) is np.ndarray
    assert_same(km, estimate(X.astype(np.float32).astype(float), dt=DT))


def test_the_data_are_not_changed():
    x = np.append(X, 1e9)
    x.flags.writeable = False
    assert js.kramers_moyal(x, dt=DT).n_outliers == 1


@given(
    lengths=st.lists(st.sampled_from([0, 1, 2, 7, 2**14]), min_size=1, max_size=5).filter(any),
    start=st.integers(0, 2**15),
    length=st.integers(1, 2**15),
)
def test_any_piece_is_a_part_of_the_segments_joined_by_gaps(lengths, start, length):
    segments = [np.arange(n) + 0.5 * i for i, n in enumerate(lengths)]
    series = read_series(segments, 1.0, None, TimeReader())
    whole = np.concatenate([np.append(each, np.nan) for each in segments if len(each)])
    start %= len(whole)
    expected = np.append(whole, np.full(length, np.nan))[start : start + length]
    np.testing.assert_array_equal(series.piece(start, length).x[0], expected)


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        ([1, 2, 3, 4], {"t": [0, 1, 3, 2]}, "decreases in row 3"),
        ([1, 2, 3, 4], {"t": [0, 1, 1, 2]}, "repeats in row 2"),
        ([1, 2, 3], {"t": np.uint8([5, 4, 6])}, "decreases in row 1"),
        ([X[:3], X[:3]], {"t": [[0, 1, 2], [0, 2, 1]]}, "row 2 of segment 1"),
        (pd.Series(X, DATES[::-1]), {}, "decreases in row 1"),
        (pd.concat([pd.Series(X), pd.Series(X)]), {"dt": 1}, "row 3000.*as a list"),
        ([1, 2, 3], {"t": [0, np.nan, 2]}, "time is missing in row 1"),
        ([1, 2, 3], {"t": [0, 1]}, "3 samples"),
        ([1, 2, 3], {"t": ["a", "b", "c"]}, "Times must be numbers"),
        (X, {}, "Give the sampling interval"),
        (pd.Series(X), {}, "Give the sampling interval"),
        (X, {"dt": 1, "t": ROWS}, "not both"),
        (X, {"dt": 0}, "dt must be positive"),
        (X, {"dt": np.nan}, "dt must be one finite number"),
        (X, {"dt": 1, "time_unit": "fortnight"}, "time_unit"),
        (pd.Series(X, np.cumsum(np.abs(X))), {"dt": 1}, "not evenly spaced"),
        (np.insert(X, 7, np.inf), {"dt": 1}, "infinite value in row 7"),
        ([X, np.insert(X, 7, -np.inf)], {"dt": 1}, "infinite value in row 7 of segment 1"),
        (X + 0j, {"dt": 1}, "real numbers"),
        (pd.DataFrame({"when": DATES, "x": X}), {"dt": 1}, "column 'when'"),
        (np.zeros((5, 4, 3)), {"dt": 1}, r"\(samples, components\)"),
        (np.stack([X, X]), {"dt": 1}, "first axis"),
        ([X, np.stack([X, X], 1)], {"dt": 1}, "segment 1 have shape"),
        (np.stack([X, X], 1).tolist(), {"dt": 1}, "rows or segments"),
        ([], {"dt": 1}, "Too few samples"),
    ],
)
def test_bad_data_get_an_error_that_names_the_cause(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        js.kramers_moyal(data, **arguments)
