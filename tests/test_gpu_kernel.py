"""The fused kernel gives what XLA gives on a CPU.

Without a GPU that runs it, plain JAX stands in for its threads. That tests all but the lowering.
"""

from contextlib import contextmanager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxsde as js
from jaxsde.ensemble import fused, loop, worker
from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.plan import make_plan
from jaxsde.ensemble.recorders.protocol import Sample
from jaxsde.ensemble.request import Request
from jaxsde.ensemble.segments import next_segment
from jaxsde.ensemble.tiles import Tile
from jaxsde.model.driven import DrivenSDE
from jaxsde.numerics.gpu import operations
from jaxsde.numerics.gpu.launch import launch, runs_kernels
from jaxsde.numerics.gpu.program import ScalarProgram
from jaxsde.numerics.interpreting import bound
from jaxsde.numerics.normal import normal_pair
from tests import reference

long = pytest.mark.long
HAS_GPU = runs_kernels(jax.devices()[0])
on_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU that runs the kernel")


def launch_in_jax(body, shared, inputs, state):
    n = len(state[0])

    def in_groups(column):
        return jnp.pad(column, (0, -n % operations.GROUP), "edge").reshape(-1, operations.GROUP)

    scalars = [x for each in shared for x in jnp.ravel(each)]
    columns = [column for each in inputs for column in jnp.reshape(each, (n, -1)).T]
    items = jax.tree.map(in_groups, (jnp.arange(n, dtype=np.int32), columns, list(state)))
    return [each.ravel()[:n] for each in jax.vmap(partial(body, scalars))(*items)]


def apply_in_jax(eqn, inputs):
    pairs = zip(inputs, eqn.invars, strict=True)
    typed = (operations.in_each_thread(jnp.asarray(x, atom.aval.dtype)) for x, atom in pairs)
    exact = {"accuracy": None} if "accuracy" in eqn.params else {}
    return bound(eqn.replace(params=eqn.params | exact), *typed)


@contextmanager
def in_kernel():
    """Yields a list that gains an entry for each plan, which says whether it has a kernel."""
    found = []

    def spy(*arguments, **options):
        plan = fused.fused(*arguments, **options)
        found.append(plan.kernel is not None)
        return plan

    with pytest.MonkeyPatch.context() as patch, jax.default_device(jax.devices()[0]):
        patch.setattr(worker, "fused", spy)
        patch.setattr(fused, "_LEAST_WIDE_PATHS", 0)
        if not HAS_GPU:
            patch.setattr(Tile, "on_cpu", False)
            patch.setattr(worker, "runs_kernels", lambda device: True)
            patch.setattr(fused, "launch", launch_in_jax)
            patch.setattr(operations, "apply", apply_in_jax)
        yield found


N = 300  # Two groups of threads, and part of a third.
WELL = js.catalog.DoubleWell()
RING = js.SDE(lambda x: (jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8, 1.0)
CASES = {
    "a short last step, and records inside blocks": {"t_end": 1.005, "record": js.Paths(13)},
    "fewer steps than a block": {"t_end": 0.03},
    "time": {"model": js.SDE(lambda x, t: jnp.sin(5 * t) - x, lambda x, t: 1 + t), "t0": -0.5},
    "pairs of paths across 2³²": {"antithetic": True, "first_path": 2**32 - 10},
    "each path's own start and parameter": {
        "model": js.catalog.OU(mu=js.PerPath(np.linspace(0, 1, N))),
        "x0": js.PerPath(np.linspace(-1, 1, 2 * N).reshape(N, 2)),
    },
    "a sweep": {"model": js.catalog.OU(), "sweep": {"mu": [0.0, 1.0, 2.0]}},
    "Heston": {"model": js.catalog.Heston(), "x0": [1.0, 0.09]},
    "a ring": {"model": RING, "x0": np.linspace(0, 1, 9), "t_end": 0.3},
    "Milstein": {"model": js.catalog.CKLS(), "x0": 1.0, "scheme": "milstein", "t_end": 0.3},
    "ShARK": {"scheme": "shark"},
    "colored noise": {"model": js.with_colored_noise(WELL, 0.1)},
    "a wall": {"boundary": js.Reflecting(low=0.0)},
    "functionals": {"record": {"area": js.Integral(), "range": js.Extremes()}},
    "stops": {"record": js.FirstPassage(above=0.6, below=0.2, stop=True), "t_end": 30.0},
    "failures in one group": {
        "model": js.SDE(lambda x: x**3, 0.01),
        "x0": js.PerPath(np.where(np.arange(N) == 140, 3.0, 0.1)),
    },
    "float64": {"x0": np.float64(0.5), "record": js.Moments(25)},
}


@pytest.mark.filterwarnings("ignore::jaxsde.FailedPathsWarning")
@pytest.mark.parametrize("case", [pytest.param(each, marks=long) for each in CASES])
def test_a_run_in_the_kernel(case):
    defaults = {"model": WELL, "x0": 0.5, "t_end": 1.0, "record": js.Final()}
    run = partial(js.simulate, dt=0.01, n_paths=N, key=7, **defaults | CASES[case])
    with jax.enable_x64(case == "float64"):
        expected = run(devices=jax.devices("cpu")[:1])
        with in_kernel() as has_kernel:
            found = run()
    assert has_kernel == [True]
    assert found.failure_report == expected.failure_report
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), found, expected)


@long
def test_a_round_across_2_to_the_32_steps():
    """No such run is quick, so one round of it is taken alone."""
    clock, brownian = Clock.between(0, 2**33, 1), DrivenSDE.of(js.SDE(0.0, 1.0))
    task = Request(brownian, 0.0, Sample(clock, N, False), 7, "euler", {}).task(force_float64=False)
    with in_kernel():
        plan = make_plan(task, clock, on_cpu=False, streaming=False)
        plan = fused.fused(plan, task, is_mapped=False)
        advance = jax.jit(loop.advance, static_argnames="plan")
        for first in 2**32 - 24, 2**32 + 16:
            segment, _, end = next_segment(plan, clock, [], first, [], 64)
            carry = advance(task, plan, loop.begin(task, plan), segment)
            expected = reference.normals(7, range(first, end), range(N)).sum(axis=0)[:, 0]
            np.testing.assert_allclose(carry.walkers.state.shown(()), expected, atol=1e-3)


@pytest.mark.parametrize(
    "drift",
    [
        lambda x: jnp.interp(x, np.arange(500.0), np.ones(500)),
        lambda x: lax.while_loop(lambda y: y > 1, lambda y: y / 2, x),
        lambda x: x.astype(np.int32) * 1.0,
        jax.scipy.special.gammaln,
    ],
)
def test_what_a_thread_cannot_compute_gets_no_kernel(drift):
    x = jax.ShapeDtypeStruct((), np.float32)
    assert ScalarProgram.of(lambda x: -x, x)
    assert ScalarProgram.of(drift, x) is None


def in_threads(function, *columns):
    """`vmap(function)`, in a kernel."""
    program = ScalarProgram.of(function, *(each[0] for each in columns))
    like = jax.eval_shape(jax.vmap(function), *columns)
    state = [jnp.zeros_like(each) for each in jax.tree.leaves(like)]
    run = jax.jit(lambda *each: launch(lambda _, i, own, __: program(*own), [], each, state))
    return jax.tree.unflatten(jax.tree.structure(like), run(*columns))


UNARY = """abs atan cos cosh erf exp expm1 floor is_finite log log1p log2 logistic neg rsqrt sign
sin sinh sqrt square tan tanh"""
COMPARISONS = "eq ge gt le lt ne"


def on_floats(x, y):
    found = {name: getattr(lax, name)(x) for name in UNARY.split()}
    for name in f"add div max min mul pow sub {COMPARISONS}".split():
        found[name] = getattr(lax, name)(x, y)
    found |= {f"power {n}": x**n for n in (-2, -1, 0, 1, 5)}
    found["logic"] = jnp.where(((x > 0) & ~(y > 1)) ^ ((x < y) | (x != x)), x, y)
    return {name: value.astype(x.dtype) for name, value in found.items()}


def on_integers(x, y):
    names = f"add bitwise_and bitwise_or bitwise_xor max min mul sub {COMPARISONS}".split()
    found = {name: getattr(lax, name)(x, y).astype(x.dtype) for name in names}
    for name in "shift_left", "shift_right_arithmetic", "shift_right_logical":
        found[name] = getattr(lax, name)(x, y & 31)
    for dtype in np.int32, np.uint32:
        found[f"cast to {dtype}"] = x.astype(dtype).astype(np.float32)
        found[f"bitcast to {dtype}"] = lax.bitcast_convert_type(x, dtype).astype(np.float32)
    return found


@on_gpu
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32"])
def test_each_operation(dtype):
    if "float" in dtype:
        function, values = (
            on_floats,
            [0, 1e-20, 1e-4, 0.3, 1, 2, 7.5, 80, 1e5, 1e20, np.inf, np.nan],
        )
    else:
        function, values = on_integers, [0, 1, 5, 31, 2**16 + 3, 2**31 - 1]
    values = np.append(values, np.negative(values)).astype(dtype)
    x, y = map(np.ravel, np.meshgrid(values, values))
    with jax.enable_x64(dtype == "float64"):
        found = in_threads(function, x, y)
        with jax.default_device(jax.devices("cpu")[0]):
            expected = jax.jit(jax.vmap(function))(x, y)
    rtol = {"float32": 1e-5, "float64": 1e-13}.get(dtype, 0)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol, 1e-37, err_msg=name)


@on_gpu
def test_the_normals_of_a_gpus_own_instructions():
    bits = np.random.default_rng(0).integers(0, 2**32, (2, 2**22), np.uint32)
    bits[0, :4] = 0, 2, 2**32 - 512, 2**32 - 1
    found = np.array(in_threads(partial(normal_pair, native=True), *bits))
    exact = np.array(reference.box_muller(*bits))
    # The logarithm's error is absolute, so a radius near zero magnifies it.
    radius = np.maximum(np.hypot(*exact), 3e-4)
    assert np.all(abs(found - exact) < 5e-6 + 2e-7 / radius)
