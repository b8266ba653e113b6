"""Turns the outcome of the time loop into a `Run`, in which no failure goes unseen."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsde.ensemble.clock import Times
from jaxsde.ensemble.outcome import Outcome
from jaxsde.ensemble.recorders.functionals import Functional, Tally
from jaxsde.ensemble.recorders.protocol import Record, Recorder, Sample, Statistic
from jaxsde.ensemble.run import Run
from jaxsde.numerics.arrays import is_floating, is_traced, namespace


class FailedPathsWarning(RuntimeWarning):
    """Some paths became infinite or NaN."""


def make_run(outcome: Outcome, recorders: Mapping[str, Recorder], sample: Sample) -> Run:
    ends, failures, records = outcome
    first_failure = failures.first_step
    clock, has_path_axis = sample.clock, sample.n_paths is not None
    if not is_traced(first_failure):
        first_failure = np.asarray(first_failure)
    if not has_path_axis:
        ends = _squeezed(ends, 0)
    results, tallies = {}, iter(ends.tallies if ends else ())
    for (name, recorder), record in zip(recorders.items(), records, strict=True):
        times = Times(clock, recorder.every)
        if isinstance(recorder, Functional):
            record = Record(Tally(next(tallies), ends.final, ends.failed, ends.stop_step), None)
        elif isinstance(recorder, Statistic):
            if is_traced(first_failure) or first_failure < np.inf:
                record = _spoiled(record, times, first_failure)
        elif not has_path_axis:
            rows_axis = 0 if times.every is None else 1
            record = Record(_squeezed(record.state, 0), _squeezed(record.rows, rows_axis))
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            results[name] = recorder.finish(record, times)
    return Run(results, ends and ends._replace(tallies=()), failures, clock, sample.n_paths)


def warn_of_failures(run: Run) -> None:
    warnings.warn(
        f"{run.failure_report}: they became infinite or NaN, and statistics are NaN from then "
        "on. See run.failed and run.failure_time. A smaller dt helps if the model is stable.",
        FailedPathsWarning,
        stacklevel=3,
    )


def _spoiled(record: Record, times: Times, first_failure: Any) -> Record:
    """Make a statistic NaN from the first failure on. An indicator, say, would hide a NaN path."""

    def spoil(tree: Any, where: Any) -> Any:
        def spoil_leaf(leaf: Any) -> Any:
            if not is_floating(leaf):
                return leaf
            mask = where.reshape(where.shape + (1,) * (leaf.ndim - where.ndim))
            return namespace(leaf, mask).where(mask, np.nan, leaf)

        return jax.tree.map(spoil_leaf, tree)

    return Record(
        spoil(record.state, first_failure < np.inf),
        spoil(record.rows, first_failure <= times.steps.astype(first_failure.dtype)),
    )


def _squeezed(tree: Any, axis: int) -> Any:
    def squeeze(leaf: jax.Array) -> jax.Array:
        if (
            is_traced(leaf)
            or not isinstance(leaf, jax.Array)
            or next(iter(leaf.devices())).platform != "cpu"
        ):
            return leaf.squeeze(axis)
        # Through NumPy it takes neither a copy nor a compilation.
        return jax.device_put(np.asarray(leaf).squeeze(axis))

    return jax.tree.map(squeeze, tree)
