"""A run inside the caller's `jit`, `vmap` or `grad`: one group of paths, in one program."""

from collections.abc import Hashable
from functools import partial

import jax
from jax import lax

from jaxsde.ensemble import loop
from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.fused import fused
from jaxsde.ensemble.outcome import Outcome
from jaxsde.ensemble.plan import make_plan
from jaxsde.ensemble.segments import next_segment
from jaxsde.ensemble.task import Task
from jaxsde.numerics.derivatives import differentiated_as, refusing_derivatives
from jaxsde.numerics.gpu.launch import runs_kernels
from jaxsde.numerics.tracing import derivative_rules

_STOPS_HAVE_NO_DERIVATIVE = (
    "A path that stops is not a smooth function of its start or parameters, so this gradient would "
    "be wrong. Use fokker_planck, whose passage times have gradients, or compare runs on one key, "
    "as `sweep` does."
)


def run_transformed(task: Task, clock: Clock, device: jax.Device) -> Outcome:
    if task.stoppers:
        task = refusing_derivatives(task, _STOPS_HAVE_NO_DERIVATIVE)
    return _run(task, clock, runs_kernels(device), derivative_rules(task))


# The jit spares a bare `grad` or `vmap` from compiling the loop at each call.
@partial(jax.jit, static_argnames=("clock", "fuses", "rules"))
def _run(task: Task, clock: Clock, fuses: bool, rules: Hashable) -> Outcome:
    def run(task: Task, *, grouped: bool = False) -> Outcome:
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
) -> Outcome:
    times = [Times(clock, probe.every) for probe in task.probes]
    plan = make_plan(task, clock, on_cpu=on_cpu, streaming=False)
    plan = fused(plan, task, is_mapped=True) if fuses else plan
    carry, step = loop.begin(task, plan), 0
    while step < clock.n_steps:
        filled = [each.count_until(step) for each in times]
        segment, trips, step = next_segment(plan, clock, times, step, filled)
        carry = loop.advance(task, plan, carry, segment, trips, grouped=grouped)
    return loop.with_rows(task, carry, loop.finish(task, carry))
