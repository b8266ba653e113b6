"""Propagation under changing rates by Radau's implicit method, whose steps ignore stiffness."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from jaxsde.markov.flow import Flow
from jaxsde.markov.rates import Rates


def implicit_steps(
    schedule: Callable[[float], Rates],
    v: np.ndarray,
    span: tuple[float, float],
    longest_step: Callable[[float], float],
    tolerance: float,
    backward: bool,
) -> Iterator[tuple[float, Callable[[float], np.ndarray]]]:
    """The end of each step, with the flat solution as a function of the times within it."""
    from scipy.integrate import Radau

    @functools.lru_cache(maxsize=4)  # Newton's iterations return to the same three times.
    def flow_at(t: float) -> Flow:
        return Flow(schedule(t), backward)

    solver = Radau(
        lambda t, v: flow_at(t).apply(v),
        span[0],
        v.ravel(),
        span[1],
        jac=lambda t, v: flow_at(t).matrix.tocsc(),
        rtol=tolerance / 2,
        atol=tolerance / 2 * (abs(v).mean() or 1),
    )
    while solver.status == "running":
        solver.max_step = longest_step(solver.t)
        if failure := solver.step():
            raise ValueError(f"The coefficients change too abruptly to follow: {failure}")
        yield solver.t, solver.dense_output()
