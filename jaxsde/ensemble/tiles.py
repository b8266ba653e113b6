"""How the paths of a run are spread over cores and devices."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax

from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.probe import Probe
from jaxsde.ensemble.recorders.protocol import Recorder
from jaxsde.ensemble.task import Task
from jaxsde.numerics.machine import core_count

_CPU_TILE_ELEMENTS = 2**15  # Within the cache, and enough work to hide Python's share.
_ACCELERATOR_TILE_ELEMENTS = 2**26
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

    @classmethod
    def of(
        cls, task: Task, recorders: Sequence[Recorder], clock: Clock, devices: Sequence[jax.Device]
    ) -> Self:
        on_cpu = devices[0].platform == "cpu"
        n_paths, width = task.n_paths, task.width
        elements = _CPU_TILE_ELEMENTS if on_cpu else _ACCELERATOR_TILE_ELEMENTS
        count = -(-n_paths // max(elements // width, 2 * _LEAST_PATHS))
        n_workers = len(devices)
        if on_cpu and n_paths * width * clock.n_steps >= _LEAST_THREADED_WORK:
            n_workers = max(n_workers, min(core_count(), n_paths // _LEAST_PATHS))
        count = min(-(-count // n_workers) * n_workers, n_paths)
        # Look a little further for a count that needs only one size.
        count = next((n for n in range(count, 2 * count, n_workers) if n_paths % n == 0), count)
        bounds = (n_paths * i // count for i in range(count + 1))
        groups = itertools.starmap(range, itertools.pairwise(bounds))
        tiles = list(map(Tile, groups, itertools.cycle(devices)))
        sizes = {n_paths // count, -(-n_paths // count)}
        probes = {n: task.for_paths(range(n)).observed_by(recorders).probes for n in sizes}
        return cls(task, tiles, n_workers, probes)

    def task_of(self, tile: Tile) -> Task:
        task = self.task.for_paths(tile.paths)
        return dataclasses.replace(task, probes=self.probes[task.n_paths])
