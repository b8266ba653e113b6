"""A hash of pytrees and their programs that is the same in every process."""

import dataclasses
import hashlib
import numbers
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxsde.numerics.tracing import Program


def digest(value: Any) -> str:
    hashed = hashlib.sha256()
    for token in _tokens(value):
        hashed.update(token.encode() + b"\0" if isinstance(token, str) else token)
    return hashed.hexdigest()


def _tokens(value: Any) -> Iterator[Any]:
    """Objects of other kinds, such as shardings, count by their class alone."""
    if isinstance(value, jax.Array | np.ndarray | np.generic | numbers.Number):
        is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
            value.dtype, jax.dtypes.prng_key
        )
        array = np.asarray(jax.random.key_data(value) if is_key else value)  # type: ignore[arg-type]
        yield f"{array.dtype}{array.shape}"
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif isinstance(value, str | np.dtype | None):
        yield str(value)
    elif isinstance(value, jax.ShapeDtypeStruct | jax.core.ShapedArray):
        yield f"{value.dtype}{value.shape}"
    elif isinstance(value, Program | core.Jaxpr | core.ClosedJaxpr):
        yield from _of_jaxpr(value.jaxpr if isinstance(value, Program) else value)
    else:
        yield f"{type(value).__name__}("
        for part in _parts(value):
            yield from _tokens(part)
        yield ")"


def _parts(value: Any) -> list[Any]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, tuple | list):
        return list(value)
    return [] if jax.tree_util.all_leaves([value]) else jax.tree.leaves(value)


def _of_jaxpr(given: Any) -> Iterator[Any]:
    jaxpr = given.jaxpr if isinstance(given, core.ClosedJaxpr) else given
    places: dict[Any, int] = {}

    def atom(each: Any) -> Any:
        if isinstance(each, core.Literal):
            return np.asarray(each.val, each.aval.dtype)  # type: ignore[attr-defined]
        return each.aval, places.setdefault(each, len(places))

    consts = getattr(given, "consts", ())
    yield from _tokens([list(consts), list(map(atom, (*jaxpr.constvars, *jaxpr.invars)))])
    for eqn in jaxpr.eqns:
        # Versions of JAX add parameters, which are None unless they are used.
        params = {name: value for name, value in eqn.params.items() if value is not None}
        if eqn.primitive.name == "jit":
            params = {"jaxpr": params["jaxpr"]}
        yield from _tokens([eqn.primitive.name, params, list(map(atom, eqn.invars + eqn.outvars))])
    yield from _tokens(list(map(atom, jaxpr.outvars)))
