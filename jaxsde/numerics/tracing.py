"""Users' functions as values that `jax.jit` can cache on.

`jit` caches on a function's identity. It thus compiles again for a fresh but identical lambda,
and returns stale results once a global that the function reads has changed. Tracing the function
at every call and caching on the operations that it performs has neither fault.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxsde.numerics.arrays import is_floating, is_traced
from jaxsde.numerics.precision import full_matmul_precision
from jaxsde.numerics.pytrees import pytree

_known_pure: set[int] = set()  # The hashes of programs.


class ImpureFunctionError(ValueError):
    """A function does not give the same result each time."""


class Program:
    """A jaxpr that compares equal to any other with the same operations."""

    def __init__(self, jaxpr: core.Jaxpr, output: Any) -> None:
        self.jaxpr = jaxpr
        self.output = output
        self.derivative_rules: list[Hashable] = []
        self._fingerprint = _fingerprint(jaxpr, self.derivative_rules), jax.tree.structure(output)
        self._hash = hash(self._fingerprint)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._fingerprint == other._fingerprint


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Traced:
    """A function as a pytree: its program is static, and the numbers that it reads are leaves."""

    constants: list[Any]
    program: Program = dataclasses.field(metadata={"static": True})

    def __call__(self, *args: Any) -> Any:
        outputs = jax.core.eval_jaxpr(self.program.jaxpr, self.constants, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(self.output), outputs)

    @property
    def output(self) -> Any:
        """The shapes and dtypes that the function returns."""
        return self.program.output


def trace(function: Callable[..., Any], *args: Any) -> Traced:
    """Run `function` now, on abstract values with the shapes and dtypes of `args`."""
    traced = _trace_once(function, args)
    # A number drawn while tracing would be frozen into the program. A second run reveals it.
    if hash(traced.program) not in _known_pure:
        again = _trace_once(function, args)
        if not all(map(_may_be_equal, traced.constants, again.constants)):
            raise ImpureFunctionError(
                "A function gave different numbers when called twice, as it does with np.random. "
                "It is compiled once for all paths and steps, so put randomness in the noise "
                "term, or draw a start with jax.random from the key that x0 receives."
            )
        _known_pure.add(hash(traced.program))
    return traced


def _trace_once(function: Callable[..., Any], args: tuple[Any, ...]) -> Traced:
    # The fresh lambda defeats make_jaxpr's own cache, which goes by identity too.
    with full_matmul_precision():
        closed, output = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*args)
    jaxpr, literals = _hoist_literals(closed.jaxpr)
    return Traced([*closed.consts, *literals], Program(jaxpr, output))


def _may_be_equal(a: Any, b: Any) -> bool:
    return a is b or is_traced((a, b)) or not is_floating(a) or np.array_equal(a, b, equal_nan=True)


def derivative_rules(tree: Any) -> tuple[Hashable, ...]:
    """The custom derivative rules of all `Traced` in a pytree, which compare by identity.

    Programs leave these out of their comparison, since JAX wraps them anew at each trace. A
    cached function that may be differentiated must take them as a further static argument.
    """
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Traced))
    programs = [node.program for node in nodes if isinstance(node, Traced)]
    return tuple(rule for program in programs for rule in program.derivative_rules)


def _hoist_literals(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, list[np.ndarray]]:
    """Turn floating-point literals into constants, so that new values need no compilation."""
    hoisted: dict[core.Var, np.ndarray] = {}

    def hoist(atom: Any) -> Any:
        aval = atom.aval
        if not (isinstance(atom, core.Literal) and is_floating(aval)):
            return atom
        variable = core.Var(aval)
        hoisted[variable] = np.asarray(atom.val, aval.dtype)
        return variable

    equations = [
        # A known exponent lets XLA replace the power by products or a square root.
        eqn if eqn.primitive.name == "pow" else eqn.replace(invars=list(map(hoist, eqn.invars)))
        for eqn in jaxpr.eqns
    ]
    outputs = list(map(hoist, jaxpr.outvars))
    jaxpr = jaxpr.replace(constvars=[*jaxpr.constvars, *hoisted], eqns=equations, outvars=outputs)
    return jaxpr, list(hoisted.values())


def _fingerprint(jaxpr: core.Jaxpr, rules: list[Hashable]) -> Hashable:
    """Describe a jaxpr without the identities of its variables. Its rules go into `rules`."""
    numbers: dict[core.Var, int] = {}

    def atom(value: Any) -> Hashable:
        if isinstance(value, core.Literal):
            return value.aval, np.asarray(value.val).tobytes()
        return value.aval, numbers.setdefault(value, len(numbers))

    def parameter(value: Any, is_rule: bool) -> Hashable:
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            if getattr(value, "consts", ()):
                return value  # It holds data of its own, so it equals only itself.
            inner = value.jaxpr if isinstance(value, core.ClosedJaxpr) else value
            return _fingerprint(inner, rules)
        if type(value) in (tuple, list):
            return tuple(parameter(item, is_rule) for item in value)
        if is_rule and (callable(value) or hasattr(value, "call_wrapped")):
            rules.append(value)
            return None
        return value

    def equation(eqn: core.JaxprEqn) -> Hashable:
        has_rules = eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call")
        params = tuple((name, parameter(value, has_rules)) for name, value in eqn.params.items())
        return eqn.primitive, params, tuple(map(atom, (*eqn.invars, *eqn.outvars)))

    inputs = tuple(map(atom, (*jaxpr.constvars, *jaxpr.invars)))
    return inputs, tuple(map(equation, jaxpr.eqns)), tuple(map(atom, jaxpr.outvars))
