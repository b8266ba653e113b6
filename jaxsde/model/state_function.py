"""A user's function of the state, with its signature read once."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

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
        available = {**params, "t": t}
        with explained_errors(f"The {self.role}", x.shape):
            value = self.source(x, **{name: available[name] for name in self.names})
            if value is None:
                raise ValueError(f"The {self.role} returned None. Is its `return` missing?")
            value = jnp.asarray(value)
        if jnp.iscomplexobj(value):
            raise ValueError(f"The {self.role} is complex. {SPLIT_COMPLEX}")
        return value.astype(x.dtype)


SPLIT_COMPLEX = "Make the real and imaginary parts two components of the state."


@contextmanager
def explained_errors(subject: str, state_shape: tuple[int, ...] | None = None) -> Iterator[None]:
    """Turn the errors of code that JAX cannot trace into advice."""
    try:
        yield
    except jax.errors.TracerBoolConversionError as error:
        raise ValueError(
            f"{subject} makes a Python decision (`if`, `and`, `max`, ...) on a value that differs "
            "between paths or calls. Use jnp.where(condition, a, b) or jnp.maximum instead."
        ) from error
    except (
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
        jax.errors.ConcretizationTypeError,
    ) as error:
        raise ValueError(
            f"{subject} passes a JAX value to NumPy, `math` or a Python conversion. Write it with "
            "jax.numpy: jnp.sin for np.sin or math.sin, jnp.array for np.array."
        ) from error
    except (TypeError, IndexError, ValueError) as error:
        if state_shape is None or str(error).startswith(subject):
            raise
        raise ValueError(
            f"{subject} failed on a state of shape {state_shape}: {error}\nIt must take the state "
            "of one path, shaped as x0, and be written with jax.numpy."
        ) from error


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Known names: {', '.join(known) or 'none'}."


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
    if not arguments or arguments[0].name == "t" or arguments[0].kind >= _Kind.KEYWORD_ONLY:
        raise ValueError(f"The {role} must take the state first, as in `lambda x, t: ...`.")
    available = ["t", *parameters]
    names = []
    for argument in arguments[1:]:
        if argument.kind is _Kind.VAR_KEYWORD:
            return tuple(available)
        if argument.name in available:
            names.append(argument.name)
        elif argument.default is _Kind.empty and argument.kind is not _Kind.VAR_POSITIONAL:
            raise ValueError(
                f"The {role} takes {argument.name!r}, which is neither `t` nor in `params`. "
                + suggestion(argument.name, available)
            )
    return tuple(names)
