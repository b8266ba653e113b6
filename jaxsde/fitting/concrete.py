"""A fit to concrete data, which streams through compiled pieces."""

import numpy as np

from jaxsde.fitting import verdict
from jaxsde.fitting.descent import descend
from jaxsde.fitting.errors import Errors
from jaxsde.fitting.faults import not_finite
from jaxsde.fitting.geometry import Frame, Point
from jaxsde.fitting.likelihoods import Euler
from jaxsde.fitting.objective import OnRecord
from jaxsde.fitting.options import Method
from jaxsde.fitting.outcome import Outcome
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.problem import check_record
from jaxsde.fitting.search import distance_to_maximum, point_at
from jaxsde.fitting.starts import Ascent, with_first_signs
from jaxsde.fitting.sums import FEW_DIRECTIONS, MOST_DIRECTIONS, Question
from jaxsde.fitting.total import record_total


def fit_concrete(
    objective: OnRecord, euler: Euler, parameters: Parameters, method: Method, errors: str
) -> Outcome:
    record, theta, losses = objective.record, parameters.start, np.zeros(0)
    check_record(record, len(theta) if method.searches else 1)
    if method.descent:
        if not np.isfinite(record_total(objective.likelihood, theta, record)):
            raise not_finite(objective, euler, parameters)
        theta, losses = descend(objective.likelihood, record, parameters, method.descent)
        if len(theta) > MOST_DIRECTIONS:
            return _of_large(objective, parameters, theta, losses)
        theta = with_first_signs(theta, parameters, objective)
        if not method.searches:
            return _of_descent(objective, parameters, theta, losses, errors)
    summit = Ascent(parameters, euler, theta, method.limits).maximize(objective)
    point = summit.point
    if not point.is_finite:
        raise not_finite(objective, euler, parameters)
    spread = Errors.at(objective, point, parameters.bounds, errors)
    history = np.concatenate([losses, -summit.history[~np.isnan(summit.history)] / record.count])
    judged = verdict.of_search(summit, bool(spread.is_peak), parameters)
    return Outcome(point.theta, float(point.log_likelihood), record.count, history, spread, judged)


def _of_descent(
    objective: OnRecord, parameters: Parameters, theta: np.ndarray, losses: np.ndarray, errors: str
) -> Outcome:
    frame = point_at(objective.on_small_sample, theta, Frame.plain(len(theta))).frame
    point = point_at(objective, theta, frame)
    spread = Errors.at(objective, point, parameters.bounds, errors, curved=False)
    distance = float(distance_to_maximum(point, parameters.active_bounds))
    judged = verdict.of_descent(distance, int(spread.rank))
    return Outcome(theta, float(point.log_likelihood), objective.count, losses, spread, judged)


def _of_large(
    objective: OnRecord, parameters: Parameters, theta: np.ndarray, losses: np.ndarray
) -> Outcome:
    """Its gradient is judged along a few random directions."""
    spread = Errors.unknown(theta, parameters.bounds)
    directions = (
        np.random.default_rng(0).normal(size=(FEW_DIRECTIONS, len(theta))) * ~spread.is_at_bound
    )
    zeros = np.zeros(len(directions))
    point = Point.of(zeros, objective.sums(Question(theta, directions)), Frame.plain(len(zeros)))
    rank = int((~point.principal().is_flat).sum())
    judged = verdict.of_descent(float(distance_to_maximum(point, None)), rank)
    return Outcome(theta, float(point.log_likelihood), objective.count, losses, spread, judged)
