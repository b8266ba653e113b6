"""A run inside the caller's `jit`, `vmap` or `grad`: one group of paths, in one program."""

from collections.abc import Hashable
from functools import partial

import jax
from jax import lax

from jaxsde.ensemble import loop
from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.fused import fused
from jaxsde.ensemble.plan import make_plan
from jaxsde.ensemble.segments import next_segment
from jaxsde.ensemble.task import Task
from jaxsde.numerics.derivatives import differentiated_as, refusing_derivatives
from jaxsde.numerics.gpu.launch import runs_kernels
from jaxsde.numerics.gpu.operations import GROUP
from jaxsde.numerics.machine import default_device
from jaxsde.numerics.tracing import derivative_rules

_STOPS_HAVE_NO_DERIVATIVE = (
    "A path that stops is not a smooth function of its start or parameters, so this gradient would "
    "be wrong. Use fokker_planck, whose passage times have gradients, or compare runs on one key, "
    "as `sweep` does."
)


def run_transformed(task: Task, clock: Clock) -> loop.Outcome:
    if task.stoppers:
        task = refusing_derivatives(task, _STOPS_HAVE_NO_DERIVATIVE)
    # Under `vmap`, few paths would leave most threads of a kernel idle.
    fuses = task.n_paths >= GROUP // 2 and runs_kernels(default_device())
    return _run(task, clock, fuses, derivative_rules(task))


# The jit spares a bare `grad` or `vmap` from compiling the loop at each call.
@partial(jax.jit, static_argnames=("clock", "fuses", "rules"))
def _run(task: Task, clock: Clock, fuses: bool, rules: Hashable) -> loop.Outcome:
    def run(task: Task, *, grouped: bool = False) -> loop.Outcome:
        # The platform is known only when the caller's program is compiled.
        return lax.platform_dependent(
            task,
            cpu=partial(_run_on, clock, on_cpu=True, grouped=grouped),
            default=partial(
                _run_on, clock, on_cpu=False, grouped=grouped, fuses=fuses and not grouped
            ),
        )

    return differentiated_as(run, lambda task: run(task.with_own_scalars(), grouped=True))(task)


def _run_on(
    clock: Clock, task: Task, *, on_cpu: bool, grouped: bool, fuses: bool = False
) -> loop.Outcome:
    times = [Times(clock, probe.every) for probe in task.probes]
    plan = make_plan(task, clock, on_cpu=on_cpu, streaming=False)
    plan = fused(plan, task) if fuses else plan
    carry, step = loop.begin(task, plan), 0
    while step < clock.n_steps:
        filled = [each.count_until(step) for each in times]
        segment, trips, step = next_segment(plan, clock, times, step, filled)
        carry = loop.advance(task, plan, carry, segment, trips, grouped=grouped)
    outcome = loop.finish(task, carry)
    records = tuple(
        ended if probe.every is None else ended._replace(rows=running.rows)
        for probe, ended, running in zip(task.probes, outcome.records, carry.records, strict=True)
    )
    return outcome._replace(records=records)
