"""How the paths of a run are spread over cores and devices, and cut to fit their memory."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.memory import device_bytes
from jaxsde.ensemble.probe import Probe
from jaxsde.ensemble.recorders.protocol import Recorder
from jaxsde.ensemble.sharding import equal_parts
from jaxsde.ensemble.task import Task
from jaxsde.numerics.devices import Devices, is_cpu
from jaxsde.numerics.machine import core_count, times_over

_CPU_TILE_ELEMENTS = 2**15  # Within the cache, and enough work to hide Python's share.
_LARGE_CPU_TILE_ELEMENTS = 2**18
_ACCELERATOR_TILE_ELEMENTS = 2**26
_LEAST_FULL_BATCH = 64
_SHORT_RUN = 64  # Steps, too few for a small tile to hide Python's share.
_LEAST_PATHS = 32
_LEAST_THREADED_WORK = 2**21
_MOST_TRIED_COUNTS = 2**12


class Tile(NamedTuple):
    """Paths that advance together, equally many on each device."""

    paths: range
    devices: Devices

    @property
    def on_cpu(self) -> bool:
        return is_cpu(self.devices)


class Cut(NamedTuple):
    """All that decides the order in which a run's sums are added."""

    n_even: int  # Tiles on all devices. The few paths that are left make a last one, on the first.
    batch: int  # The values of a sweep that advance together, and so share the cost of the noise.


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A task cut into tiles. The even ones come in at most two sizes, as each is compiled."""

    task: Task
    recorders: Sequence[Recorder]
    devices: Devices
    cut: Cut
    n_workers: int
    _probes: dict[int, tuple[Probe, ...]] = dataclasses.field(default_factory=dict)  # By size.

    @classmethod
    def of(cls, task: Task, recorders: Sequence[Recorder], clock: Clock, devices: Devices) -> Self:
        devices = devices[: task.n_paths // task.unit]
        on_cpu, n_paths = is_cpu(devices), task.n_paths // len(devices)
        elements = _CPU_TILE_ELEMENTS if on_cpu else _ACCELERATOR_TILE_ELEMENTS
        batch = _batch(task, elements)
        # Where paths stop, a squad keeps to the cache, and each tile waits for its last path.
        is_brief = task.stoppers or clock.n_steps <= _SHORT_RUN
        if on_cpu and (batch > 1 or (is_brief and all(each.every is None for each in recorders))):
            elements = _LARGE_CPU_TILE_ELEMENTS
        count = -(-n_paths // max(elements // (task.width * batch), 2 * _LEAST_PATHS))
        n_workers = 1
        if on_cpu and n_paths * task.width * task.n_values * clock.n_steps >= _LEAST_THREADED_WORK:
            n_workers = max(1, min(core_count() // len(devices), n_paths // _LEAST_PATHS))
        n_units = n_paths // task.unit
        tiling = cls(
            task, recorders, devices, Cut(_even(count, n_workers, n_units), batch), n_workers
        )
        if on_cpu:
            return tiling
        parts = times_over(2 * batch * device_bytes(tiling.largest, clock), devices[0])
        return dataclasses.replace(
            tiling, cut=Cut(_even(parts * tiling.cut.n_even, 1, n_units), batch)
        )

    @property
    def largest(self) -> Task:
        """The most that one device runs at once."""
        return self._shards(self.tile(self.cut.n_even - 1))[0]

    @property
    def n_tiles(self) -> int:
        return self.cut.n_even + (self.task.n_paths % (len(self.devices) * self.task.unit) > 0)

    @property
    def batches(self) -> list[range]:
        values, batch = range(self.task.n_values), self.cut.batch
        return [values[i : i + batch] for i in values[::batch]]

    def tile(self, i: int) -> Tile:
        devices = self.devices if i < self.cut.n_even else self.devices[:1]
        return Tile(range(self.paths_before(i), self.paths_before(i + 1)), devices)

    def paths_before(self, tile: int) -> int:
        n_paths, unit, count = (
            self.task.n_paths,
            len(self.devices) * self.task.unit,
            self.cut.n_even,
        )
        return n_paths // unit * tile // count * unit if tile <= count else n_paths

    def tasks_of(self, tile: Tile, values: range) -> list[Task]:
        """One for each of the tile's devices."""
        tasks = self._shards(tile)
        if not self.task.swept:
            return tasks
        if self.cut.batch == 1:
            one = jax.tree.map(lambda each: np.asarray(each)[values[0]], self.task.swept)
            return [task.at(one) for task in tasks]
        chosen = np.resize(values, self.cut.batch)  # A short last batch reuses the program.
        swept = jax.tree.map(lambda each: np.asarray(each)[chosen], self.task.swept)
        return [dataclasses.replace(task, swept=swept) for task in tasks]

    def _shards(self, tile: Tile) -> list[Task]:
        tasks = list(map(self.task.for_paths, equal_parts(tile.paths, len(tile.devices))))
        if (size := tasks[0].n_paths) not in self._probes:
            self._probes[size] = tasks[0].observed_by(self.recorders).probes
        return [task.with_probes(self._probes[size]) for task in tasks]


def _even(count: int, n_workers: int, n_units: int) -> int:
    """At least `count` tiles, equally many for each worker, and if possible of one size."""
    count = min(-(-count // n_workers) * n_workers, n_units)
    tried = range(count, 2 * count, n_workers)[:_MOST_TRIED_COUNTS]
    return next((n for n in tried if n_units % n == 0), count)


def _batch(task: Task, elements: int) -> int:
    if task.stoppers or task.jumps:
        return 1  # Each value would wait for the others' loops.
    most = max(_LEAST_FULL_BATCH, elements // (task.n_paths * task.width))
    return -(-task.n_values // -(-task.n_values // most))
