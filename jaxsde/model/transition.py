"""What a model with an exact law of transitions tells the likelihood."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from jax import Array


class Transition(NamedTuple):
    """The mean and covariance of an increment, and its log density if that is not Gaussian."""

    mean: Any
    covariance: Any
    log_density: Any = None


@runtime_checkable
class HasTransition(Protocol):
    def transition(self, x: Array, dx: Array, t: Array) -> Transition:
        """The law of the increment from one state `x` over a time `t`, evaluated at `dx`."""
