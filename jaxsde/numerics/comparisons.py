"""Looks inside a condition, at the inequalities from which it is built."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jaxsde.numerics.arrays import is_floating
from jaxsde.numerics.tracing import Traced

_INEQUALITIES = frozenset({"ge", "gt", "le", "lt"})

# From an inequality's left side less its right, and its outcome, to the outcome to go on with.
_Visitor = Callable[[Array, Array], Array]


def margins(condition: Traced, *args: Any) -> Array:
    """The left side less the right of each inequality, as one vector."""
    found = []

    def note(margin: Array, outcome: Array) -> Array:
        found.append(margin.ravel())
        return outcome

    _visited(condition, args, note)
    return jnp.concatenate(found) if found else jnp.zeros(0)


def with_flips(condition: Traced, flips: Array, *args: Any) -> Array:
    """The condition, had those inequalities that `flips` marks come out the other way."""
    start = 0

    def flip(margin: Array, outcome: Array) -> Array:
        nonlocal start
        start += outcome.size
        return outcome != flips[start - outcome.size : start].reshape(outcome.shape)

    return _visited(condition, args, flip)


def _visited(condition: Traced, args: Any, visit: _Visitor) -> Array:
    inputs = [*condition.constants, *jax.tree.leaves(args)]
    return _evaluate(condition.program.jaxpr, inputs, visit)[0]


def _evaluate(jaxpr: core.Jaxpr, inputs: Sequence[Any], visit: _Visitor) -> list[Any]:
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), inputs, strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        primitive, operands = eqn.primitive, list(map(read, eqn.invars))
        if primitive.name == "jit":
            inner = eqn.params["jaxpr"]
            results = _evaluate(inner.jaxpr, [*inner.consts, *operands], visit)
        else:
            result = primitive.bind(*operands, **primitive.get_bind_params(eqn.params))
            if primitive.name in _INEQUALITIES and is_floating(eqn.invars[0].aval):
                result = visit(jax.lax.sub(*operands), result)
            results = result if primitive.multiple_results else [result]
        values.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))
