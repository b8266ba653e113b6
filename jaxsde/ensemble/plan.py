"""How the one time loop is laid out for a platform. No choice here changes a path's noise.

The figures come from timings on a CPU and from kernel counts for a GPU; docs/design.md has the
reasons.
"""

import dataclasses
import math

from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.noise import STEPS_PER_DRAW
from jaxsde.ensemble.task import Task
from jaxsde.numerics.arrays import bytes_of

_MOST_SPLIT_COMPONENTS = 8
_LEAST_INLINE_STRIDE = 8
_LEAST_INLINE_PATHS = 256
_NOISE_BUFFER_ELEMENTS = 2**16
_LONGEST_BLOCK = 1024
_ROW_BUFFER_BYTES = 2**18, 2**23  # The least and the most.


@dataclasses.dataclass(frozen=True)
class Plan:
    block: int  # Steps whose noise is drawn together.
    inline: bool  # A block is unrolled and fused with its noise, rather than looped over a buffer.
    split: bool  # The state is held as one array for each component.
    stride: int | None  # Steps between the ticks at which recorders may look, if any do.
    dense: bool  # A block holds whole strides, rather than a stride whole blocks.
    ragged: bool  # Some steps of a block may be discarded, and the run's last may be short.
    capacities: tuple[int, ...]  # Rows in each recorder's buffer.


def make_plan(task: Task, clock: Clock, platform: str, *, streaming: bool) -> Plan:
    """With `streaming`, rows pass through a small buffer; otherwise the buffer holds them all."""
    stride = math.gcd(*(probe.every or 0 for probe in task.probes)) or None
    split = math.prod(task.state_shape) <= _MOST_SPLIT_COMPONENTS
    is_often_seen = stride is not None and stride < _LEAST_INLINE_STRIDE
    if platform == "cpu":
        inline = task.width == 1 and task.n_paths >= _LEAST_INLINE_PATHS and not is_often_seen
    else:
        inline = split and math.prod(task.brownian_shape) <= _MOST_SPLIT_COMPONENTS
    if inline:
        longest, overhead = (8, 0.5) if platform == "cpu" else (16, 8)
        dense = is_often_seen
    else:
        affordable = _NOISE_BUFFER_ELEMENTS // (task.n_paths * task.width)
        longest, overhead = min(max(affordable, 8), _LONGEST_BLOCK), 2
        dense = stride is not None and stride < longest
    if stride is None:
        block = longest - longest % STEPS_PER_DRAW
    elif dense:
        unit = math.lcm(stride, STEPS_PER_DRAW)
        block = unit * max(1, longest // unit)
    else:
        block = _cheapest_block(stride, longest, overhead)
    ragged = True
    if inline and not dense and clock.last_dt == clock.dt:
        fitting = math.gcd(longest, clock.n_steps, stride or 0)
        if fitting >= (STEPS_PER_DRAW if platform == "cpu" else longest):
            block, ragged = fitting, False
    least_rows = 2 + (block // stride if dense and stride else 1)
    capacities = tuple(
        _streaming_capacity(n_rows, bytes_of(probe.shapes.rows), least_rows)
        if streaming
        else n_rows
        for probe in task.probes
        for n_rows in [len(Times(clock, probe.every))]
    )
    return Plan(block, inline, split, stride, dense, ragged, capacities)


def _cheapest_block(stride: int, longest: int, overhead: float) -> int:
    """Blocks start at whole draws, so they overhang a stride by steps that are thrown away."""
    covered = stride + STEPS_PER_DRAW - math.gcd(stride, STEPS_PER_DRAW)
    blocks = range(STEPS_PER_DRAW, longest + 1, STEPS_PER_DRAW)
    return min(blocks, key=lambda block: -(-covered // block) * (block + overhead))


def _streaming_capacity(n_rows: int, row_bytes: int, least_rows: int) -> int:
    """Coarse in `n_rows`, so that most changes of `t_end` need no compilation."""
    few, many = (size // max(row_bytes, 1) for size in _ROW_BUFFER_BYTES)
    return max(least_rows, few, min(many, 1 << (n_rows + least_rows).bit_length()))
