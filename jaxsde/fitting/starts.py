"""From the user's start to the maximum, by a sample, Euler's likelihood and other starts."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxsde.fitting.likelihoods import Likelihood
from jaxsde.fitting.misfit import depends_on_state
from jaxsde.fitting.objective import OnRecord
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.record import SMALL_SAMPLE, Record
from jaxsde.fitting.search import CLOSE_ENOUGH, Limits, Objective, Summit, search
from jaxsde.fitting.sums import Question
from jaxsde.numerics.arrays import namespace

_MOST_SAMPLE = 2**18
_SAMPLED_RELAXATIONS = 50  # Fewer could leave even the sign of a rate open.
_STEPS_FROM_SAMPLE = 30
_MOST_OTHER_STARTS = 24
_MOST_WITH_OTHER_STARTS = 24  # Parameters.
_STEPS_FROM_OTHER_START = 150
_SIGNIFICANT_GAIN = 0.1


class Ascent(NamedTuple):
    """What all searches of one fit share."""

    parameters: Parameters
    euler: Likelihood
    start: np.ndarray
    limits: Limits

    def maximize(self, target: OnRecord) -> Summit:
        summit = self._by_way_of_sample(target)
        theta = with_first_signs(summit.point.theta, self.parameters, target)
        return summit if theta is summit.point.theta else search(target, theta, self.limits)

    def _by_way_of_sample(self, target: OnRecord) -> Summit:
        sample = _informative_sample(target.record)
        if sample is not target.record:
            near = self._rough._climb(dataclasses.replace(target, record=sample)).point
            summit = search(target, near.theta, self.limits.within(_STEPS_FROM_SAMPLE), near.frame)
            if summit.distance <= CLOSE_ENOUGH and not summit.point.principal().is_flat.any():
                return summit
        return self._climb(target)

    def _climb(self, target: OnRecord) -> Summit:
        """Euler's likelihood is cheap, and has no plateau at fast rates to be stranded on."""
        if target.likelihood is self.euler:
            return self._from_several(target)
        rough = self._rough._from_several(dataclasses.replace(target, likelihood=self.euler))
        if not rough.point.is_finite:
            return self._from_several(target)
        summit = continued(target, rough, self.start, self.limits)
        if summit.distance <= CLOSE_ENOUGH:
            return summit
        return max(summit, search(target, self.start, self.limits), key=_height)

    def _from_several(self, objective: OnRecord) -> Summit:
        """Other starts are tried while there is a sign that the summit is not the highest."""
        best, sample = search(objective, self.start, self.limits), objective.on_small_sample
        is_searchable = best.point.is_finite and len(self.start) <= _MOST_WITH_OTHER_STARTS
        if not (is_searchable and _is_doubtful(objective, best)):
            return best
        brief = self._rough.limits.within(_STEPS_FROM_OTHER_START)
        to_beat = _height(search(sample, best.point.theta, brief))
        for other in _other_starts(self.start, self.parameters, sample.record):
            rival = search(sample, self.parameters.bounds.clip(other), brief)
            if _height(rival) > to_beat + _SIGNIFICANT_GAIN:
                to_beat = _height(rival)
                rival = search(objective, rival.point.theta, self.limits, rival.point.frame)
                best = max(best, rival, key=_height)
                if not _is_doubtful(objective, best):
                    break
        return best

    @property
    def _rough(self) -> "Ascent":
        return self._replace(limits=self.limits._replace(tolerance=CLOSE_ENOUGH))


def continued(target: Objective, rough: Summit, start: Any, limits: Limits) -> Summit:
    """Search from Euler's maximum, unless the start is better, as on a coarsely sampled cycle."""
    xp, (theta, frame) = namespace(rough.distance), (rough.point.theta, rough.point.frame)
    values = [target.sums(Question.of_value(each)).log_likelihood for each in (theta, start)]
    is_better = (values[0] >= values[1]) | ~xp.isfinite(values[1])
    return search(target, xp.where(is_better, theta, start), limits, frame)


def with_first_signs(theta: np.ndarray, parameters: Parameters, objective: OnRecord) -> np.ndarray:
    """Give a parameter whose sign means nothing, such as a noise's, the sign of its start."""
    sample = objective.on_small_sample
    for i in np.flatnonzero(parameters.start * theta < 0):
        flipped = parameters.bounds.clip(np.where(np.arange(len(theta)) == i, -theta, theta))
        old, new = (
            sample.sums(Question.of_value(each)).log_likelihood for each in (theta, flipped)
        )
        theta = flipped if abs(new - old) <= 1e-12 * abs(old) else theta
    return theta


def _height(summit: Summit) -> float:
    return summit.point.log_likelihood


def _is_doubtful(objective: OnRecord, summit: Summit) -> bool:
    point = summit.point
    if summit.distance > CLOSE_ENOUGH or point.principal().is_flat.any():
        return True
    return depends_on_state(objective, point.theta)


def _other_starts(
    start: np.ndarray, parameters: Parameters, sample: Record
) -> Iterator[np.ndarray]:
    """One parameter at a time becomes a place in the data, its opposite, or a scale of them."""
    x = sample.read().valid().x
    center, spread = x.mean(axis=1), np.where(x.std(axis=1) > 0, x.std(axis=1), 1)

    def changes(part: slice) -> list[Any]:
        own = start[part]
        place, width = (each if len(own) == len(x) else each.mean() for each in (center, spread))
        return [place, -own, 3 / width, own / 10, 9 / width, width]

    parts = parameters.parts
    for number in range(min(len(changes(parts[0])) * len(parts), _MOST_OTHER_STARTS)):
        other, part = start.copy(), parts[number % len(parts)]
        other[part] = changes(part)[number // len(parts)]
        yield other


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
