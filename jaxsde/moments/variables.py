"""The terms of a polynomial model: powers of a component, or harmonics if it is periodic."""

import dataclasses
import itertools
import math
from functools import partial
from typing import Any, Self

import numpy as np

from jaxsde.moments.observations import Observations
from jaxsde.numerics.arrays import namespace

_MOST_OFFSET = 2.0  # In sides of the box. Further from zero, powers are taken about its middle.

Term = tuple[int, ...]  # The number of each component's factor. 0 is the factor 1.


@dataclasses.dataclass(frozen=True)
class Variable:
    """A component x = low + side * u, where u spans the unit box."""

    name: str
    low: float
    side: float
    center: float
    is_periodic: bool

    @classmethod
    def all_of(cls, observations: Observations) -> list[Self]:
        variables = []
        for i, (low, side) in enumerate(np.transpose(observations.box).tolist()):
            name = f"x[{i}]" if observations.layout.state_shape else "x"
            middle = round(low + side / 2, -math.floor(math.log10(side / 2)))
            center = middle if abs(middle) > _MOST_OFFSET * side else 0.0
            variables.append(cls(name, low, side, center, observations.is_periodic[i]))
        return variables

    def degree(self, factor: int) -> int:
        return (factor + 1) // 2 if self.is_periodic else factor

    def value(self, factor: int, u: Any) -> Any:
        if not self.is_periodic:
            return (u + (self.low - self.center) / self.side) ** factor
        xp, angle = namespace(u), 2 * np.pi * self.degree(factor) * (u + self.low / self.side)
        return xp.sin(angle) if factor % 2 else xp.cos(angle)

    def unit(self, factor: int) -> float:
        """What turns `value` into the factor that `text` names."""
        return 1.0 if self.is_periodic else self.side**factor

    def text(self, factor: int) -> str:
        if self.is_periodic:
            wavenumber = f"{2 * np.pi * self.degree(factor) / self.side:.5g} "
            argument = self.name if wavenumber == "1 " else wavenumber + self.name
            return f"{'sin' if factor % 2 else 'cos'}({argument})"
        shifted = f"({self.name} {'-' if self.center > 0 else '+'} {abs(self.center):.15g})"
        return (shifted if self.center else self.name) + (f"^{factor}" if factor > 1 else "")


def total_degree(variables: list[Variable], term: Term) -> int:
    return sum(map(Variable.degree, variables, term))


def terms_up_to(variables: list[Variable], degree: int) -> list[Term]:
    """Lower degrees first."""
    total = partial(total_degree, variables)
    factors = (range(2 * degree if each.is_periodic else degree, -1, -1) for each in variables)
    return sorted((t for t in itertools.product(*factors) if total(t) <= degree), key=total)


def term_value(variables: list[Variable], term: Term, u: list[Any]) -> Any:
    return math.prod(map(Variable.value, variables, term, u))


def term_text(variables: list[Variable], term: Term) -> str:
    return (
        " ".join(v.text(factor) for v, factor in zip(variables, term, strict=True) if factor) or "1"
    )
