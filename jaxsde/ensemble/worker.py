"""Runs one tile in short segments of compiled code, between which it can be paused and saved."""

import contextlib
import time
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxsde.ensemble import loop
from jaxsde.ensemble.batch import Batch
from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.fused import fused
from jaxsde.ensemble.kernels import plain_kernels, run_at_once, sharded_kernels
from jaxsde.ensemble.outcome import Outcome
from jaxsde.ensemble.pace import Pace
from jaxsde.ensemble.plan import Plan, make_plan
from jaxsde.ensemble.segments import Trips, next_segment
from jaxsde.ensemble.sharding import STACKED, outcome_specs, stacked
from jaxsde.ensemble.task import Task
from jaxsde.ensemble.tiles import Tile
from jaxsde.numerics.devices import placement
from jaxsde.numerics.gpu.launch import runs_kernels
from jaxsde.numerics.leaves import restored, saved_leaves
from jaxsde.numerics.parcel import SMALL_BYTES, Parcel


class Job:
    """A tile of a batch, on its way. Once it is done, `totals` has one for each of the values.

    On a CPU, rows leave through a small buffer and loop counts are data, so one program serves
    any run length. An accelerator keeps its rows, and gets fixed loop counts: with others it
    would wait for the host after each block.
    """

    def __init__(self, batch: Batch, tile: Tile, clock: Clock, pace: Pace) -> None:
        self.batch, self.totals = batch, list[Outcome]()
        self._tile, self._clock, self._pace = tile, clock, pace
        self._tasks = batch.tiling.tasks_of(tile, batch.values)
        self._assemblies = batch.assemblies_for(tile)
        self._is_sharded = len(tile.devices) > 1
        self._streams = tile.on_cpu and not self._is_sharded
        self._kernels = plain_kernels(tile.on_cpu)
        if self._is_sharded:
            specs = outcome_specs(self._tasks[0], batch.tiling.recorders, STACKED)
            self._kernels = sharded_kernels(tile.on_cpu, tile.devices, specs)
        self._carry: Any = None
        self._step, self._trips = 0, Trips(0, 0)
        self._n_working = self._n_paths = len(tile.paths) * self._tasks[0].n_values
        self._x64 = jax.enable_x64.value

    def advance(self) -> None:
        """Go on to the end, or until the pace calls for a pause."""
        with self._settings():
            while self._step < self._clock.n_steps:
                self._pace.raise_if_stopped()
                if self._pace.is_paused:
                    return
                self._take_segment()
            if not self.totals:
                self._finish()

    def saved(self) -> dict[str, Any] | None:
        if not self._step:
            return None
        pairs = zip(self._assemblies, self._n_emptied(), strict=True)
        rows = [each.get_rows(range(n), self._tile.paths) if n else None for each, n in pairs]
        return {
            "step": self._step,
            "carry": saved_leaves(self._carry),
            "rows": list(map(saved_leaves, rows)),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """A carry that another layout of the loop has left is ignored, and the tile starts over."""
        with self._settings():
            like = self._kernels.begin.eval_shape(self._task, self._plan)  # type: ignore[attr-defined]
            if [x.shape for x in jax.tree.leaves(like)] != [x.shape for x in saved["carry"]]:
                return
            self._carry = jax.device_put(restored(like, saved["carry"]), self._place)
        self._step = saved["step"]
        parts = self._assemblies, self._n_emptied(), like.records, saved["rows"]
        for assembly, n, record, rows in zip(*parts, strict=True):
            if n:
                assembly.put_rows(restored(record.rows, rows), range(n), self._tile.paths)
        self._pace.skip(self._n_paths, self._step)

    def template(self) -> Outcome:
        """The shapes of the tile's outcome."""
        with self._settings():
            task = self._tasks[0]
            carry = jax.eval_shape(partial(loop.begin, plan=self._plan), task)
            return loop.with_rows(task, carry, jax.eval_shape(loop.finish, task, carry))

    @contextlib.contextmanager
    def _settings(self) -> Iterator[None]:
        with jax.enable_x64(self._x64), jax.default_device(self._tile.devices[0]):  # Of a thread.
            yield

    @cached_property
    def _plan(self) -> Plan:
        task, tile = self._tasks[0], self._tile
        plan = make_plan(task, self._clock, on_cpu=tile.on_cpu, streaming=self._streams)
        return (
            fused(plan, task, is_mapped=bool(task.swept)) if runs_kernels(tile.devices[0]) else plan
        )

    @property
    def _place(self) -> Any:
        return placement(self._tile.devices, STACKED)

    @cached_property
    def _task(self) -> Task:
        """Inputs move to the device once, unless they are cheaper to send with each segment."""

        def resident(leaf: Any) -> Any:
            is_large = isinstance(leaf, jax.Array) or getattr(leaf, "nbytes", 0) > SMALL_BYTES
            return jax.device_put(leaf, self._place) if is_large else leaf

        tasks = self._tasks
        return jax.tree.map(
            resident, stacked(jax.device_get(tasks)) if self._is_sharded else tasks[0]
        )

    def _n_emptied(self) -> list[int]:
        """The rows that have left each buffer."""
        has_left = self._streams and self._step
        times = (each.times for each in self._assemblies)
        return [each.count_until(self._step) if has_left and each.every else 0 for each in times]

    def _take_segment(self) -> None:
        plan, clock, on_cpu, step = self._plan, self._clock, self._tile.on_cpu, self._step
        times, emptied = [each.times for each in self._assemblies], self._n_emptied()
        filled = [each.count_until(step) - n for each, n in zip(times, emptied, strict=True)]
        if on_cpu:
            budget = self._pace.budget(max(self._n_working, 1))
        else:
            budget = self._pace.fixed_budget(
                self._n_paths // len(self._tasks), plan.kernel is not None
            )
        segment, trips, end = next_segment(plan, clock, times, step, filled, budget)
        self._trips = Trips(*map(max, self._trips, trips))  # A short segment reuses the program.
        if end == clock.n_steps and not (step or on_cpu or self._is_sharded):
            self._step = end
            self._put_end(run_at_once(Parcel.of((self._task, segment)), plan, trips))
            self._pace.report(end * self._n_paths, 0, 0.0)
            return
        if self._carry is None:
            self._carry = self._kernels.begin(self._task, plan)
        started = time.perf_counter()
        self._carry = carry = self._kernels.advance(
            self._task, plan, self._carry, segment, None if on_cpu else self._trips
        )
        if on_cpu or end < clock.n_steps:
            jax.block_until_ready(carry)
        if carry.roster is not None and plan.squad and end < clock.n_steps:
            n_running = int(np.sum(jax.device_get(carry.roster.n_running)))
            end = clock.n_steps if not n_running and plan.stride is None else end
            if on_cpu:
                self._n_working = n_running and max(n_running, plan.squad)
        seconds = time.perf_counter() - started
        self._pace.report((end - step) * self._n_paths, (end - step) * self._n_working, seconds)
        self._step = end
        if self._streams:
            self._put_rows(carry.records, emptied)

    def _put_rows(self, records: Any, emptied: list[int]) -> None:
        for assembly, record, first in zip(self._assemblies, records, emptied, strict=True):
            numbers = range(first, assembly.times.count_until(self._step))
            assembly.put_rows(record.rows, numbers, self._tile.paths)

    def _finish(self) -> None:
        outcome = self._kernels.finish(self._task, self._carry)
        if not (self._streams or self._is_sharded):
            outcome = loop.with_rows(self._task, self._carry, outcome)
        self._put_end(outcome)

    def _put_end(self, outcome: Outcome) -> None:
        if not self._streams:
            self._put_rows(outcome.records, [0] * len(self._assemblies))
        self.totals = self.batch.put_end(self._tile, outcome, self._assemblies)
