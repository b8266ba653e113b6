"""Models that are driven by more than white noise."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxsde.model.advice import suggestion
from jaxsde.model.per_path import unmarked
from jaxsde.model.sde import SDE, Coefficient, cleaned_params
from jaxsde.model.state_function import StateFunction
from jaxsde.numerics.arrays import is_traced
from jaxsde.numerics.pytrees import pytree

CORRELATION_TIME = "correlation_time"
RANDOM_ARGUMENTS = "z", "key"


class JumpLaw(NamedTuple):
    rate: StateFunction
    size: StateFunction


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class DrivenSDE:
    """What `with_colored_noise` and `with_jumps` return: a pytree whose leaves are its parameters.

    It is not an `SDE`, so that calls which assume white noise refuse it.
    """

    base: SDE
    added_params: dict[str, Any] = dataclasses.field(default_factory=dict)
    is_colored: bool = dataclasses.field(default=False, metadata={"static": True})
    jumps: JumpLaw | None = dataclasses.field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, model: Any) -> "DrivenSDE":
        if not isinstance(model, SDE | DrivenSDE):
            raise ValueError(f"The model must be an SDE, as in SDE(drift, noise), not {model!r}.")
        return model if isinstance(model, DrivenSDE) else cls(model)

    def __repr__(self) -> str:
        added = ["colored noise"] * self.is_colored + ["jumps"] * (self.jumps is not None)
        return f"{self.base!r} with {' and '.join(added)}, params={self.added_params}"

    @property
    def params(self) -> dict[str, Any]:
        return {**self.base.params, **self.added_params}

    @property
    def uses_time(self) -> bool:
        return any(part.uses_time for part in (self.base, *(self.jumps or ())))

    @property
    def needs_float64(self) -> bool:
        return getattr(self.base, "needs_float64", False)

    def with_params(self, /, **changes: Any) -> Self:
        """A copy with new values for some parameters."""
        for name in changes:
            if name not in self.params:
                raise ValueError(f"Unknown parameter {name!r}. {suggestion(name, self.params)}")
        added = {name: changes.pop(name, value) for name, value in self.added_params.items()}
        base = self.base.with_params(**changes)
        return dataclasses.replace(self, base=base)._with_added(added)

    def _with_added(self, params: Mapping[str, Any]) -> Self:
        added = self.added_params | cleaned_params(params)
        theta = unmarked(added[CORRELATION_TIME]) if self.is_colored else 1
        if not (is_traced(theta) or np.all(np.isfinite(theta) & np.greater(theta, 0))):
            raise ValueError(f"{CORRELATION_TIME} must be positive and finite, not {theta}.")
        return dataclasses.replace(self, added_params=added)


def with_colored_noise(model: SDE | DrivenSDE, correlation_time: Any) -> DrivenSDE:
    """The model `dX/dt = drift + noise η`, where `<η(t) η(s)> = exp(-|t - s| / θ) / 2θ`.

    Each Brownian motion becomes one stationary `η`. The state stays `X` alone, and `θ` is the
    parameter `correlation_time`. As `θ` goes to zero, the process becomes the Stratonovich reading
    of the drift and noise as they are written.
    """
    driven = DrivenSDE.of(model)
    _require_new(driven, [CORRELATION_TIME])
    colored = dataclasses.replace(driven, is_colored=True)
    return colored._with_added({CORRELATION_TIME: correlation_time})


def with_jumps(
    model: SDE | DrivenSDE,
    rate: Coefficient,
    size: Coefficient,
    params: Mapping[str, Any] | None = None,
) -> DrivenSDE:
    """The model with compound Poisson jumps added. The drift is not compensated for their mean.

    Args:
        model: The motion between jumps.
        rate: Jumps in a unit of time: a constant, or a function like the drift.
        size: What a jump adds to the state, likewise. For its randomness it may take `z`, standard
            normals of the state's shape, or `key`, a JAX key, which is slower.
        params: Further parameters for these two. They may take the model's as well.

    >>> merton = with_jumps(SDE(0.0, lambda x: 0.2 * x), 3.0, lambda x, z: x * 0.1 * z)
    """
    driven, params = DrivenSDE.of(model), dict(params or {})
    if driven.jumps is not None:
        raise ValueError(
            "The model has jumps already. Add the rates, and let `size` draw the kind."
        )
    _require_new(driven, params)
    names = [*driven.params, *params]
    if clashes := {"t", *RANDOM_ARGUMENTS}.intersection(names):
        raise ValueError(
            f"With jumps, the name {min(clashes)!r} is reserved. Rename that parameter."
        )
    law = JumpLaw(
        StateFunction("jump rate", rate, names),
        StateFunction("jump size", size, [*names, *RANDOM_ARGUMENTS]),
    )
    if isinstance(law.rate.source, np.ndarray) and (law.rate.source < 0).any():
        raise ValueError(f"The jump rate cannot be negative, as {rate} is.")
    if unused := set(params).difference(law.rate.names, law.size.names):
        raise ValueError(f"Neither the rate nor the size takes the parameter {min(unused)!r}.")
    return dataclasses.replace(driven, jumps=law)._with_added(params)


def _require_new(model: DrivenSDE, names: Any) -> None:
    if taken := set(names).intersection(model.params):
        raise ValueError(f"The model has a parameter {min(taken)!r} already.")
