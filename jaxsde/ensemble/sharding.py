"""The time loop on several devices: each runs the same program on a task of its own."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
from jax import lax

from jaxsde.ensemble.outcome import Outcome, by_path_axis, joined, merged
from jaxsde.ensemble.recorders.protocol import Recorder
from jaxsde.ensemble.task import Task
from jaxsde.numerics.arrays import namespace
from jaxsde.numerics.devices import AXIS, SHARED, Devices, on_devices, split_along, unstacked

STACKED = split_along(0)  # A first axis, with one entry for each device.


def stacked(tasks: Sequence[Task]) -> Task:
    return jax.tree.map(lambda *each: namespace(*each).stack(each), *tasks)


def equal_parts(paths: range, count: int) -> list[range]:
    size = len(paths) // count
    return [paths[i * size : (i + 1) * size] for i in range(count)]


def own_entry(tree: Any) -> Any:
    return unstacked(tree, 1)[0]


def as_entry(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[None], tree)


def outcome_specs(task: Task, recorders: Sequence[Recorder], total: Any) -> Outcome:
    return by_path_axis(recorders, lambda axis: split_along(axis + bool(task.swept)), total)


def run_sharded(
    run: Callable[[Task], Outcome], task: Task, recorders: Sequence[Recorder], devices: Devices
) -> Outcome:
    """Inside a caller's program. Paths that do not divide evenly run apart, on every device."""
    for_each_value: Any = jax.vmap if task.swept else lambda function: function
    n_even = task.n_paths - task.n_paths % (len(devices) * task.unit)

    def part(paths: range) -> Task:
        return task.for_paths(paths).observed_by(recorders)

    def on_one_device(tasks: Task) -> Outcome:
        outcome = run(own_entry(tasks))
        totals = unstacked(lax.all_gather(outcome.totals(recorders), AXIS), len(devices))
        merge = for_each_value(partial(merged, recorders=recorders))
        return outcome.with_totals(reduce(merge, totals))

    outcomes = []
    if n_even:
        specs, parts = (
            outcome_specs(task, recorders, SHARED),
            equal_parts(range(n_even), len(devices)),
        )
        probes = part(parts[0]).probes
        tasks = stacked([task.for_paths(each).with_probes(probes) for each in parts])
        outcomes.append(jax.jit(on_devices(devices, on_one_device, STACKED, specs))(tasks))
    if n_even < task.n_paths:
        outcomes.append(run(part(range(n_even, task.n_paths))))
    return for_each_value(partial(joined, recorders=recorders))(outcomes)
