"""A function of small arrays as a list of operations on scalars, which one GPU thread can run."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
from jax.extend import core

from jaxsde.numerics.componentwise import MOST_OPERATIONS, Components, in_scalars
from jaxsde.numerics.gpu import operations
from jaxsde.numerics.inspection import needed
from jaxsde.numerics.interpreting import evaluate

_LONGEST_PROGRAM = 12_000  # Operations. More would take over ten seconds to compile.


@dataclasses.dataclass(frozen=True, eq=False)
class ScalarProgram:
    jaxpr: core.ClosedJaxpr

    @classmethod
    def of(cls, function: Callable[..., Any], *examples: Any) -> Self | None:
        """None if the function needs a loop, a large array or an operation that threads lack."""
        leaves = jax.tree.leaves(examples)
        if not all(operations.can_load(x.dtype) and 0 < x.size <= MOST_OPERATIONS for x in leaves):
            return None

        def as_scalars(leaf: Any) -> Components:
            scalar: Any = jax.ShapeDtypeStruct((), leaf.dtype)
            return Components.of([scalar] * math.prod(leaf.shape), leaf.shape)

        trace = jax.make_jaxpr(lambda *args: in_scalars(function, *args))
        closed = trace(*jax.tree.map(as_scalars, examples))
        eqns = list(needed(closed.jaxpr))[::-1]
        if len(eqns) > _LONGEST_PROGRAM or not all(map(operations.is_supported, eqns)):
            return None
        return cls(core.ClosedJaxpr(closed.jaxpr.replace(eqns=eqns), closed.consts))

    def __call__(self, *scalars: Any) -> list[Any]:
        """Inside a kernel: from the elements of all arguments, in order, to those of the result."""
        results = evaluate(self.jaxpr, scalars, lambda *each: [operations.apply(*each)])
        return list(map(operations.in_each_thread, results))
