"""Runs one tile from start to end, in short segments of compiled code."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax

from jaxsde.ensemble import loop
from jaxsde.ensemble.assembly import RecordAssembly
from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.fused import fused
from jaxsde.ensemble.pace import Pace
from jaxsde.ensemble.plan import make_plan
from jaxsde.ensemble.segments import Trips, next_segment
from jaxsde.ensemble.task import Task
from jaxsde.ensemble.tiles import Tile
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.gpu.launch import runs_kernels

_SMALL_BYTES = 2**12


class _Kernels(NamedTuple):
    begin: Callable[..., loop.Carry]
    advance: Callable[..., loop.Carry]
    finish: Callable[..., loop.Outcome]


@cache
def _kernels(on_cpu: bool) -> _Kernels:
    jit = partial(outermost_jit, on_cpu=on_cpu)
    return _Kernels(
        jit(loop.begin, static_argnames="plan"),
        jit(loop.advance, static_argnames=("plan", "trips"), donate_argnames="carry"),
        jit(loop.finish),
    )


def run_tile(
    task: Task, tile: Tile, clock: Clock, assemblies: Sequence[RecordAssembly], pace: Pace
) -> loop.Outcome:
    """Put the tile's records into `assemblies`, one for each recorder, and return its ends.

    On a CPU, rows leave through a small buffer and loop counts are data, so one program serves
    any run length. An accelerator keeps its rows, and gets fixed loop counts: with others it
    would wait for the host after each block.
    """
    pace.raise_if_stopped()
    kernels = _kernels(tile.on_cpu)
    plan = make_plan(task, clock, on_cpu=tile.on_cpu, streaming=tile.on_cpu)
    plan = fused(plan, task) if runs_kernels(tile.device) else plan
    times = [assembly.times for assembly in assemblies]
    task = jax.tree.map(partial(_resident, tile.device), task)
    carry, step, padded = kernels.begin(task, plan), 0, Trips(0, 0)
    emptied, n_paths = [0] * len(times), task.n_paths * task.n_values
    n_working = n_paths
    while step < clock.n_steps:
        pace.raise_if_stopped()
        filled = [each.count_until(step) - n for each, n in zip(times, emptied, strict=True)]
        budget = pace.budget(max(n_working, 1), fixed=not tile.on_cpu)
        segment, trips, end = next_segment(plan, clock, times, step, filled, budget)
        padded = Trips(*map(max, padded, trips))  # A short last segment reuses the program.
        started = time.perf_counter()
        carry = kernels.advance(task, plan, carry, segment, None if tile.on_cpu else padded)
        jax.block_until_ready(carry)
        if carry.roster is not None and plan.squad:
            n_running = int(carry.roster.n_running)
            end = clock.n_steps if not n_running and plan.stride is None else end
            if tile.on_cpu:
                n_working = n_running and max(n_running, plan.squad)
        seconds = time.perf_counter() - started
        pace.report((end - step) * n_paths, (end - step) * n_working, seconds)
        step = end
        if tile.on_cpu or step == clock.n_steps:
            for i, assembly in enumerate(assemblies):
                numbers = range(emptied[i], times[i].count_until(step))
                assembly.put_rows(carry.records[i].rows, numbers, tile.paths)
                emptied[i] = numbers.stop
    outcome = kernels.finish(task, carry)
    for assembly, record in zip(assemblies, outcome.records, strict=True):
        assembly.put_end(record, tile.paths)
    return outcome


def _resident(device: jax.Device, leaf: Any) -> Any:
    """Move an input to the device once, unless it is cheaper to send with each segment."""
    if isinstance(leaf, jax.Array) or getattr(leaf, "nbytes", 0) > _SMALL_BYTES:
        return jax.device_put(leaf, device)
    return leaf
