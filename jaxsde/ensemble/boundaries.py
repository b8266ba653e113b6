"""The boundaries that `simulate` takes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsde.model.noise_forms import Shape
from jaxsde.numerics.arguments import finite_number, whole_number


@dataclasses.dataclass(frozen=True)
class Boundary:
    """Walls at `low`, `high` or both. A vector state needs `axis`: one component, or several."""

    low: float | None = None
    high: float | None = None
    axis: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        low, high = self.limits
        if (self.low, self.high) == (None, None):
            raise ValueError(f"{type(self).__name__} needs `low`, `high` or both.")
        if not low < high:
            raise ValueError(
                f"A boundary's low must be below its high, but {low} is not below {high}."
            )

    @property
    def limits(self) -> tuple[float, float]:
        return (
            -math.inf if self.low is None else finite_number("A boundary's low", self.low),
            math.inf if self.high is None else finite_number("A boundary's high", self.high),
        )

    def axes(self, components: int) -> list[int]:
        if self.axis is None and components > 1:
            raise ValueError(
                f"The state has {components} components, so {type(self).__name__} needs an `axis`, "
                f"such as axis=0 or axis=range({components})."
            )
        given = np.atleast_1d(0 if self.axis is None else self.axis)
        return [whole_number("axis", each, 0, components - 1) for each in given]


class Reflecting(Boundary):
    """Walls through which no probability flows."""


class Absorbing(Boundary):
    """Walls at which a path stops for good. `run.stop_time` tells when."""


class Periodic(Boundary):
    """A path that leaves at one side comes back at the other."""

    def __post_init__(self) -> None:
        if None in (self.low, self.high):
            raise ValueError("Periodic needs both `low` and `high`.")
        super().__post_init__()


class Sides(NamedTuple):
    """The walls of one kind, shaped as the state. Infinity stands where there is none."""

    low: Any
    high: Any


def read_boundaries(boundary: Any, state: Shape) -> dict[type[Boundary], Sides]:
    listed = boundary if isinstance(boundary, list | tuple) else [boundary]
    d, kinds = math.prod(state), (Reflecting, Absorbing, Periodic)
    found: dict[type[Boundary], np.ndarray] = {}
    nowhere = np.repeat([[-np.inf], [np.inf]], d, axis=1)
    every = nowhere.copy()
    for each in [] if boundary is None else listed:
        if type(each) not in kinds:
            raise ValueError(
                "`boundary` takes Reflecting, Absorbing or Periodic, as in Reflecting(low=0.0), "
                f"or a list of them, not {each!r}."
            )
        own = found.setdefault(type(each), nowhere.copy())
        for axis in each.axes(d):
            for side, limit in enumerate(each.limits):
                if math.isfinite(limit):
                    if math.isfinite(every[side, axis]):
                        name = Sides._fields[side]
                        raise ValueError(f"Axis {axis} has two boundaries at its {name} side.")
                    every[side, axis] = own[side, axis] = limit
    if (every[0] >= every[1]).any():
        raise ValueError(f"The boundaries {boundary} leave no room between them.")
    return {kind: Sides(*limits.reshape(2, *state)) for kind, limits in found.items()}
