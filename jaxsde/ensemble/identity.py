"""What makes two runs the same study, for a checkpoint or for the processes of a cluster."""

import dataclasses
from typing import Any

from jaxsde.ensemble.recorders.histogram import Histogram
from jaxsde.ensemble.recorders.moments import Moments
from jaxsde.ensemble.recorders.paths import Final, Paths
from jaxsde.ensemble.request import Request
from jaxsde.ensemble.task import Task
from jaxsde.numerics.digest import digest


def describe(request: Request, task: Task) -> dict[str, str]:
    """A hash of each setting, by the name that a message gives it.

    Users' functions count by the operations that they perform, and the numbers that they read.
    """
    pair = task.for_paths(range(min(task.n_paths, 2)))

    def recorded(recorder: Any) -> Any:
        if type(recorder) is Histogram:
            return recorder.edges, recorder.every
        if type(recorder) in (Final, Moments, Paths):
            return dataclasses.astuple(recorder)
        return pair.observed_by([recorder]).probes, getattr(recorder, "options", None)

    clock, streams = request.sample.clock, task.noise.streams
    settings = {
        "model": (task.coefficients, task.jumps),
        "parameters": (task.params, task.swept),
        "start": getattr(task.start, "sample", task.start),
        "key or increments": (streams and streams.round_keys, task.noise.increments),
        "paths": (request.sample.n_paths, request.first_path, request.sample.antithetic),
        "times": (clock.t0, clock.t_end, clock.dt),
        "precision": task.dtype,
        "scheme": (request.scheme.lower(), task.is_colored),
        "boundaries": task.walls,
        "recorders or targets": (
            [
                (name, type(each).__name__, recorded(each))
                for name, each in request.recorders.items()
            ],
            task.followers,
        ),
    }
    return {name: digest(value) for name, value in settings.items()}
