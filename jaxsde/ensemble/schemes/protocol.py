"""What a scheme is."""

import dataclasses
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

from jax import Array

from jaxsde.ensemble.draws import Draws, Needs
from jaxsde.ensemble.schemes.noise_kinds import noise_kind
from jaxsde.ensemble.scope import Scope
from jaxsde.numerics.pytrees import pytree
from jaxsde.numerics.tracing import Traced

Terms = tuple[Array, ...]


class Orders(NamedTuple):
    strong: float
    weak: float


def accepts(**orders: tuple[float, float]) -> Mapping[str, Orders]:
    """The strong and weak order for each kind of noise."""
    return MappingProxyType({kind: Orders(*pair) for kind, pair in orders.items()})


class PathModel(NamedTuple):
    """The model as one path sees it. Calling it gives the Itô drift and the noise."""

    coefficients: Traced
    params: dict[str, Any]
    constants: Any = None  # What the scheme's `constants` gave for this step's length.

    def __call__(self, x: Array, t: Array) -> tuple[Array, Array]:
        return self.coefficients(x, t, self.params)

    def drift(self, x: Array, t: Array) -> Array:
        return self(x, t)[0]

    def noise(self, x: Array, t: Array) -> Array:
        return self(x, t)[1]


@dataclasses.dataclass(frozen=True)
class Scheme:
    """A pytree, so that a program is compiled for what a scheme does and not for its numbers.

    Attributes:
        name: What `simulate` calls it.
        orders: For each kind of noise that it accepts, its orders of convergence.
    """

    name: ClassVar[str]
    orders: ClassVar[Mapping[str, Orders]]

    def __init_subclass__(cls) -> None:
        pytree(dataclasses.dataclass(frozen=True)(cls))

    @classmethod
    def accepting(cls, scope: Scope) -> Self:
        """The scheme for a model, or an error if it does not fit that model's noise."""
        if "general" not in cls.orders and (kind := noise_kind(scope)) not in cls.orders:
            raise ValueError(
                f"The scheme {cls.name!r} needs {' or '.join(cls.orders)} noise, and this "
                f"model's is {kind}. 'euler', 'heun' and 'weak2' take any noise."
            )
        return cls.of(scope)

    @classmethod
    def of(cls, scope: Scope) -> Self:
        return cls()

    def needs(self, motions: int) -> Needs:
        """The randomness that a step takes beyond its Brownian increments."""
        return Needs()

    def width(self, components: int) -> int:
        """The size of the largest array that a step of one path makes."""
        return components

    @property
    def has_loops(self) -> bool:
        """A step that loops cannot be fused with others, so it is not unrolled."""
        return False

    def constants(self, params: dict[str, Any], dt: Array) -> Any:
        """What all steps of one length share, to be computed outside the time loop."""
        return None

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        """Terms that sum to the change in the state. The time loop adds them, with compensation.

        They are added in order, so the one that waits longest for `x` should come last.
        """
        raise NotImplementedError


def static() -> Any:
    """A field of a scheme on which its program is compiled."""
    return dataclasses.field(metadata={"static": True})
