"""jaxsde, a plain scan and diffrax on a workload, all in float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import lineax
from jax import Array, lax

import jaxsde as js
from benchmarks.workloads import DT, Runner, Workload

Solver = Callable[[Array, Array], Array]  # From the parameter and a seed to the states.


def jaxsde_runner(work: Workload) -> Runner:
    model = js.SDE(work.model.drift, work.model.sigma, params={"a": work.model.a})

    def solve(a: Array, seed: Array) -> Array:
        stores = work.output == "paths"
        run = js.simulate(
            model.with_params(a=a),
            work.model.x0,
            t_end=work.n_steps * DT,
            dt=DT,
            n_paths=work.n_paths,
            key=seed,
            record=js.Paths() if stores else js.Final(),
            progress=False,
        )
        return run.x if stores else run.final

    return _runner(work, solve, jax.grad, jit=work.jit)


def scan_runner(work: Workload) -> Runner:
    model = work.model

    def solve(a: Array, seed: Array) -> Array:
        def step(x: Array, key: Array) -> tuple[Array, Array | None]:
            noise = model.sigma * DT**0.5 * jax.random.normal(key, x.shape)
            x = x + model.drift(x, a) * DT + noise
            return x, x if work.output == "paths" else None

        start = jnp.broadcast_to(model.x0[..., None], (*model.x0.shape, work.n_paths))
        final, paths = lax.scan(step, start, jax.random.split(jax.random.key(seed), work.n_steps))
        return final.T if paths is None else paths

    return _runner(work, solve, jax.grad)


def diffrax_runner(work: Workload) -> Runner | None:
    if work.n_paths == 1:
        return None  # It takes over a minute for each run, and is far from the fastest peer.
    model = work.model
    noise = jnp.full(model.x0.shape, model.sigma)
    diffusion = lineax.DiagonalLinearOperator(noise) if noise.ndim else noise
    stores = work.output == "paths"

    def solve_one(a: Array, key: Array) -> Array:
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, a: model.drift(x, a)),
            diffrax.ControlTerm(
                lambda t, x, a: diffusion, diffrax.UnsafeBrownianPath(model.x0.shape, key)
            ),
        )
        solution = diffrax.diffeqsolve(
            terms,
            diffrax.Euler(),
            t0=0.0,
            t1=work.n_steps * DT,
            dt0=DT,
            y0=jnp.asarray(model.x0),
            args=a,
            saveat=diffrax.SaveAt(steps=True) if stores else diffrax.SaveAt(t1=True),
            adjoint=diffrax.ForwardMode(),
            max_steps=work.n_steps,
            throw=False,
        )
        return solution.ys if stores else solution.ys[0]

    def solve(a: Array, seed: Array) -> Array:
        keys = jax.random.split(jax.random.key(seed), work.n_paths)
        return jax.vmap(solve_one, (None, 0), int(stores))(a, keys)

    # For one parameter, forward mode is diffrax's fastest by far.
    return _runner(work, solve, jax.jacfwd)


def _runner(
    work: Workload, solve: Solver, derivative: Callable[[Solver], Solver], *, jit: bool = True
) -> Runner:
    function = solve
    if work.output == "gradient":
        function = derivative(lambda a, seed: solve(a, seed).mean())
    if jit:
        function = jax.jit(function)
    return partial(_call, function, work.model.a)


def _call(function: Solver, a: Any, seed: Any) -> Array:
    return function(a, seed).block_until_ready()


def scratch_bytes(runner: Any) -> int:
    """The temporary memory that XLA sets aside for one of this module's jitted runners."""
    function, a = runner.args
    return function.lower(a, 0).compile().memory_analysis().temp_size_in_bytes
