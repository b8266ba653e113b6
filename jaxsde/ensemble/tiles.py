"""How the paths of a run are spread over cores and devices."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.probe import Probe
from jaxsde.ensemble.recorders.protocol import Recorder
from jaxsde.ensemble.task import Task
from jaxsde.numerics.machine import core_count

_CPU_TILE_ELEMENTS = 2**15  # Within the cache, and enough work to hide Python's share.
_LARGE_CPU_TILE_ELEMENTS = 2**18
_ACCELERATOR_TILE_ELEMENTS = 2**26
_LEAST_FULL_BATCH = 64
_SHORT_RUN = 64  # Steps, too few for a small tile to hide Python's share.
_LEAST_PATHS = 32
_LEAST_THREADED_WORK = 2**21


class Tile(NamedTuple):
    paths: range
    device: jax.Device

    @property
    def on_cpu(self) -> bool:
        return self.device.platform == "cpu"


@dataclasses.dataclass(frozen=True)
class Tiling:
    """A task cut into groups of paths. They come in at most two sizes, as each is compiled."""

    task: Task
    tiles: list[Tile]
    n_workers: int
    probes: dict[int, tuple[Probe, ...]]  # By the size of a tile.
    batch: int  # The values of a sweep that advance together, and so share the cost of the noise.

    @classmethod
    def of(
        cls, task: Task, recorders: Sequence[Recorder], clock: Clock, devices: Sequence[jax.Device]
    ) -> Self:
        on_cpu = devices[0].platform == "cpu"
        n_paths = task.n_paths
        elements = _CPU_TILE_ELEMENTS if on_cpu else _ACCELERATOR_TILE_ELEMENTS
        batch = _batch(task, elements)
        # Where paths stop, a squad keeps to the cache, and each tile waits for its last path.
        is_brief = task.stoppers or clock.n_steps <= _SHORT_RUN
        if on_cpu and (batch > 1 or (is_brief and all(each.every is None for each in recorders))):
            elements = _LARGE_CPU_TILE_ELEMENTS
        count = -(-n_paths // max(elements // (task.width * batch), 2 * _LEAST_PATHS))
        n_workers = len(devices)
        if on_cpu and n_paths * task.width * task.n_values * clock.n_steps >= _LEAST_THREADED_WORK:
            n_workers = max(n_workers, min(core_count(), n_paths // _LEAST_PATHS))
        streams = task.noise.streams
        unit = 2 if streams and streams.antithetic else 1  # A pair stays in one tile.
        n_units = n_paths // unit
        count = min(-(-count // n_workers) * n_workers, n_units)
        # Look a little further for a count that needs only one size.
        count = next((n for n in range(count, 2 * count, n_workers) if n_units % n == 0), count)
        bounds = (n_units * i // count * unit for i in range(count + 1))
        groups = itertools.starmap(range, itertools.pairwise(bounds))
        tiles = list(map(Tile, groups, itertools.cycle(devices)))
        sizes = {n_units // count * unit, -(-n_units // count) * unit}
        probes = {n: task.for_paths(range(n)).observed_by(recorders).probes for n in sizes}
        return cls(task, tiles, n_workers, probes, batch)

    @property
    def batches(self) -> list[range]:
        values = range(self.task.n_values)
        return [values[i : i + self.batch] for i in values[:: self.batch]]

    def task_of(self, tile: Tile, values: range) -> Task:
        task = self.task.for_paths(tile.paths)
        task = dataclasses.replace(task, probes=self.probes[task.n_paths])
        if not task.swept:
            return task
        # A short last batch repeats a value, to reuse the program.
        chosen = np.resize(values, self.batch) if self.batch > 1 else values[0]
        swept = jax.tree.map(lambda each: np.asarray(each)[chosen], task.swept)
        return dataclasses.replace(task, swept=swept) if self.batch > 1 else task.at(swept)


def _batch(task: Task, elements: int) -> int:
    if task.stoppers or task.jumps:
        return 1  # Each value would wait for the others' loops.
    most = max(_LEAST_FULL_BATCH, elements // (task.n_paths * task.width))
    return -(-task.n_values // -(-task.n_values // most))
