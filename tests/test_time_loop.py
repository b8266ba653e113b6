"""Every layout of the time loop gives the states of a plain Euler loop."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxsde as js
from jaxsde.ensemble import pace, plan, segments, transformed
from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.pace import Pace
from jaxsde.ensemble.tiles import Tile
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
@pytest.mark.long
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


@pytest.mark.parametrize("every", [None, 3, 50])
def test_an_accelerator_pads_its_segments_to_one_program(every, monkeypatch, compilations):
    monkeypatch.setattr(Tile, "on_cpu", False)
    monkeypatch.setattr(pace, "_LONGEST_FIXED_SEGMENT", 40)
    check((), 14, 110.5, every, every)
    assert sum("advance" in str(each) for each in compilations) == 1


@given(
    n_steps=st.integers(1, 2**34),
    stride=st.integers(1, 40),
    ratios=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    room=st.integers(0, 5),
    budget=st.integers(1, 2**31),
    data=st.data(),
)
def test_a_segment_never_overfills_a_buffer(n_steps, stride, ratios, room, budget, data):
    clock, dense = Clock(0, n_steps, 1, n_steps), stride < 8
    block = 4 * stride if dense else 8
    capacity = (block // stride if dense else 1) + 1 + room
    layout = plan.Plan(block, False, True, stride, dense, True, (capacity,) * len(ratios), 0)
    times = [Times(clock, stride * ratio) for ratio in ratios]
    step = max(0, n_steps - data.draw(st.integers(1, 2000)))
    step -= step % block if dense else 0
    _, _, end = segments.next_segment(layout, clock, times, step, [1] * len(times), budget)
    assert step < end <= n_steps
    assert all(1 + each.count_until(end) - each.count_until(step) <= capacity for each in times)


def test_the_time_loop_is_a_scan():
    program = str(jax.make_jaxpr(lambda key: js.simulate(MODEL, 1.0, 1, DT, key=key))(0))
    assert "scan[" in program
    assert "while[" not in program
