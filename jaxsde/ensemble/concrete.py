"""A run on concrete values: tiles of paths on a pool of threads, joined and merged."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsde.ensemble.assembly import Assembly, RecordAssembly
from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.loop import Outcome
from jaxsde.ensemble.pace import Pace
from jaxsde.ensemble.recorders.protocol import Record, Recorder, Statistic
from jaxsde.ensemble.tiles import Tile, Tiling
from jaxsde.ensemble.worker import run_tile
from jaxsde.numerics.arrays import widened


class _Totals(NamedTuple):
    """What is merged over tiles, for one value of a sweep. All else is written in place."""

    first_failure_step: np.ndarray
    statistics: dict[int, Record]  # By the recorder's position.


def run_concrete(
    tiling: Tiling, recorders: Sequence[Recorder], clock: Clock, progress: bool | None
) -> list[Outcome]:
    """The outcome of each value of a sweep, or the only one."""
    task, batches = tiling.task, tiling.batches
    pace = Pace(task.n_paths * tiling.batch * len(batches), clock.n_steps, task.width, progress)
    # On Ctrl-C, leaving `pace` stops the workers, and then leaving the pool waits for them.
    with ThreadPoolExecutor(tiling.n_workers, "jaxsde") as pool, pace:
        spread: Any = pool.map if tiling.n_workers > 1 else map
        started = [_Batch(tiling, recorders, clock, values, pace) for values in batches]
        results = [spread(batch.work, tiling.tiles) for batch in started]
        # In the order of the tiles, so that rounding does not depend on the threads' timing.
        pairs = zip(started, results, strict=True)
        return [
            each for batch, totals in pairs for each in batch.outcomes(reduce(batch.merge, totals))
        ]


class _Batch:
    """All paths for the values of a sweep that advance together, or of a plain run."""

    def __init__(
        self, tiling: Tiling, recorders: Sequence[Recorder], clock: Clock, values: range, pace: Pace
    ) -> None:
        self._tiling, self._clock, self._values, self._pace = tiling, clock, values, pace
        self._axis = (tiling.batch,) if tiling.batch > 1 else ()
        self._times = [Times(clock, recorder.every) for recorder in recorders]
        self._statistics = {i: r for i, r in enumerate(recorders) if isinstance(r, Statistic)}
        self._ends = Assembly(*self._axis, tiling.task.n_paths)
        self._shared = {
            i: RecordAssembly(each, self._axis, tiling.task.n_paths)
            for i, each in enumerate(self._times)
            if i not in self._statistics
        }
        self._x64 = jax.enable_x64.value

    def work(self, tile: Tile) -> list[_Totals]:
        assemblies = [
            self._shared.get(i) or RecordAssembly(each, self._axis)
            for i, each in enumerate(self._times)
        ]
        with jax.enable_x64(self._x64), jax.default_device(tile.device):  # Both belong to a thread.
            task = self._tiling.task_of(tile, self._values)
            outcome = run_tile(task, tile, self._clock, assemblies, self._pace)
        self._ends.put(outcome.ends, *map(range, self._axis), tile.paths)
        records = {i: widened(assemblies[i].record) for i in self._statistics}
        return self._by_value(_Totals(np.asarray(outcome.first_failure_step), records))

    @np.errstate(invalid="ignore", over="ignore")  # Failed paths are reported once, later.
    def merge(self, first: list[_Totals], second: list[_Totals]) -> list[_Totals]:
        def merged(a: _Totals, b: _Totals) -> _Totals:
            records = {
                i: Record(*each.merge(a.statistics[i], b.statistics[i]))
                for i, each in self._statistics.items()
            }
            return _Totals(np.minimum(a.first_failure_step, b.first_failure_step), records)

        return list(map(merged, first, second))

    def outcomes(self, totals: list[_Totals]) -> list[Outcome]:
        whole = self._ends.tree, {i: each.record for i, each in self._shared.items()}
        if self._tiling.task.swept:
            parts = self._by_value(jax.device_get(whole))
        else:
            with jax.default_device(self._tiling.tiles[0].device):
                parts = [jax.device_put(whole)]

        def outcome(part: Any, total: _Totals) -> Outcome:
            records = part[1] | total.statistics
            return Outcome(
                part[0], total.first_failure_step, tuple(map(records.get, sorted(records)))
            )

        return list(map(outcome, parts, totals))

    def _by_value(self, tree: Any) -> list[Any]:
        if not self._axis:
            return [tree]
        return [jax.tree.map(itemgetter((i, ...)), tree) for i in range(len(self._values))]
