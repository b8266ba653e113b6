"""Polynomials with constant coefficients, the highest power first."""

from collections.abc import Sequence
from typing import Any

from jax import Array


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Estrin's scheme. Kernels are bound by latency, so Horner's single chain is slower."""
    terms: list[Any] = list(reversed(coefficients))
    while len(terms) > 1:
        pairs = [low + high * x for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]
