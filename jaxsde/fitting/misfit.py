"""A quick sign that a summit is a local one, or that the model lacks something."""

import numpy as np

from jaxsde.fitting.objective import OnRecord

_BINS = 8
_LEAST_IN_A_BIN = 16
_THRESHOLD = 7  # Standard deviations of the statistic. A right model passes it once in 50,000.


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
