"""The compiled programs that run a tile, on one device or on several."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax

from jaxsde.ensemble import loop
from jaxsde.ensemble.outcome import Outcome
from jaxsde.ensemble.plan import Plan
from jaxsde.ensemble.segments import Segment, Trips
from jaxsde.ensemble.sharding import STACKED, as_entry, own_entry
from jaxsde.ensemble.task import Task
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.devices import SHARED, Devices, on_devices
from jaxsde.numerics.parcel import Parcel


class Kernels(NamedTuple):
    begin: Callable[..., loop.Carry]
    advance: Callable[..., loop.Carry]
    finish: Callable[..., Outcome]


@lru_cache
def plain_kernels(on_cpu: bool) -> Kernels:
    return _compiled(Kernels(loop.begin, loop.advance, loop.finish), on_cpu)


@lru_cache
def sharded_kernels(on_cpu: bool, devices: Devices, specs: Outcome) -> Kernels:
    """The task, the carry and the totals are stacked. Paths come out as one array."""

    def begin(task: Task, plan: Plan) -> loop.Carry:
        def own(task: Task) -> Any:
            return as_entry(loop.begin(own_entry(task), plan))

        return on_devices(devices, own, STACKED, STACKED)(task)

    def advance(
        task: Task, plan: Plan, carry: loop.Carry, segment: Segment, trips: Trips | None
    ) -> loop.Carry:
        def own(task: Task, carry: loop.Carry, segment: Segment) -> Any:
            return as_entry(loop.advance(own_entry(task), plan, own_entry(carry), segment, trips))

        return on_devices(devices, own, (STACKED, STACKED, SHARED), STACKED)(task, carry, segment)

    def finish(task: Task, carry: loop.Carry) -> Outcome:
        def own(*stacked: Any) -> Outcome:
            task, carry = own_entry(stacked)
            outcome = loop.with_rows(task, carry, loop.finish(task, carry))
            pairs = zip(outcome.records, specs.records, strict=True)
            records = (as_entry(each) if spec is STACKED else each for each, spec in pairs)
            return Outcome(outcome.ends, as_entry(outcome.failures), tuple(records))

        return on_devices(devices, own, STACKED, specs)(task, carry)

    return _compiled(Kernels(begin, advance, finish), on_cpu)


@partial(jax.jit, static_argnames=("plan", "trips"))
def run_at_once(parcel: Parcel, plan: Plan, trips: Trips) -> Outcome:
    """A task and its only segment. On an accelerator, three calls can cost more than the run."""
    task, segment = parcel.opened()
    carry = loop.advance(task, plan, loop.begin(task, plan), segment, trips)
    return loop.with_rows(task, carry, loop.finish(task, carry))


def _compiled(functions: Kernels, on_cpu: bool) -> Kernels:
    jit = partial(outermost_jit, on_cpu=on_cpu)
    return Kernels(
        jit(functions.begin, static_argnames="plan"),
        jit(functions.advance, static_argnames=("plan", "trips"), donate_argnames="carry"),
        jit(functions.finish),
    )
