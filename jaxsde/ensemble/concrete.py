"""A run on concrete values: tiles of paths on a pool of threads, each in short segments."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsde.ensemble import loop
from jaxsde.ensemble.assembly import Assembly
from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.pace import Pace
from jaxsde.ensemble.plan import make_plan
from jaxsde.ensemble.recorders.protocol import Record, Recorder, Statistic
from jaxsde.ensemble.segments import next_segment
from jaxsde.ensemble.task import Task
from jaxsde.ensemble.tiles import Tile, Tiling
from jaxsde.numerics.arrays import widened

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # Twice the speed with AVX-512.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # The tiles already fill the cores.
}
if jax.__version_info__ < (0, 11, 2):
    # Sums that XLA hands to YNNPACK can come back wrong (jax-ml/jax#39103 is one such case).
    _CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
_SMALL_BYTES = 2**12


class _Kernels(NamedTuple):
    begin: Callable[..., loop.Carry]
    advance: Callable[..., loop.Carry]
    finish: Callable[..., loop.Outcome]


@cache
def _kernels(on_cpu: bool) -> _Kernels:
    options = _CPU_OPTIONS if on_cpu else None  # Only an outermost jit takes these.
    jit = partial(jax.jit, compiler_options=options)
    return _Kernels(
        jit(loop.begin, static_argnames="plan"),
        jit(loop.advance, static_argnames="plan", donate_argnames="carry"),
        jit(loop.finish),
    )


class _Collector:
    """Gathers one recorder's state and rows: for all paths, or for a statistic of one tile."""

    def __init__(self, times: Times, *path_axis: int) -> None:
        self.state = Assembly(*path_axis)
        self.rows = Assembly(*(() if times.every is None else (len(times),)), *path_axis)
        self._has_path_axis = bool(path_axis)

    def put_rows(self, rows: Any, paths: range, *numbers: range) -> None:
        self.rows.put(rows, *numbers, *self._place(paths))

    def put_state(self, state: Any, paths: range) -> None:
        self.state.put(state, *self._place(paths))

    def _place(self, paths: range) -> tuple[range, ...]:
        return (paths,) if self._has_path_axis else ()

    @property
    def record(self) -> Record:
        return Record(self.state.tree, self.rows.tree)


def run_concrete(
    tiling: Tiling, recorders: Sequence[Recorder], clock: Clock, progress: bool | None
) -> loop.Outcome:
    n_paths, tiles = tiling.task.n_paths, tiling.tiles
    pace = Pace(n_paths * clock.n_steps, tiling.task.width, progress)
    times = [Times(clock, recorder.every) for recorder in recorders]
    merges = {i: each.merge for i, each in enumerate(recorders) if isinstance(each, Statistic)}
    ends = Assembly(n_paths)
    shared = [_Collector(each, n_paths) for each in times]
    x64 = jax.enable_x64.value

    def run_tile(tile: Tile) -> dict[int, Record]:
        collectors = [_Collector(times[i]) if i in merges else c for i, c in enumerate(shared)]
        with jax.enable_x64(x64):  # The setting belongs to a thread.
            outcome = _run_tile(tiling.task_of(tile), tile, clock, times, collectors, pace)
        ends.put((outcome.final, outcome.failure_step), tile.paths)
        return {i: widened(collectors[i].record) for i in merges}

    def merged(results: Iterable[dict[int, Record]]) -> dict[int, Record]:
        # In the order of the tiles, so that rounding does not depend on the threads' timing.
        results = iter(results)
        total = next(results)
        for result in results:
            with np.errstate(invalid="ignore", over="ignore"):
                total = {i: Record(*merge(total[i], result[i])) for i, merge in merges.items()}
        return total

    # On Ctrl-C, leaving `pace` stops the workers, and then leaving the pool waits for them.
    with ThreadPoolExecutor(tiling.n_workers, "jaxsde") as pool, pace:
        statistics = merged((pool.map if tiling.n_workers > 1 else map)(run_tile, tiles))
    home = tiles[0].device
    records = tuple(
        statistics[i] if i in merges else _placed(collector.record, home)
        for i, collector in enumerate(shared)
    )
    final, failure_step = _placed(ends.tree, home)
    return loop.Outcome(final, failure_step, records)


def _placed(tree: Any, device: jax.Device) -> Any:
    with jax.default_device(device):
        return jax.device_put(tree)


def _resident(device: jax.Device, leaf: Any) -> Any:
    """Move an input to the device once, unless it is cheaper to send with each segment."""
    if isinstance(leaf, jax.Array) or getattr(leaf, "nbytes", 0) > _SMALL_BYTES:
        return jax.device_put(leaf, device)
    return leaf


def _run_tile(
    task: Task,
    tile: Tile,
    clock: Clock,
    times: Sequence[Times],
    collectors: Sequence[_Collector],
    pace: Pace,
) -> loop.Outcome:
    on_cpu = streaming = tile.device.platform == "cpu"
    kernels = _kernels(on_cpu)
    plan = make_plan(task, clock, on_cpu=on_cpu, streaming=streaming)
    with jax.default_device(tile.device):
        task = jax.tree.map(partial(_resident, tile.device), task)
        carry, step = kernels.begin(task, plan), 0
        emptied = [0] * len(times)
        while step < clock.n_steps:
            if pace.stopped:
                raise InterruptedError("The run was stopped.")
            filled = [each.count_until(step) - n for each, n in zip(times, emptied, strict=True)]
            segment, _, end = next_segment(
                plan, clock, times, step, filled, pace.budget(task.n_paths)
            )
            started = time.perf_counter()
            carry = jax.block_until_ready(kernels.advance(task, plan, carry, segment))
            pace.report((end - step) * task.n_paths, time.perf_counter() - started)
            step = end
            if streaming or step == clock.n_steps:
                for i, each in enumerate(times):
                    if each.every is not None:
                        numbers = range(emptied[i], each.count_until(step))
                        collectors[i].put_rows(carry.records[i].rows, tile.paths, numbers)
                        emptied[i] = numbers.stop
        outcome = kernels.finish(task, carry)
    for collector, each, record in zip(collectors, times, outcome.records, strict=True):
        collector.put_state(record.state, tile.paths)
        if each.every is None:
            collector.put_rows(record.rows, tile.paths)
    return outcome
