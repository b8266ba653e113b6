"""The memory that a run needs. One that cannot fit is refused before it starts."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.recorders.protocol import Recorder, Statistic
from jaxsde.ensemble.task import Task
from jaxsde.numerics.arrays import bytes_of
from jaxsde.numerics.machine import require_memory

_WORKING_COPIES = 32  # Of a step's widest array, that an accelerator's loop may hold.


class Output(NamedTuple):
    """The bytes of a run's result, while it is being put together."""

    ends: float
    records: float
    subject: str

    @classmethod
    def of(
        cls, task: Task, shard: Task, recorders: Sequence[Recorder], clock: Clock, n_shards: int
    ) -> Self:
        """`shard` is a part of `task` with its probes, of which `n_shards` run at once."""
        # Tallies are copied once more, in up to twice the bits, to make their results.
        numbers = math.prod(task.state_shape) + 2 + 3 * sum(map(math.prod, task.tally_shapes))
        ends = task.n_paths * (numbers * task.dtype.itemsize + 1)
        # Each shard holds a statistic in 32 and in 64 bits, and merging holds two more in 64.
        copies = (
            3 * n_shards + 4 if isinstance(each, Statistic) else task.n_paths / shard.n_paths
            for each in recorders
        )
        records = sum(n * size for n, size in zip(copies, _record_bytes(shard, clock), strict=True))
        values = f", for {task.n_values:,} values," if task.swept else ""
        subject = (
            f"The output of {task.n_paths:,} paths of shape {task.state_shape} "
            f"over {clock.n_steps:,} steps{values}"
        )
        repeats = 2 * task.n_values if task.swept else 1  # A sweep is stacked at the end.
        return cls(repeats * ends, repeats * records, subject)

    @property
    def total(self) -> float:
        return self.ends + self.records

    def times(self, factor: float) -> Self:
        return self._replace(ends=self.ends * factor, records=self.records * factor)

    def require(self, device: Any = None) -> None:
        advice = (
            "Record less often, as with Paths(every=100), or use a streaming recorder: "
            "Moments, Histogram, Expectation or Final."
            if self.records > self.ends
            else "Record only statistics, such as Moments or Histogram, which take any number of "
            "paths outside jit. Or split it into calls with fewer paths, numbered by first_path."
        )
        require_memory(self.total, self.subject, advice, device)


def device_bytes(shard: Task, clock: Clock) -> int:
    """What an accelerator holds while it runs a task, for one value of a sweep."""
    working = _WORKING_COPIES * shard.n_paths * shard.width * shard.dtype.itemsize
    supplied = bytes_of(shard.noise.increments)
    return working + supplied + 2 * sum(_record_bytes(shard, clock))


def _record_bytes(task: Task, clock: Clock) -> list[int]:
    sizes = (
        (*map(bytes_of, probe.shapes), len(Times(clock, probe.every))) for probe in task.probes
    )
    return [state + row * n_rows for state, row, n_rows in sizes]
