"""Whether a fit reached the maximum, and the reason in words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.search import CLOSE_ENOUGH, Summit

_MOST_ROUNDING = 0.3  # Standard errors.
_MOST_LISTED = 8


class FitWarning(UserWarning):
    """A fit did not converge, cannot tell some parameters apart, or hangs on one sample."""


class Verdict(NamedTuple):
    converged: Any
    reason: str


def of_search(summit: Summit, is_peak: bool, parameters: Parameters) -> Verdict:
    distance = float(summit.distance)
    if summit.point.rounding > _MOST_ROUNDING:
        return Verdict(False, "the noise has shrunk to rounding, as it does if the data have none")
    if distance <= CLOSE_ENOUGH:
        if is_peak:
            return Verdict(True, f"within {max(distance, 1e-4):.1g} standard errors of the maximum")
        return Verdict(
            False, "the gradient vanishes, but at a saddle or on a plateau. Try another start"
        )
    point, at_limit = summit.point, not np.isnan(summit.history[-1])
    units = point.principal().units()
    moves = abs(point.slopes(units) @ units) * point.frame.scale
    moving = listed(parameters.named(moves >= moves.max() / 10))
    cause = (
        f"it reached max_steps={len(summit.history) - 1}" if at_limit else "no step gains any more"
    )
    return Verdict(
        False,
        f"{cause}, {distance:.2g} standard errors short in {moving}. "
        "There may be no maximum, or it may need another start",
    )


def of_descent(distance: float, rank: int) -> Verdict:
    """At the true parameters, the squared distance to the maximum is about their number."""
    if distance**2 <= rank:
        return Verdict(True, "the gradient is within its sampling noise")
    return Verdict(
        False,
        f"the gradient is {distance / max(rank, 1) ** 0.5:.2g} times its sampling noise. "
        "Take more steps, or let the learning rate decay",
    )


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
