"""Refuses a run that cannot fit in memory, before it starts."""

import math
from collections.abc import Sequence

from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.recorders.protocol import Recorder, Statistic
from jaxsde.ensemble.tiles import Tiling
from jaxsde.numerics.arrays import bytes_of
from jaxsde.numerics.machine import require_memory


def check_memory(tiling: Tiling, recorders: Sequence[Recorder], clock: Clock) -> None:
    task, (paths, device) = tiling.task, tiling.tiles[0]
    # Tallies are copied once more, in up to twice the bits, to make their results.
    numbers = math.prod(task.state_shape) + 2 + 3 * sum(map(math.prod, task.tally_shapes))
    ends = task.n_paths * (numbers * task.dtype.itemsize + 1)
    recorded = 0
    for recorder, probe in zip(recorders, tiling.probes[len(paths)], strict=True):
        state, row = map(bytes_of, probe.shapes)
        # Each worker holds a statistic in 32 and in 64 bits, and merging holds two more in 64.
        copies = 3 * tiling.n_workers + 4 if isinstance(recorder, Statistic) else len(tiling.tiles)
        recorded += copies * (state + row * len(Times(clock, probe.every)))
    advice = (
        "Record less often, as with Paths(every=100), or use a streaming recorder: "
        "Moments, Histogram, Expectation or Final."
        if recorded > ends
        else "Split it into calls with fewer paths, numbered by first_path."
    )
    subject = (
        f"The output of {task.n_paths:,} paths of shape {task.state_shape} "
        f"over {clock.n_steps:,} steps{f', for {task.n_values:,} values,' if task.swept else ''}"
    )
    repeats = 2 * task.n_values if task.swept else 1  # A sweep's results are stacked at the end.
    require_memory(repeats * (ends + recorded), subject, advice, device)
