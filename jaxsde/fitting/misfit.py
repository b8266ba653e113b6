"""Quick signs in the residuals of a local maximum, a model that lacks something, or a glitch."""

import numpy as np

from jaxsde.fitting.objective import OnRecord
from jaxsde.fitting.record import Batch

_LEAST_OUTLIER = 6  # Standard deviations.
_BINS = 8
_LEAST_IN_A_BIN = 16
_THRESHOLD = 7  # Standard deviations of the statistic. A right model all but never passes it.


def depends_on_state(objective: OnRecord, theta: np.ndarray) -> bool:
    """Whether the mean or the size of the residuals differs between bins of any component."""
    sample = objective.on_small_sample
    in_a_bin = sample.count // _BINS
    if in_a_bin < _LEAST_IN_A_BIN:
        return False
    x, z = sample.record.read().valid().x, sample.residuals(theta)
    with np.errstate(all="ignore"):
        values = np.concatenate([z, abs(z)])
        values = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    degrees = len(values) * (_BINS - 1)
    for component in x:
        bins = np.argsort(component)[: _BINS * in_a_bin].reshape(_BINS, -1)
        chi_squared = in_a_bin * (values[:, bins].mean(axis=-1) ** 2).sum()
        if chi_squared > degrees + _THRESHOLD * (2 * degrees) ** 0.5:
            return True
    return False


def outlier(objective: OnRecord, theta: np.ndarray) -> str:
    """Words about an increment that by itself moves the noise by some standard errors, if any."""
    record = objective.record

    def largest(batch: Batch) -> tuple[float, int]:
        sizes = np.linalg.norm(objective.residuals_of(batch, theta), axis=0)
        return (sizes.max(), int(sizes.argmax())) if batch.size else (0.0, 0)

    (size, index), start = max(zip(record.map(largest), record.piece_starts, strict=True))
    if not size**2 > max(_LEAST_OUTLIER**2, 3 * (2 * record.count) ** 0.5):
        return ""
    position = start + np.flatnonzero(record.piece(start).is_valid)[index]
    return (
        f"The step from {record.series.place(int(position))} to the next is {size:.0f} standard "
        "deviations long, and by itself shifts the fit. If a sample is wrong, make it NaN."
    )
