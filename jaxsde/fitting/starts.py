"""From the user's start to the maximum, by a sample, Euler's likelihood and other starts."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsde.fitting.geometry import Frame
from jaxsde.fitting.likelihoods import Likelihood
from jaxsde.fitting.misfit import depends_on_state
from jaxsde.fitting.objective import OnRecord
from jaxsde.fitting.record import SMALL_SAMPLE, Record
from jaxsde.fitting.search import CLOSE_ENOUGH, Limits, Objective, Summit, search
from jaxsde.numerics.arrays import namespace

_MOST_SAMPLE = 2**18
_SAMPLED_RELAXATIONS = 50  # Fewer could leave even the sign of a rate open.
_STEPS_FROM_SAMPLE = 30
_MOST_OTHER_STARTS = 24
_MOST_WITH_OTHER_STARTS = 16  # Parameters.
_STEPS_FROM_OTHER_START = 60
_SIGNIFICANT_GAIN = 0.1


def maximize(target: OnRecord, euler: Likelihood, start: np.ndarray, limits: Limits) -> Summit:
    summit = _by_way_of_sample(target, euler, start, limits)
    theta = with_signs_of(start, summit.point.theta, target, limits)
    return summit if theta is summit.point.theta else search(target, theta, limits)


def _by_way_of_sample(target: OnRecord, euler: Likelihood, start: np.ndarray, limits: Limits) -> Summit:
    sample = _informative_sample(target.record)
    if sample is not target.record:
        on_sample = dataclasses.replace(target, record=sample)
        near = _climb(on_sample, euler, start, _rough(limits)).point
        brief = limits._replace(most_steps=min(limits.most_steps, _STEPS_FROM_SAMPLE))
        summit = search(target, near.theta, brief, near.frame)
        if summit.distance <= CLOSE_ENOUGH:
            return summit
    return _climb(target, euler, start, limits)


def continued(target: Objective, rough: Summit, start: Any, limits: Limits) -> Summit:
    """Search from Euler's maximum, unless the start is better, as on a coarsely sampled cycle."""
    xp, (theta, frame) = namespace(rough.distance), (rough.point.theta, rough.point.frame)
    values = [target.sums(each, frame.directions).log_likelihood for each in (theta, start)]
    is_better = (values[0] >= values[1]) | ~xp.isfinite(values[1])
    return search(target, xp.where(is_better, theta, start), limits, frame)


def _climb(target: OnRecord, euler: Likelihood, start: np.ndarray, limits: Limits) -> Summit:
    """Euler's likelihood is cheap, and has no plateau at fast rates to be stranded on."""
    if target.likelihood is not euler:
        on_euler = dataclasses.replace(target, likelihood=euler)
        rough = _from_several(on_euler, start, _rough(limits))
        if rough.point.is_finite:
            summit = continued(target, rough, start, limits)
            if summit.distance <= CLOSE_ENOUGH:
                return summit
            direct = search(target, start, limits)
            return max(summit, direct, key=lambda each: each.point.log_likelihood)
    return _from_several(target, start, limits)


def _from_several(objective: OnRecord, start: np.ndarray, limits: Limits) -> Summit:
    """Other starts are tried for as long as there is a sign that the summit is not the highest."""
    best = search(objective, start, limits)
    if not best.point.is_finite or len(start) > _MOST_WITH_OTHER_STARTS:
        return best
    if not _is_doubtful(objective, best, limits):
        return best
    sample = objective.on_small_sample
    brief = _rough(limits)._replace(most_steps=min(limits.most_steps, _STEPS_FROM_OTHER_START))
    to_beat = search(sample, best.point.theta, brief).point.log_likelihood
    for other in _other_starts(start, sample.record):
        rival = search(sample, other if limits.bounds is None else limits.bounds.clip(other), brief)
        if rival.point.log_likelihood > to_beat + _SIGNIFICANT_GAIN:
            to_beat = rival.point.log_likelihood
            rival = search(objective, rival.point.theta, limits, rival.point.frame)
            if rival.point.log_likelihood > best.point.log_likelihood + _SIGNIFICANT_GAIN:
                best = rival
                if not _is_doubtful(objective, best, limits):
                    break
    return best


def with_signs_of(
    start: np.ndarray, theta: np.ndarray, objective: OnRecord, limits: Limits
) -> np.ndarray:
    """Give a parameter whose sign means nothing, such as a noise's, the sign of its start."""
    sample, directions = objective.on_small_sample, Frame.plain(len(theta)).directions
    for i in np.flatnonzero(start * theta < 0):
        flipped = np.where(np.arange(len(theta)) == i, -theta, theta)
        flipped = flipped if limits.bounds is None else limits.bounds.clip(flipped)
        old, new = (sample.sums(each, directions).log_likelihood for each in (theta, flipped))
        theta = flipped if abs(new - old) <= 1e-12 * abs(old) else theta
    return theta


def _is_doubtful(objective: OnRecord, summit: Summit, limits: Limits) -> bool:
    point = summit.point
    if summit.distance > max(limits.tolerance, CLOSE_ENOUGH) or point.principal().is_flat.any():
        return True
    return depends_on_state(objective, point.theta, point.frame.directions)


def _other_starts(start: np.ndarray, sample: Record) -> Iterator[np.ndarray]:
    """One parameter at a time becomes a place in the data, its opposite, or a wavenumber."""
    x = sample.read().valid().x
    size, spread = len(start), np.where(x.std(axis=1) > 0, x.std(axis=1), 1)
    changes = [x.mean(), -start, 3 / spread.mean(), start / 10, 9 / spread.mean(), spread.mean()]
    for number in range(min(len(changes) * size, _MOST_OTHER_STARTS)):
        yield np.where(np.arange(size) == number % size, changes[number // size], start)


def _informative_sample(record: Record) -> Record:
    if (sample := record.small_sample) is record:
        return record
    x, dx, *_ = sample.read().valid()
    with np.errstate(all="ignore"):
        per_relaxation = np.fmax.reduce(2 * x.var(axis=1) / (dx**2).mean(axis=1), initial=1)
    count = int(np.clip(_SAMPLED_RELAXATIONS * per_relaxation, SMALL_SAMPLE, _MOST_SAMPLE))
    if count == SMALL_SAMPLE:
        return sample
    return record.sample(count) if record.count > 4 * count else record


def _rough(limits: Limits) -> Limits:
    return limits._replace(tolerance=CLOSE_ENOUGH)
