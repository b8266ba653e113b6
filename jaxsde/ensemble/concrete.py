"""A run on concrete values: tiles of paths on a pool of threads, joined and merged."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import NamedTuple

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
    """What is merged over tiles. Everything else is written in place."""

    first_failure_step: np.ndarray
    statistics: dict[int, Record]  # By the recorder's position.


def run_concrete(
    tiling: Tiling, recorders: Sequence[Recorder], clock: Clock, progress: bool | None
) -> Outcome:
    n_paths = tiling.task.n_paths
    pace = Pace(n_paths, clock.n_steps, tiling.task.width, progress)
    times = [Times(clock, recorder.every) for recorder in recorders]
    statistics = {i: each for i, each in enumerate(recorders) if isinstance(each, Statistic)}
    ends = Assembly(n_paths)
    shared = {
        i: RecordAssembly(each, n_paths) for i, each in enumerate(times) if i not in statistics
    }
    x64 = jax.enable_x64.value

    def work(tile: Tile) -> _Totals:
        assemblies = [shared.get(i) or RecordAssembly(each) for i, each in enumerate(times)]
        with jax.enable_x64(x64), jax.default_device(tile.device):  # Both belong to a thread.
            outcome = run_tile(tiling.task_of(tile), tile, clock, assemblies, pace)
        ends.put(outcome.ends, tile.paths)
        records = {i: widened(assemblies[i].record) for i in statistics}
        return _Totals(np.asarray(outcome.first_failure_step), records)

    @np.errstate(invalid="ignore", over="ignore")  # Failed paths are reported once, later.
    def merge(a: _Totals, b: _Totals) -> _Totals:
        records = {
            i: Record(*each.merge(a.statistics[i], b.statistics[i]))
            for i, each in statistics.items()
        }
        return _Totals(np.minimum(a.first_failure_step, b.first_failure_step), records)

    # On Ctrl-C, leaving `pace` stops the workers, and then leaving the pool waits for them.
    with ThreadPoolExecutor(tiling.n_workers, "jaxsde") as pool, pace:
        # In the order of the tiles, so that rounding does not depend on the threads' timing.
        totals = reduce(merge, (pool.map if tiling.n_workers > 1 else map)(work, tiling.tiles))
    with jax.default_device(tiling.tiles[0].device):
        all_ends, joined = jax.device_put((ends.tree, {i: a.record for i, a in shared.items()}))
    records = joined | totals.statistics
    return Outcome(all_ends, totals.first_failure_step, tuple(records[i] for i in sorted(records)))
