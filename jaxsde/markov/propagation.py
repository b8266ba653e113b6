"""`exp(G t) p` and `exp(Gᵀ t) u`, at any stiffness and over any span."""

from typing import Any

import numpy as np

from jaxsde.markov.flow import Flow
from jaxsde.markov.rates import Rates
from jaxsde.markov.sensitivity import Sensitivity
from jaxsde.markov.stages import stages
from jaxsde.numerics.host import differentiable_on_host


def propagate(
    rates: Rates, start: Any, times: Any, tolerance: float, *, backward: bool = False
) -> Any:
    """A row for each time. The tolerance is a share of the start's sum, or if backward, peak."""
    sensitivity = Sensitivity(tolerance, backward)
    return differentiable_on_host(
        lambda rates, start, times: advance(Flow(rates, backward), start, times, tolerance),
        sensitivity.push,
        sensitivity.pull,
        (len(times), *rates.lattice.shape),
        rates,
        start,
        times,
    )


def advance(flow: Flow, start: np.ndarray, times: np.ndarray, tolerance: float) -> np.ndarray:
    """The same for NumPy arrays."""
    v = start.ravel()
    distinct, order = np.unique(times, return_inverse=True)
    results = np.empty((len(distinct), len(v)))
    done = np.count_nonzero(distinct * flow.fastest == 0)
    results[:done] = v
    if done < len(distinct):
        for stage, values in stages(flow, v, distinct[done:], tolerance):
            results[done : done + stage.n_wanted] = values[: stage.n_wanted]
            done += stage.n_wanted
    in_order = results if np.array_equal(distinct, times) else results[order]
    return in_order.reshape(len(times), *start.shape)
