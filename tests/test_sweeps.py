"""Sweeps and antithetic paths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsde as js
from tests.reference import assert_within

long = pytest.mark.long
OU = js.catalog.OU()
RECORD = {"paths": js.Paths(7), "moments": js.Moments(14), "integral": js.Integral()}


def same(found, expected):
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "x0", "n_values", "options"),
    [
        (OU, 1.0, 3, {"n_paths": 300, "record": js.Final()}),
        *(
            pytest.param(*case, marks=long)
            for case in [
                (OU, 1.0, 67, {"n_paths": 9001, "record": RECORD}),
                (OU, [1.0, 2.0], 1, {"record": RECORD}),
                (OU, 1.0, 5, {"n_paths": 300, "record": js.FirstPassage(below=0.5)}),
                (OU, 1.0, 3, {"n_paths": 900, "boundary": js.Absorbing(low=0.5)}),
                (OU, js.PerPath(np.arange(4.0)), 3, {"scheme": "exact", "antithetic": True}),
                (js.with_colored_noise(OU, 0.1), 1.0, 3, {"n_paths": 10}),
                (js.with_jumps(OU, lambda x, kappa: kappa, 1.0), 1.0, 3, {"n_paths": 10}),
            ]
        ),
    ],
)
def test_a_sweep_equals_its_runs_on_one_key(model, x0, n_values, options):
    sweep = {"kappa": np.linspace(1, 2, n_values), "sigma": np.linspace(1, 0.5, n_values)}
    swept = js.simulate(model, x0, 0.5, 0.01, key=3, sweep=sweep, **options)
    assert len(swept.final) == n_values
    for i in {0, n_values - 1}:
        one = model.with_params(**{name: values[i] for name, values in sweep.items()})
        same(swept.at(i), js.simulate(one, x0, 0.5, 0.01, key=3, **options))
    assert "values first" in repr(swept)


@long
def test_a_sweep_under_jit():
    def run(values):
        return js.simulate(
            OU, 1, 0.5, 0.01, n_paths=300, key=0, record=RECORD, sweep={"mu": values}
        )

    same(jax.jit(run)(jnp.arange(3.0)), run([0, 1, 2]))


@long
def test_values_are_never_read_as_times():
    record = {"paths": js.Paths(), "moments": js.Moments()}
    run = js.simulate(OU, 0, 1, 0.5, n_paths=3, key=0, record=record, sweep={"mu": [0, 1, 2]})
    assert "several runs" in repr(run["moments"])
    assert "stderr" in repr(run.at(0)["moments"])
    for call in run.plot, run["moments"].plot, lambda: js.fit(OU, run):
        with pytest.raises(ValueError, match=r"run\.at\(i\)"):
            call()


@long
def test_a_sweep_compiles_once(compilations):
    sweep = {"kappa": np.linspace(1, 2, 101)}
    js.simulate(OU, 1.0, 0.1, 0.01, n_paths=4444, key=0, record=js.Final(), sweep=sweep)
    assert sum("advance" in str(each) for each in compilations) == 1


@long
def test_a_value_that_fails_spoils_no_other():
    model, record = js.SDE(lambda x, a: a * x**3, 0.0, {"a": 0.0}), js.Moments(None)
    with pytest.warns(js.FailedPathsWarning, match="4 of 8"):
        run = js.simulate(model, 9, 9, 1, n_paths=4, key=0, record=record, sweep={"a": [0, 1]})
    np.testing.assert_array_equal(run.result.mean, [9, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": {"kapa": [1.0]}}, "kappa"),
        ({"sweep": {"kappa": 1.0}}, "first axis"),
        ({"sweep": {"kappa": []}}, "first axis"),
        ({"sweep": {"kappa": [1.0], "mu": [1.0, 2.0]}}, "meshgrid"),
        ({"sweep": [1.0]}, "dict"),
        ({"antithetic": True, "n_paths": 3}, "pairs"),
        ({"antithetic": True, "n_paths": 2, "first_path": 1}, "pairs"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        js.simulate(OU, 0.0, 1.0, 0.5, key=0, **options)


def test_a_sweep_larger_than_memory_is_refused():
    with pytest.raises(MemoryError):
        js.simulate(OU, 0.0, 1.0, 0.001, n_paths=10**5, key=0, sweep={"mu": np.zeros(10**5)})


def test_antithetic_errors_count_pairs():
    n, gbm = 70_002, js.catalog.GBM()
    run = js.simulate(gbm, 1, 2, 0.5, n_paths=n, key=0, record=js.Moments(None), antithetic=True)
    pairs = np.asarray(run.final, float).reshape(-1, 2).mean(axis=1)
    assert run.result.stderr == pytest.approx(stats.sem(pairs), rel=1e-3)
    assert run.result.stderr < 0.5 * stats.sem(run.final)
    assert_within(run.result.mean, 1.05**4, run.result.stderr)


@long
@pytest.mark.parametrize("scheme", ["euler", "shark"])
def test_each_odd_path_mirrors_the_one_before(scheme):
    x = js.simulate(OU, [0, 0], 1, 0.1, n_paths=6, key=0, antithetic=True, scheme=scheme).x
    np.testing.assert_array_equal(x[:, 1::2], -x[:, ::2])
    assert len(np.unique(x[-1])) == 12
