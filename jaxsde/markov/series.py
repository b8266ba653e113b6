"""`exp(A t) v` as a series of Faber polynomials, in `A` or in its resolvent.

With `B = w + damping / w`, the terms are `(wᵏ + (damping / w)ᵏ) v`, and a three-term recurrence
gives them. They stay bounded while the spectrum of `B` lies in the ellipse `|w| = 1`. A damping
of 1 gives Chebyshev's series, which needs the fewest terms, and one of 0 gives uniformization,
which allows the most drift. The coefficients are those of a Fourier series on the ellipse.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from jaxsde.markov.flow import Flow

_DIGITS = 38  # The natural logarithm of float64's precision.
_SHIFT_TIMES_STEP = 40
_MOST_RATIONAL_TERMS = 255


class Recurrence(Protocol):
    @property
    def damping(self) -> float: ...

    def apply(self, v: np.ndarray, /) -> np.ndarray:
        """`B v`."""


class Basis(Recurrence, Protocol):
    @property
    def gain(self) -> float:
        """A change `dA` changes `B` by `gain * smooth(dA smooth(v))`."""

    def apply(self, v: np.ndarray, transposed: bool = False) -> np.ndarray: ...

    def smooth(self, v: np.ndarray, transposed: bool = False) -> np.ndarray: ...

    def samples(self, times: np.ndarray) -> np.ndarray:
        """For each time, the exponential at even angles on the upper half of the ellipse."""


@dataclasses.dataclass(frozen=True)
class Polynomial:
    """`B = gain (A + fastest)`. The ellipse touches zero, with `skew` as the ratio of its axes."""

    flow: Flow
    skew: float

    @property
    def damping(self) -> float:
        return (1 - self.skew) / (1 + self.skew)

    @property
    def gain(self) -> float:
        return 2 / ((1 + self.skew) * self.flow.fastest)

    def apply(self, v: np.ndarray, transposed: bool = False) -> np.ndarray:
        return self.gain * (self.flow.apply(v, transposed) + self.flow.fastest * v)

    def smooth(self, v: np.ndarray, transposed: bool = False) -> np.ndarray:
        return v

    def samples(self, times: np.ndarray) -> np.ndarray:
        jumps = self.flow.fastest * times
        most = self.skew * jumps[-1] + math.sqrt(2 * _DIGITS * jumps[-1]) + _DIGITS / 2
        angle = np.linspace(0, np.pi, 2 ** math.ceil(math.log2(most)) + 1)
        on_ellipse = -2 * np.sin(angle / 2) ** 2 + 1j * self.skew * np.sin(angle)
        return np.exp(np.outer(jumps, on_ellipse if self.skew else on_ellipse.real))


@dataclasses.dataclass(frozen=True)
class Rational:
    """`B = 4 shift / (shift - A) - 2`, which needs as few terms at any stiffness."""

    flow: Flow
    shift: float
    damping: float = 1.0

    @classmethod
    def for_step(cls, flow: Flow, step: float) -> "Rational":
        """It serves times from a tenth of the step. Similar steps share a factorization."""
        return cls(flow, 2.0 ** round(math.log2(_SHIFT_TIMES_STEP / step)))

    @property
    def gain(self) -> float:
        return 4 / self.shift

    def apply(self, v: np.ndarray, transposed: bool = False) -> np.ndarray:
        return 4 * self.smooth(v, transposed) - 2 * v

    def smooth(self, v: np.ndarray, transposed: bool = False) -> np.ndarray:
        return self.flow.resolve(v, self.shift, transposed)

    def samples(self, times: np.ndarray) -> np.ndarray:
        angle = np.linspace(0, np.pi, _MOST_RATIONAL_TERMS + 2)
        return np.exp(-np.outer(self.shift * times, np.tan(angle / 2) ** 2))


def erasing_filter(n_terms: int) -> np.ndarray:
    """The coefficients of a `Rational` series that passes only modes far faster than its shift.

    The exponential's takes those as dead even if they only oscillate, and its terms do not grow.
    """
    n = n_terms - 1
    weights = np.array([(-1) ** k * math.comb(2 * n, n + k) / 4**n for k in range(n_terms)])
    weights[0] /= 2
    return weights


def coefficients(basis: Basis, times: np.ndarray, least: float) -> np.ndarray:
    """A row for each time, up to the last pair of terms that has a coefficient above `least`."""
    samples = basis.samples(times)
    found = np.fft.irfft(samples.conj())[:, : samples.shape[1] - 1]
    found[:, 0] /= 2
    last = np.flatnonzero(abs(found).max(axis=0) > least)[-1]
    return found[:, : last + 2 - last % 2]


def first_terms(basis: Recurrence, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return 2 * v, basis.apply(v)


def terms(basis: Recurrence, term: np.ndarray, following: np.ndarray) -> Iterator[np.ndarray]:
    """The endless recurrence, from two consecutive terms."""
    yield term
    while True:
        yield following
        term, following = following, basis.apply(following) - basis.damping * term


def blocks(
    basis: Recurrence, weights: np.ndarray, v: np.ndarray, length: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The series of `v`, as blocks of columns of the weights with their terms."""
    sequence = terms(basis, *first_terms(basis, v))
    for first in range(0, weights.shape[1], length):
        part = weights[:, first : first + length]
        yield part, take(sequence, part.shape[1])


def take(vectors: Iterator[np.ndarray], count: int) -> np.ndarray:
    return np.array(list(itertools.islice(vectors, count)))
