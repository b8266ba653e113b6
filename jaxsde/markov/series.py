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
from typing import NamedTuple, Protocol

import numpy as np

from jaxsde.markov.flow import Flow

ROUNDING = 2e-16

_DIGITS = -math.log(ROUNDING)
_TILT = 7.0  # In standard deviations of the coefficients.
_SHIFT_TIMES_STEP = 40
_MOST_RATIONAL_TERMS = 256


class Series(NamedTuple):
    """Coefficients, up to the last pair of terms that stands out from their rounding.

    Attributes:
        weights: A row for each time.
        exposure: For each term, the error that its size causes, in units of float64's precision.
    """

    weights: np.ndarray
    exposure: np.ndarray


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

    def series(self, times: np.ndarray) -> Series:
        """That of the exponential at increasing times."""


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

    def series(self, times: np.ndarray) -> Series:
        """Late coefficients come from a larger ellipse, so that terms may grow as they fall."""
        jumps = self.flow.fastest * times
        tilt = min(_TILT / math.sqrt(jumps[-1]), 1.5)  # The logarithm of its radius.
        mean = jumps[-1] * (math.sinh(tilt) + self.skew * math.cosh(tilt))
        variance = jumps[-1] * (math.cosh(tilt) + self.skew * math.sinh(tilt))
        most = 2 ** math.ceil(math.log2(mean + math.sqrt(2 * _DIGITS * variance) + _DIGITS / 2))
        angle = np.linspace(0, np.pi, most + 1) - np.array([[0], [1j * tilt]])
        rate = -2 * np.sin(angle / 2) ** 2 + 1j * self.skew * np.sin(angle)
        peak = jumps[-1] * rate[1, 0].real
        plain = _fourier(np.exp(np.outer(jumps, rate[0])))
        tilted = _fourier(np.exp(np.outer(jumps, rate[1]) - peak))
        exposure = np.exp(np.clip(peak - tilt * np.arange(most), -500, 0))
        return _trimmed(np.where(exposure < 1, tilted * exposure, plain), exposure)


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

    def series(self, times: np.ndarray) -> Series:
        angle = np.linspace(0, np.pi, _MOST_RATIONAL_TERMS + 1)
        weights = _fourier(np.exp(-np.outer(self.shift * times, np.tan(angle / 2) ** 2)))
        return _trimmed(weights, np.ones(_MOST_RATIONAL_TERMS))


def _fourier(samples: np.ndarray) -> np.ndarray:
    """From values at even angles on the upper half of the ellipse."""
    found = np.fft.irfft(samples.conj())[:, : samples.shape[1] - 1]
    found[:, 0] /= 2
    return found


def _trimmed(weights: np.ndarray, exposure: np.ndarray) -> Series:
    last = np.flatnonzero(abs(weights).max(axis=0) > 5 * ROUNDING * exposure)[-1]
    count = last + 2 - last % 2
    return Series(weights[:, :count], exposure[:count])


def erasing_filter(n_terms: int) -> np.ndarray:
    """The coefficients of a `Rational` series that passes only modes far faster than its shift.

    The exponential's takes those as dead even if they only oscillate, and its terms do not grow.
    """
    n = n_terms - 1
    weights = np.array([(-1) ** k * math.comb(2 * n, n + k) / 4**n for k in range(n_terms)])
    weights[0] /= 2
    return weights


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
