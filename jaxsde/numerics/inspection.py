"""Facts about a function that can be read from its jaxpr."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import jax
from jax import Array
from jax.extend import core

from jaxsde.numerics.arrays import is_floating

_CALLS = frozenset({"jit", "custom_jvp_call"})
_LINEAR = frozenset(
    """add add_any broadcast_in_dim concatenate convert_element_type dynamic_slice gather neg pad
    reduce_sum reshape rev select_n slice split squeeze stack sub transpose unstack""".split()  # noqa: SIM905
)
ELEMENTWISE = frozenset(
    """abs add add_any and atan complex convert_element_type cos cosh div eq erf exp expm1 floor ge
    gt imag integer_pow is_finite le log log1p log2 logistic lt max min mul mulhi ne neg not or pow
    real rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh sqrt
    square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)


def dependence(function: Callable[[Array], Any], x: Array) -> Literal["none", "own", "any"]:
    """Which elements of `x` an element of the result can depend on. In doubt it says "any"."""
    jaxpr = jax.make_jaxpr(lambda x: function(x))(x).jaxpr
    reached = _computed_from(jaxpr.invars[-1:], jaxpr)
    if not _touches(reached, jaxpr.outvars):
        return "none"
    readers = (eqn for eqn in needed(jaxpr) if _touches(reached, eqn.invars))
    return "own" if all(map(_is_elementwise, readers)) else "any"


def depends_on_last_argument(jaxpr: core.Jaxpr) -> bool:
    return _touches(_computed_from(jaxpr.invars[-1:], jaxpr), jaxpr.outvars)


def has_degree(function: Callable[[Array], Any], x: Array, *, at_most: int) -> bool:
    """Whether a function is a polynomial in `x` of no higher degree. In doubt it says no."""
    jaxpr = jax.make_jaxpr(lambda x: function(x))(x).jaxpr
    degrees: dict[core.Var, float] = {jaxpr.invars[-1]: 1}
    return max(_degrees_of_outputs(jaxpr, degrees)) <= at_most


def _degrees_of_outputs(jaxpr: core.Jaxpr, degrees: dict[core.Var, float]) -> list[float]:
    def read(atoms: list[Any]) -> list[float]:
        return [degrees.get(atom, 0) if isinstance(atom, core.Var) else 0 for atom in atoms]

    for eqn in jaxpr.eqns:
        name, given = eqn.primitive.name, read(eqn.invars)
        if name == "jit":
            inner = eqn.params["jaxpr"].jaxpr
            found = _degrees_of_outputs(inner, dict(zip(inner.invars, given, strict=True)))
        else:
            found = [_degree(eqn, given) if any(given) else 0] * len(eqn.outvars)
        degrees.update(zip(eqn.outvars, found, strict=True))
    return read(jaxpr.outvars)


def _degree(eqn: core.JaxprEqn, given: list[float]) -> float:
    name, power = eqn.primitive.name, eqn.params.get("y", 2)
    if name in ("mul", "dot_general"):
        return sum(given)
    if name in ("integer_pow", "square") and power > 0:
        return power * given[0]
    # A comparison or a cast to integers has no degree, so neither has what it selects.
    keeps_degree = name in _LINEAR or (name == "div" and not given[1])
    return max(given) if keeps_degree and is_floating(eqn.outvars[0].aval) else math.inf


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """All operations, those of nested calls and loops included."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from equations(inner)


def widest_value(jaxpr: core.Jaxpr, inputs: list[core.Var]) -> int:
    """The number of elements in the largest array that is computed from `inputs`."""
    reached = _computed_from(inputs, jaxpr)
    return max(math.prod(getattr(variable.aval, "shape", ())) for variable in reached)


def index_out_of_range(jaxpr: core.Jaxpr) -> tuple[int, int] | None:
    """A constant index past the end of an array, which JAX would clamp, and that array's length.

    JAX slices statically where a constant index is in range. Otherwise it wraps a negative index
    with a `select_n` and passes the result to `dynamic_slice`.
    """
    indices: dict[core.Var, int] = {}
    for eqn in equations(jaxpr):
        if eqn.primitive.name == "select_n" and isinstance(eqn.invars[1], core.Literal):
            indices[eqn.outvars[0]] = eqn.invars[1].val
        elif eqn.primitive.name == "dynamic_slice":
            array, *starts = eqn.invars
            for start, length in zip(starts, getattr(array.aval, "shape", ()), strict=True):
                index = indices.get(start, 0) if isinstance(start, core.Var) else 0
                if not -length <= index < length:
                    return int(index), length
    return None


def _computed_from(inputs: list[core.Var], jaxpr: core.Jaxpr) -> set[core.Var]:
    """The inputs, and every variable that depends on one of them."""
    reached = set(inputs)
    for eqn in jaxpr.eqns:
        if _touches(reached, eqn.invars):
            reached.update(eqn.outvars)
    return reached


def needed(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """The operations on which the outputs depend."""
    wanted = {atom for atom in jaxpr.outvars if isinstance(atom, core.Var)}
    for eqn in reversed(jaxpr.eqns):
        if _touches(wanted, eqn.outvars):
            wanted.update(atom for atom in eqn.invars if isinstance(atom, core.Var))
            yield eqn


def _touches(variables: set[core.Var], atoms: list[Any]) -> bool:
    return any(isinstance(atom, core.Var) and atom in variables for atom in atoms)


def _is_elementwise(eqn: core.JaxprEqn) -> bool:
    name = eqn.primitive.name
    if name in _CALLS:
        inner = core.jaxprs_in_params(eqn.params)
        return all(_is_elementwise(each) for jaxpr in inner for each in jaxpr.eqns)
    spreads_scalar = name == "broadcast_in_dim" and not eqn.params["broadcast_dimensions"]
    return spreads_scalar or name in ELEMENTWISE
