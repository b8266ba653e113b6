"""Runs a jaxpr with a rule of one's own for its operations."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import core

Rule = Callable[[core.JaxprEqn, list[Any]], Sequence[Any]]  # From the inputs to the results.


def evaluate(closed: core.ClosedJaxpr, args: Sequence[Any], rule: Rule) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *args), strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, rule(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def bound(eqn: core.JaxprEqn, *operands: Any) -> Any:
    """The operation as JAX itself performs it."""
    return eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
