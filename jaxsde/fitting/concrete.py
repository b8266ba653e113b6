"""A fit to concrete data, which streams through compiled pieces."""

import numpy as np

from jaxsde.fitting import verdict
from jaxsde.fitting.descent import descend
from jaxsde.fitting.errors import MOST_WITH_ERRORS, MOST_WITH_HESSIAN, Errors
from jaxsde.fitting.faults import not_finite
from jaxsde.fitting.geometry import Frame, Point
from jaxsde.fitting.likelihoods import Euler
from jaxsde.fitting.objective import OnRecord
from jaxsde.fitting.options import Method
from jaxsde.fitting.outcome import Outcome
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.problem import require_increments
from jaxsde.fitting.record import Record
from jaxsde.fitting.search import distance_to_maximum
from jaxsde.fitting.starts import Ascent, with_first_signs
from jaxsde.fitting.total import record_total


def fit_concrete(
    objective: OnRecord, euler: Euler, parameters: Parameters, method: Method, errors: str
) -> Outcome:
    record, theta, losses = objective.record, parameters.start, np.zeros(0)
    _check_data(record, len(theta) if method.searches else 1)
    if method.descent:
        if not np.isfinite(record_total(objective.likelihood, theta, record)):
            raise not_finite(objective, euler, parameters)
        theta, losses = descend(objective.likelihood, record, parameters, method.descent)
        if len(theta) > MOST_WITH_ERRORS:
            return _of_large(objective, parameters, theta, losses)
        theta = with_first_signs(theta, parameters, objective)
        if not method.searches:
            return _of_descent(objective, parameters, theta, losses, errors)
    summit = Ascent(parameters, euler, theta, method.limits).maximize(objective)
    point = summit.point
    if not point.is_finite:
        raise not_finite(objective, euler, parameters)
    spread = Errors.at(
        objective, point, parameters.bounds, errors, curved=len(theta) <= MOST_WITH_HESSIAN
    )
    history = np.concatenate([losses, -summit.history[~np.isnan(summit.history)] / record.count])
    judged = verdict.of_search(summit, bool(spread.is_peak), parameters)
    return Outcome(point.theta, float(point.log_likelihood), record.count, history, spread, judged)


def _of_descent(
    objective: OnRecord, parameters: Parameters, theta: np.ndarray, losses: np.ndarray, errors: str
) -> Outcome:
    frame, sample = Frame.plain(len(theta)), objective.on_small_sample
    frame = Point.of(theta, sample.sums(theta, frame.directions), frame).frame
    point = Point.of(theta, objective.sums(theta, frame.directions), frame)
    spread = Errors.at(objective, point, parameters.bounds, errors, curved=False)
    distance = float(distance_to_maximum(point, parameters.active_bounds))
    judged = verdict.of_descent(distance, int(spread.rank))
    return Outcome(theta, float(point.log_likelihood), objective.count, losses, spread, judged)


def _of_large(
    objective: OnRecord, parameters: Parameters, theta: np.ndarray, losses: np.ndarray
) -> Outcome:
    spread = Errors.unknown(theta, parameters.bounds)
    directions = verdict.probing_directions(len(theta)) * ~spread.is_at_bound
    zeros = np.zeros(len(directions))
    point = Point.of(zeros, objective.sums(theta, directions), Frame.plain(len(zeros)))
    rank = int((~point.principal().is_flat).sum())
    judged = verdict.of_descent(float(distance_to_maximum(point, None)), rank)
    return Outcome(theta, float(point.log_likelihood), objective.count, losses, spread, judged)


def _check_data(record: Record, n_parameters: int) -> None:
    require_increments(record.count)
    if record.count * record.series.components < n_parameters:
        raise ValueError(
            f"Too few samples: {record.count} increments cannot give {n_parameters} parameters."
        )
    moves = np.zeros(record.series.components, bool)
    for start in record.piece_starts:
        moves |= record.read(start, start + record.piece_starts.step).valid().dx.any(axis=1)
        if moves.all():
            return
    subject = f"Component {moves.argmin()}" if record.series.state_shape else "The record"
    raise ValueError(f"{subject} is constant, so it has no noise to fit.")
