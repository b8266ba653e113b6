"""`exp(G t) p` and `exp(Gᵀ t) u`, at any stiffness and over any span."""

from typing import Any

from jaxsde.markov.flow import Flow
from jaxsde.markov.rates import Rates
from jaxsde.markov.sensitivity import Sensitivity
from jaxsde.markov.stages import Stepper
from jaxsde.numerics.host import differentiable_on_host


def propagate(
    rates: Rates, start: Any, times: Any, tolerance: float, *, backward: bool = False
) -> Any:
    """A row for each time. The tolerance is a share of the start's sum, or if backward, peak."""
    sensitivity = Sensitivity(tolerance, backward)
    return differentiable_on_host(
        lambda rates, start, times: Stepper(Flow(rates, backward), tolerance).advance(start, times),
        sensitivity.push,
        sensitivity.pull,
        (len(times), *rates.lattice.shape),
        rates,
        start,
        times,
    )
