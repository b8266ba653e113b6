"""What a model with an exact law of transitions tells the likelihood and the exact scheme."""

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


class Sampler(Protocol):
    """The source of one step's draws that are not Brownian."""

    def scheme_normals(self, shape: tuple[int, ...]) -> tuple[Array, ...]:
        """Four arrays of independent standard normals."""

    def scheme_gamma(self, shapes: Array) -> Array: ...


class ExactStep(Protocol):
    """A pytree of the numbers that all steps of one length share."""

    @property
    def extra_normals(self) -> int:
        """How many normals a step needs beyond its Brownian increments."""

    @property
    def needs_sampler(self) -> bool: ...

    def change(self, x: Array, z: Array, extra: Any, sampler: Any) -> Array:
        """Draw an increment. `z` is the Brownian one over the root of the step's length."""


@runtime_checkable
class HasExactStep(Protocol):
    def exact_step(self, t: Array) -> ExactStep: ...
