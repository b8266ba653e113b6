"""Every layout of the time loop gives the states of a plain Euler loop."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxsde as js
from jaxsde.ensemble import concrete, plan, segments, transformed
from jaxsde.ensemble.pace import Pace
from tests import reference

MODEL = js.SDE(lambda x, t: jnp.cos(5 * t) - x, lambda x, t: 0.5 + 0.1 * t * x)
DT = 0.01


@dataclasses.dataclass(frozen=True)
class Sum(js.Recorder):
    """Has a state, so it shows an update that is repeated or left out."""

    every: int

    def init(self, x):
        return jnp.zeros_like(x)

    def update(self, total, t, x):
        return total + x + t, total


def check(shape, n_paths, steps, every, other, transform=lambda f: f):
    record = {"paths": js.Paths(every), "sum": Sum(other)} if every else {}
    run = transform(
        lambda key: js.simulate(
            MODEL, np.ones(shape), 1 + steps * DT, DT, t0=1, n_paths=n_paths, key=key, record=record
        )
    )(5)
    n = int(np.ceil(steps))
    t = 1 + np.minimum(np.arange(n + 1), steps) * DT
    z = reference.normals(5, range(n), range(n_paths), int(np.prod(shape)))
    dw = (z * np.diff(t)[:, None, None] ** 0.5).reshape(n, n_paths, *shape)
    x = reference.euler(lambda x, t: np.cos(5 * t) - x, MODEL.noise, 1.0, t, dw)
    np.testing.assert_allclose(run.final, x[-1], atol=2e-5)
    if every:
        stored, summed = ([*range(0, n, each), n] for each in (every, other))
        np.testing.assert_allclose(run.t, t[stored])
        np.testing.assert_allclose(run.x, x[stored], atol=2e-5)
        totals = (x.T + t).T[summed].cumsum(axis=0)
        np.testing.assert_allclose(run["sum"].state, totals[-1], rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(run["sum"].rows[1:], totals[:-1], rtol=1e-4, atol=1e-4)


@settings(max_examples=20)
@given(
    shape=st.sampled_from([(), (), (2,), (6,)]),
    n_paths=st.sampled_from([1, 7, 300, 9001]),
    steps=st.integers(1, 150) | st.floats(0.2, 150).filter(lambda steps: 0.1 < steps % 1 < 0.9),
    every=st.sampled_from([None, 1, 2, 3, 8, 10, 11, 64, 1000]),
    ratio=st.sampled_from([1, 1, 3]),
    budget=st.sampled_from([1, 30, 10**6]),
    jit=st.booleans(),
)
@example(shape=(), n_paths=300, steps=120, every=24, ratio=1, budget=10, jit=False)
@example(shape=(), n_paths=300, steps=101, every=37, ratio=2, budget=10, jit=False)
@example(shape=(), n_paths=300, steps=101, every=11, ratio=1, budget=1, jit=True)
def test_any_layout(shape, n_paths, steps, every, ratio, budget, jit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pace, "budget", lambda self, n_paths: budget)
        check(shape, n_paths, steps, every, (every or 1) * ratio, jax.jit if jit else lambda f: f)


def test_recorders_whose_periods_share_no_factor():
    check((), 300, 100, 7, 10)


@pytest.mark.parametrize("every", [1, 9])
def test_rows_pass_through_the_smallest_buffer(every, monkeypatch):
    monkeypatch.setattr(plan, "_ROW_BUFFER_BYTES", (1, 1))
    check((), 9000, 100, every, every)


@pytest.mark.parametrize("every", [None, 3, 50])
def test_a_transformed_run_of_several_segments(every, monkeypatch):
    monkeypatch.setattr(segments, "LONGEST_SEGMENT", 40)
    check((), 9002, 61, every, every, jax.jit)


@pytest.mark.parametrize(
    ("shape", "steps", "every"), [((), 64, None), ((), 50.5, 3), ((), 45, 10), ((2,), 21, None)]
)
def test_the_accelerator_layout(shape, steps, every, monkeypatch):
    def accelerator_plan(task, clock, **_):
        return plan.make_plan(task, clock, on_cpu=False, streaming=False)

    monkeypatch.setattr(transformed, "make_plan", accelerator_plan)
    check(shape, 13, steps, every, every, jax.jit)


def test_tiles_keep_all_rows_on_an_accelerator(monkeypatch):
    def accelerator_plan(task, clock, **_):
        return plan.make_plan(task, clock, on_cpu=True, streaming=False)

    monkeypatch.setattr(concrete, "make_plan", accelerator_plan)
    monkeypatch.setattr(Pace, "budget", lambda self, n_paths: 10)
    check((), 9000, 50, 3, 6)


def test_the_time_loop_is_a_scan():
    program = str(jax.make_jaxpr(lambda key: js.simulate(MODEL, 1.0, 1, DT, key=key))(0))
    assert "scan[" in program
    assert "while[" not in program
