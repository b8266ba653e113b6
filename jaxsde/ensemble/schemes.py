"""Schemes: the arithmetic of one step of one path."""

import dataclasses
from collections.abc import Callable
from typing import Protocol

from jax import Array

from jaxsde.model.advice import suggestion
from jaxsde.model.noise_forms import apply_noise

# From the state and the time to the Itô drift and the noise.
Coefficients = Callable[[Array, Array], tuple[Array, Array]]
Terms = tuple[Array, ...]


class Scheme(Protocol):
    """A scheme is hashable, since programs are cached on it."""

    @property
    def strong_order(self) -> float: ...

    @property
    def weak_order(self) -> float: ...

    def terms(self, model: Coefficients, x: Array, t: Array, dt: Array, dw: Array) -> Terms:
        """Terms that sum to the change in the state. The time loop adds them, with compensation.

        They are added in order, so the one that waits longest for `x` should come last.
        """


@dataclasses.dataclass(frozen=True)
class Euler:
    """Euler-Maruyama."""

    strong_order: float = 0.5
    weak_order: float = 1.0

    def terms(self, model: Coefficients, x: Array, t: Array, dt: Array, dw: Array) -> Terms:
        f, g = model(x, t)
        return apply_noise(g, dw), f * dt


SCHEMES: dict[str, Scheme] = {"euler": Euler()}


def scheme_named(name: str) -> Scheme:
    if not isinstance(name, str) or name not in SCHEMES:
        raise ValueError(f"Unknown scheme {name!r}. {suggestion(str(name), SCHEMES)}")
    return SCHEMES[name]
