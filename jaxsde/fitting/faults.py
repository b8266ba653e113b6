"""Why a likelihood is not finite at the start: which sample, or which parameter."""

import bisect
import dataclasses
import math

import numpy as np

from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Euler, Exact
from jaxsde.fitting.objective import OnRecord
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.sums import Question
from jaxsde.numerics.cholesky import cholesky

_SINGULAR = "a component has no noise of its own"
_UNEXPLAINED = "the law of an increment, or its derivative, is undefined"
_PROBES = 32
_MOST_TRIED = 64  # Parameters.


def not_finite(objective: OnRecord, euler: Euler, parameters: Parameters) -> ValueError:
    probe = _Probe(objective, parameters.start)
    position, increment = probe.first_fault()
    cause = _cause(increment, euler, parameters.start)
    values = [
        f"{name} = {value:g}"
        for name, value in zip(parameters.names, parameters.start, strict=True)
    ]
    culprits = [
        value for i, value in enumerate(values[:_MOST_TRIED]) if probe.is_mended_by(i, increment)
    ]
    if cause == _SINGULAR and objective.likelihood is euler and not culprits:
        return ValueError(f"Euler's likelihood is undefined, as {cause}. Use the default one.")
    if probe.fails_everywhere():
        return ValueError(
            f"The likelihood is not finite at the start: {cause or _UNEXPLAINED} with "
            f"{', '.join(culprits or values[:8])}. Set another start with model.with_params."
        )
    series, x = objective.record.series, increment.x
    if not cause and isinstance(objective.likelihood, Exact):
        position, x, cause = position + 1, x + increment.dx, "the process cannot get there"
    sample = np.array2string(x.reshape(series.state_shape), precision=6)
    advice = (
        f"start from another value than {' or '.join(culprits)}" if culprits else "change the model"
    )
    return ValueError(
        f"The sample {sample} in {series.place(position)} is outside the model's domain: "
        f"{cause or _UNEXPLAINED}. Mark it as a gap with NaN, or {advice}."
    )


def _cause(increment: Increments, euler: Euler, theta: np.ndarray) -> str:
    x, _, t, _, _ = increment.map(lambda each: each[..., 0])
    drift, source = map(np.asarray, euler.coefficients(theta, x, t))
    if not np.isfinite(drift).all():
        return "the drift is not finite"
    if not np.isfinite(source).all():
        return "the noise is not finite"
    if not source.any():
        return "the noise is zero"
    return _SINGULAR if math.isnan(cholesky(source).sum()) else ""


@dataclasses.dataclass(frozen=True)
class _Probe:
    objective: OnRecord
    theta: np.ndarray

    def fails(self, increments: Increments) -> bool:
        batch = self.objective.record.batch_of(increments)
        sums, _ = self.objective.on(
            batch, Question.of_value(self.theta)._replace(wants_products=True)
        )
        return not all(np.isfinite(each).all() for each in sums)

    def first_fault(self) -> tuple[int, Increments]:
        """The position in the series at which it starts, and the increment."""
        record = self.objective.record
        start = next((i for i in record.piece_starts if self.fails(record.piece(i))), 0)
        piece = record.piece(start)
        index = bisect.bisect(
            range(piece.size - 1), False, key=lambda i: self.fails(piece.part(0, i + 1))
        )
        return start + index, piece.part(index, index + 1)

    def fails_everywhere(self) -> bool:
        some = self.objective.record.drawn(_PROBES, np.random.default_rng(0))
        return all(self.fails(some.part(i, i + 1)) for i in range(_PROBES))

    def is_mended_by(self, index: int, increment: Increments) -> bool:
        value, is_chosen = self.theta[index], np.arange(len(self.theta)) == index
        below_data = increment.x.min() - abs(increment.dx).max()
        others = 0.5, -value, value / 2, value * 1e-6, value + 1, below_data
        probes = (_Probe(self.objective, np.where(is_chosen, each, self.theta)) for each in others)
        return not all(probe.fails(increment) for probe in probes)
