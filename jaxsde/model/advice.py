"""Error messages that say what to change."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import jax

from jaxsde.numerics.inspection import index_out_of_range
from jaxsde.numerics.tracing import ImpureFunctionError, Traced

SPLIT_COMPLEX = "Make the real and imaginary parts two components of the state."


class ExplainedError(ValueError):
    """An error in a user's function whose message needs nothing added."""


@contextmanager
def explained_errors(subject: str, argument: str) -> Iterator[None]:
    """Turn the errors of code that JAX cannot trace into advice. `argument` is what it takes."""
    try:
        yield
    except (ExplainedError, ImpureFunctionError):
        raise
    except jax.errors.TracerBoolConversionError as error:
        raise ExplainedError(
            f"{subject} makes a Python decision (`if`, `and`, `max`, ...) on a value that differs "
            "between paths or calls. Use jnp.where(condition, a, b) or jnp.maximum instead."
        ) from error
    except (
        jax.errors.TracerArrayConversionError,
        jax.errors.TracerIntegerConversionError,
        jax.errors.ConcretizationTypeError,
    ) as error:
        raise ExplainedError(
            f"{subject} passes a JAX value to NumPy, `math` or a Python conversion. Write it with "
            "jax.numpy: jnp.sin for np.sin or math.sin, jnp.array for np.array."
        ) from error
    except (TypeError, IndexError, ValueError) as error:
        raise ExplainedError(
            f"{subject} failed: {error}\nIt must take {argument}, and be written with jax.numpy."
        ) from error


def require_indices_in_range(traced: Traced, subject: str, hint: str) -> None:
    """JAX would clamp such an index without a word."""
    if found := index_out_of_range(traced.program.jaxpr):
        raise ValueError(
            f"{subject} reads index {found[0]} of an array of length {found[1]}. {hint}"
        )


def suggestion(name: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name."""
    close = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Known names: {', '.join(known) or 'none'}."
