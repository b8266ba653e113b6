"""Simulation beside a CUDA kernel, a plain scan and diffrax, and at several block lengths."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.gpu.cuda_runner import cuda_runner
from benchmarks.gpu.race import Race
from benchmarks.jax_runners import diffrax_runner, jaxsde_runner, scan_runner
from benchmarks.workloads import DOUBLE_WELL, LORENZ, LORENZ_96, Model, Runner, Workload
from jaxsde.ensemble import fused, plan, transformed
from jaxsde.numerics.gpu.launch import runs_kernels

N_STEPS = 1000
BLOCKS = 4, 8, 16, 32
SIZES: list[tuple[str, Model, str, list[int]]] = [
    ("double well", DOUBLE_WELL, "final", [2**12, 2**16, 2**20, 2**22, 2**24]),
    ("Lorenz", LORENZ, "final", [2**12, 2**20, 2**24]),
    ("Lorenz-96", LORENZ_96, "final", [2**16]),
    ("every step stored", DOUBLE_WELL, "paths", [2**12, 2**20]),
]


def races(quick: bool) -> Iterator[Race]:
    for name, model, output, sizes in SIZES[: 2 if quick else None]:
        for n in [512] if quick else sizes:
            work = Workload(f"{name}, {n:,} paths", model, n, N_STEPS, output, {})
            entrants = {
                "jaxsde": partial(jaxsde_runner, work),
                "in jit": partial(jaxsde_runner, dataclasses.replace(work, jit=True)),
                "CUDA": partial(cuda_runner, work),
                "scan": partial(scan_runner, work),
                "diffrax": partial(diffrax_runner, work),
            }
            if jax.default_backend() != "gpu" or output != "final" or model is LORENZ_96:
                del entrants["CUDA"]
            targets = {"diffrax": 20, "scan": 2} | ({"CUDA": 1} if n >= 2**20 else {})
            yield Race(work.name, entrants, partial(estimate, work), targets, ("jaxsde", "in jit"))


def block_races(quick: bool) -> Iterator[Race]:
    """The double well in `jit`, with so many steps in each trip of the innermost loop."""
    for is_fused in [True] * runs_kernels(jax.devices()[0]) + [False]:
        for n in [512] if quick else [2**12, 2**24]:
            name = f"{'one kernel' if is_fused else 'XLA'}, {n:,} paths"
            work = Workload(name, DOUBLE_WELL, n, 1024, "final", {}, jit=True)
            entrants: dict[str, Callable[[], Runner]] = {
                f"{block} steps": partial(runner_in_blocks, work, block, is_fused)
                for block in BLOCKS[: 2 if quick else None]
            }
            yield Race(name, entrants, partial(estimate, work))


def runner_in_blocks(work: Workload, block: int, is_fused: bool) -> Runner:
    platforms = {
        name: getattr(plan, name)._replace(inline_block=block) for name in ("_CPU", "_ACCELERATOR")
    }
    with (
        mock.patch.multiple(plan, **platforms),
        mock.patch.object(fused, "_SCALAR_BLOCK", block),
        mock.patch.object(transformed, "runs_kernels", return_value=is_fused),
        # Its cache would serve the loop of another block length.
        mock.patch.object(transformed, "_run", transformed._run.__wrapped__),
    ):
        runner = jaxsde_runner(work)
        runner(0)
    return runner


def estimate(work: Workload, result: Any) -> tuple[float, float]:
    """From few paths, since fetching all would take longer than making them."""
    final = result[-1] if work.output == "paths" else result
    squares = np.square(final.reshape(work.n_paths, -1)[: 2**14, 0].tolist())
    return squares.mean(), squares.std() / len(squares) ** 0.5
