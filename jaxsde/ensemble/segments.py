"""A run's steps, cut into stretches that the time loop can count in 32 bits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.plan import Plan, overhang
from jaxsde.ensemble.streams import STEPS_PER_DRAW
from jaxsde.numerics.index import WideIndex

LONGEST_SEGMENT = 2**30
NEVER = 2**31 - 1  # A step beyond every segment.


class Segment(NamedTuple):
    """Steps `begin` to `end`, in rounds of `round_length`. All count from `origin`.

    Recorders may look after each round or, in a dense plan, after each stride within it.
    """

    origin: WideIndex  # Where a draw of noise starts.
    begin: Any
    end: Any
    round_length: Any
    run_end: Any
    next_due: Any  # For each recorder, the step at which it next looks ...
    next_slot: Any  # ... and the place for that row in its buffer.


class Trips(NamedTuple):
    """A segment's loop counts as Python integers, which reverse-mode differentiation needs."""

    rounds: int
    blocks: int


def next_segment(
    plan: Plan,
    clock: Clock,
    times: Sequence[Times],
    step: int,
    filled: Sequence[int],
    budget: int = LONGEST_SEGMENT,
) -> tuple[Segment, Trips, int]:
    """The segment after `step` steps, and the step at which it ends.

    It takes about `budget` steps, or fewer where a buffer with `filled` rows would overflow.
    """
    left = clock.n_steps - step
    length = max(1, min(budget, LONGEST_SEGMENT) // plan.block) * plan.block
    for each, capacity, rows in zip(times, plan.capacities, filled, strict=True):
        if each.every and len(each) - each.count_until(step) > capacity - rows:
            last_that_fits = each.count_until(step) - 1 + capacity - rows
            length = min(length, last_that_fits * each.every - step)
    if plan.dense:
        round_length = plan.block
    else:
        to_tick = plan.stride - step % plan.stride if plan.stride else left
        round_length = min(to_tick, length, left)
        if round_length != plan.stride:
            length = round_length
    if length < left:
        length = max(1, length // round_length) * round_length
    length = min(length, left)

    begin = step % STEPS_PER_DRAW
    origin = step - begin
    next_due = [each.count_until(step) * (each.every or 0) - origin for each in times]
    segment = Segment(
        origin=WideIndex.of(origin),
        begin=np.int32(begin),
        end=np.int32(begin + length),
        round_length=np.int32(round_length),
        run_end=np.int32(min(clock.n_steps - origin, NEVER)),
        next_due=np.array([min(max(due, 0), NEVER) for due in next_due], np.int32),
        next_slot=np.array(filled, np.int32),
    )
    covered = round_length + overhang(plan.stride or STEPS_PER_DRAW)
    blocks = 1 if plan.kernel else -(-covered // plan.block)  # A kernel counts its own.
    return segment, Trips(-(-length // round_length), blocks), step + length
