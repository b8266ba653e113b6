"""A user's function of the state, with its signature read once."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsde.model.advice import SPLIT_COMPLEX, ExplainedError, explained_errors, suggestion
from jaxsde.numerics.arrays import is_traced

_Kind = inspect.Parameter


class StateFunction:
    """A constant, or a function that takes the state first and then `t` and parameters by name.

    Two are equal when they wrap the same function or the same numbers, so `jit` can cache on them.
    """

    def __init__(self, role: str, source: Any, parameters: Collection[str] = ()) -> None:
        self.role = role
        self.source = source if callable(source) else _constant(role, source)
        self.names = _requested_names(role, source, parameters) if callable(source) else ()
        by_value = isinstance(self.source, np.ndarray)
        identity = (self.source.shape, self.source.tobytes()) if by_value else id(self.source)
        self._key = identity, self.names

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StateFunction) and self._key == other._key

    def __str__(self) -> str:
        if callable(self.source):
            return f"function of ({', '.join(('x', *self.names))})"
        return str(self.source)

    @property
    def uses_time(self) -> bool:
        return "t" in self.names

    def __call__(self, x: Array, t: ArrayLike, params: Mapping[str, Any]) -> Array:
        """Evaluate for one path, in the dtype of `x`."""
        if not callable(self.source):
            return jnp.asarray(self.source, x.dtype)
        return self.uncast(x, t, params).astype(x.dtype)

    def uncast(self, x: Array, t: ArrayLike, params: Mapping[str, Any]) -> Array:
        """Evaluate a function, and keep the dtype that it returns."""
        available = {**params, "t": t}
        with explained_errors(
            f"The {self.role}", f"one state of shape {x.shape}, as x0 or a sample is"
        ):
            value = self.source(x, **{name: available[name] for name in self.names})
            if value is None:
                raise ExplainedError(f"The {self.role} returned None. Is its `return` missing?")
            value = jnp.asarray(value)
        if jnp.iscomplexobj(value):
            raise ExplainedError(f"The {self.role} is complex. {SPLIT_COMPLEX}")
        return value


def takes_time(function: Any) -> bool:
    """Whether `StateFunction` would pass `t` to it, whatever the parameters."""
    try:
        arguments = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    return any(each.name == "t" or each.kind is _Kind.VAR_KEYWORD for each in arguments)


def _constant(role: str, value: Any) -> Any:
    if is_traced(value):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"The {role} must be a function or finite real numbers, not {value!r}.")
    return array.astype(np.float64)


def _requested_names(
    role: str, function: Callable[..., Any], parameters: Collection[str]
) -> tuple[str, ...]:
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        return ()
    available = ["t", *parameters]
    names = [argument.name for argument in arguments]
    is_misplaced = names[:1] == ["t"] or ("x" in names[1:] and names[0] in parameters)
    if not arguments or is_misplaced or arguments[0].kind >= _Kind.KEYWORD_ONLY:
        raise ValueError(f"The {role} must take the state first, as in `lambda x, t: ...`.")
    requested = []
    for argument in arguments[1:]:
        if argument.kind is _Kind.VAR_KEYWORD:
            return tuple(available)
        if argument.name in available:
            requested.append(argument.name)
        elif argument.default is _Kind.empty and argument.kind is not _Kind.VAR_POSITIONAL:
            raise ValueError(
                f"The {role} takes {argument.name!r}, which is neither `t` nor in `params`. "
                + suggestion(argument.name, available)
            )
    return tuple(requested)
