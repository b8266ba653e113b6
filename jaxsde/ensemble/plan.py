"""How the one time loop is laid out for a platform. No choice here changes a path's noise.

The figures come from timings on a CPU and from kernel counts for a GPU; docs/design.md has the
reasons.
"""

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.followers.targets import Levels
from jaxsde.ensemble.probe import Probe
from jaxsde.ensemble.schemes.explicit import Euler
from jaxsde.ensemble.streams import STEPS_PER_DRAW
from jaxsde.ensemble.task import Task
from jaxsde.numerics.arrays import bytes_of

if TYPE_CHECKING:
    from jaxsde.ensemble.fused import RoundKernel

LEAST_INLINE_STRIDE = 8
_LEAST_INLINE_CPU_PATHS = 256
_CPU_SQUADS = 128, 1024  # The smallest and the largest.
_MOST_FULLY_UNROLLED = 4  # With more components, a full block takes a minute to compile.
_NOISE_BUFFER_ELEMENTS = 2**16
_BUFFERED_BLOCKS = 8, 1024  # The shortest and the longest.
_BUFFERED_OVERHEAD = 2.0  # What a block costs beyond its steps, in steps.
_ROW_BUFFER_BYTES = 2**18, 2**22  # The least and the most.


class _Platform(NamedTuple):
    most_split_components: int
    inline_block: int
    inline_overhead: float
    least_even_block: float  # A block this short that needs no masks still beats a full one.


_CPU = _Platform(4, 8, 0.5, 4)
_ACCELERATOR = _Platform(8, 16, 8.0, math.inf)  # Masks cost it little, and let segments be padded.


@dataclasses.dataclass(frozen=True)
class Plan:
    block: int  # Steps whose noise is drawn together.
    inline: bool  # A block is unrolled and fused with its noise, rather than looped over a buffer.
    split: bool  # The state and its noise are held as one array for each component.
    stride: int | None  # Steps between the ticks at which recorders may look, if any do.
    dense: bool  # A block holds whole strides, rather than a stride whole blocks.
    ragged: bool  # Some steps of a block may be discarded, and the run's last may be short.
    capacities: tuple[int, ...]  # Rows that each recorder's buffer can keep.
    spare_rows: int  # Further rows in each buffer, which may be overwritten.
    squad: int | None = None  # Where paths stop, how many of the others advance together.
    packs_arrival: bool = False  # The state's array also carries a passage time out of each block.
    holds_noise: bool = False  # An unrolled block's noise is kept in memory, for several uses.
    way_back: "Plan | None" = None  # The layout of a block's derivative, where it differs.
    kernel: "RoundKernel | None" = None  # Takes all of a round's blocks in one launch on a GPU.
    native: bool = False  # Normals come from a GPU's own instructions.
    dates_failures: bool = True


def make_plan(task: Task, clock: Clock, *, on_cpu: bool, streaming: bool) -> Plan:
    """With `streaming`, rows pass through a small buffer; otherwise the buffer holds them all."""
    platform = _CPU if on_cpu else _ACCELERATOR
    stride = math.gcd(*(probe.every or 0 for probe in task.probes)) or None
    components = task.components
    split = inline = components <= platform.most_split_components
    is_seen_often = stride is not None and stride < LEAST_INLINE_STRIDE
    squad = None
    if task.stoppers and not is_seen_often:
        can_gather = on_cpu and task.noise.increments is None
        squad = _cpu_squad(task.n_paths) if can_gather else task.n_paths
    has_only_levels = len(task.followers) == 1 and isinstance(task.followers[0], Levels)
    lanes = squad or task.n_paths
    if on_cpu:
        # A CPU fuses only what has a single output.
        is_single = (
            task.width == 1 and not task.is_colored and (has_only_levels or not task.followers)
        )
        inline = is_single and task.n_paths >= _LEAST_INLINE_CPU_PATHS and not is_seen_often
    inline = inline and not task.has_loops and task.noise.substeps is None

    if inline:
        longest = platform.inline_block if components <= _MOST_FULLY_UNROLLED else STEPS_PER_DRAW
        if on_cpu and task.swept:
            longest = STEPS_PER_DRAW  # With no noise to compute, steps only wait for one another.
        overhead, dense = platform.inline_overhead, is_seen_often
    else:
        affordable = _NOISE_BUFFER_ELEMENTS // (lanes * task.width)
        longest, overhead = int(np.clip(affordable, *_BUFFERED_BLOCKS)), _BUFFERED_OVERHEAD
        dense = stride is not None and stride < longest and squad is None
        if task.has_loops or task.noise.substeps is not None:
            # Steps are dear here, so a short run should not discard many.
            longest = min(longest, max(STEPS_PER_DRAW, 1 << (clock.n_steps - 1).bit_length()))

    even_block = math.gcd(longest, clock.n_steps, stride or 0)
    is_even = even_block >= platform.least_even_block and clock.last_dt == clock.dt
    ragged = not (inline and is_even and not dense)
    if not ragged:
        block = even_block
    elif dense or stride is None:
        unit = math.lcm(stride or 1, STEPS_PER_DRAW)
        block = unit * max(1, longest // unit)
    else:
        block = _cheapest_block(stride, longest, overhead)

    ticks = block // stride if dense and stride else 1

    def capacity(probe: Probe) -> int:
        n_rows = len(Times(clock, probe.every))
        if not streaming:
            return n_rows
        # Coarse in the number of rows, so that most changes of t_end need no compilation.
        few, many = (size // max(bytes_of(probe.shapes.rows), 1) for size in _ROW_BUFFER_BYTES)
        return max(ticks + 1, few, min(many, 1 << n_rows.bit_length()))

    capacities = tuple(map(capacity, task.probes))
    spare_rows = ticks if streaming else 0
    plan = Plan(
        block,
        inline,
        split,
        stride,
        dense,
        ragged,
        capacities,
        spare_rows,
        squad,
        packs_arrival=on_cpu and inline and has_only_levels,
        holds_noise=on_cpu and inline and bool(task.swept),
    )
    if not (on_cpu and inline):
        return plan
    # The way back has several outputs, and a CPU would draw the noise for each. Unrolled, only the
    # plainest steps compile quickly.
    is_plain = isinstance(task.scheme, Euler) and not task.has_events
    way_back = dataclasses.replace(plan, inline=is_plain, holds_noise=True, packs_arrival=False)
    return dataclasses.replace(plan, way_back=way_back)


def overhang(stride: int) -> int:
    """Blocks start at whole draws, so they can begin this many steps before a stride does."""
    return STEPS_PER_DRAW - math.gcd(stride, STEPS_PER_DRAW)


def _cpu_squad(n_paths: int) -> int:
    """A small squad pays more for each block, and a large one idles until its last path stops."""
    size = int(np.clip(1 << (2 * math.isqrt(n_paths)).bit_length(), *_CPU_SQUADS))
    return size if n_paths > 2 * size else n_paths


def _cheapest_block(stride: int, longest: int, overhead: float) -> int:
    covered = stride + overhang(stride)
    blocks = range(STEPS_PER_DRAW, longest + 1, STEPS_PER_DRAW)
    return min(blocks, key=lambda block: -(-covered // block) * (block + overhead))
