"""Schemes: the arithmetic of one step of one path."""

from collections.abc import Mapping
from types import MappingProxyType

from jaxsde.ensemble.schemes.exact import Exact
from jaxsde.ensemble.schemes.explicit import Euler, Heun, Milstein, Shark, Tamed, WeakSecondOrder
from jaxsde.ensemble.schemes.implicit import Implicit
from jaxsde.ensemble.schemes.protocol import Scheme
from jaxsde.model.advice import suggestion

SCHEMES: Mapping[str, type[Scheme]] = MappingProxyType(
    {
        scheme.name: scheme
        for scheme in (Euler, Milstein, Heun, Shark, WeakSecondOrder, Implicit, Tamed, Exact)
    }
)


def scheme_named(name: str) -> type[Scheme]:
    if not isinstance(name, str) or name not in SCHEMES:
        raise ValueError(f"Unknown scheme {name!r}. {suggestion(str(name), SCHEMES)}")
    return SCHEMES[name]
