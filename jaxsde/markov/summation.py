"""Sums a series while watching its terms, whose growth is the only sign that it has failed."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.markov.flow import Flow
from jaxsde.markov.series import ROUNDING, Basis, Polynomial, Series, blocks, first_terms
from jaxsde.numerics.arrays import aligned_empty, padded_length
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.host import inside_program
from jaxsde.numerics.machine import device_for_grid
from jaxsde.numerics.precision import in_float64
from jaxsde.numerics.pytrees import pytree

COMPILED_TIMES = 8  # More sums at once cost more than the further terms of shorter stages.

_BLOCK = 16  # Terms between looks at their size.
_TERMS_PER_CALL = 2048
_ROUNDING_SHARE = 300  # Rounding may exceed the precision, since over many sums it partly cancels.
_LEAST_GROWTH = 30  # That is allowed at any precision.
_LEAST_SHARED = 2**15  # States from which a step gains from more cores.
_LEAST_COMPILED_WORK = 400_000
_STATES_PER_OVERHEAD = 3_000  # The states for which a NumPy step takes as long as its calls do.


class Sum(NamedTuple):
    values: np.ndarray  # A row for each time.
    n_terms: int
    has_failed: bool  # The terms grew too far, and the last of them showed it.


class Summer:
    """Sums series of one flow, in a compiled loop where that pays.

    What is left out of a series is about `precision` times the norm of the vector.
    """

    def __init__(self, flow: Flow, precision: float) -> None:
        self._flow, self._precision, self._work = flow, precision, 0
        self._length = padded_length(flow.size, 512)
        self._device = device_for_grid(flow.size)

    @property
    def can_compile(self) -> bool:
        return not inside_program.get()

    def __call__(self, basis: Basis, v: np.ndarray, series: Series) -> Sum:
        weights, first = series.weights, 2 * self._flow.norm(v)
        if not first:
            return Sum(np.zeros((len(weights), len(v))), weights.shape[1], False)
        # For each term, the norms below which the rest is negligible, and above which it fails.
        rest = np.cumsum(abs(weights).max(axis=0)[::-1])[::-1] + 1e-250
        most = max(_ROUNDING_SHARE * self._precision / ROUNDING, _LEAST_GROWTH) / series.exposure
        bounds = np.stack([self._precision / rest, most])
        self._work += weights.shape[1] * (self._flow.size + _STATES_PER_OVERHEAD)
        pays = self.can_compile and self._work > _LEAST_COMPILED_WORK
        if pays and isinstance(basis, Polynomial):
            values, done, size = in_float64(
                lambda: self._compiled(basis, v, weights, bounds, first), self._device
            )
        else:
            values, done, size = self._in_numpy(basis, v, weights, bounds, first)
        return Sum(values, done, not size <= bounds[1, done - 1])

    def _in_numpy(
        self, basis: Basis, v: np.ndarray, weights: np.ndarray, bounds: np.ndarray, first: float
    ) -> tuple[np.ndarray, int, float]:
        """The sums, the number of terms, and the last one's norm over the first's."""
        total, done = np.zeros((len(weights), len(v))), 0
        for part, block in blocks(
            basis, weights, v, _BLOCK if isinstance(basis, Polynomial) else 4
        ):
            total += part @ block
            done, size = done + len(block), self._flow.norm(block[-1]) / first
            if not _is_within(size, bounds[:, done - 1]):
                break
        return total, done, size

    def _compiled(
        self,
        basis: Polynomial,
        v: np.ndarray,
        weights: np.ndarray,
        bounds: np.ndarray,
        first: float,
    ) -> tuple[np.ndarray, int, float]:
        flow, (n_times, n_terms) = self._flow, weights.shape
        rows = 1 if n_times == 1 else COMPILED_TIMES
        scalars = np.array([basis.gain, flow.fastest, basis.damping, first])
        recurrence = _Recurrence(*self._bands, scalars, flow.backward)
        run = _program(self._device.platform == "cpu", flow.size >= _LEAST_SHARED)
        even, odd = first_terms(basis, v)
        total = _padded(weights[:, :2] @ np.stack([even, odd]), rows, self._length)
        state = [_padded(even, self._length), _padded(odd, self._length), total]
        done, size = 2, 1.0
        while done < n_terms and (done == 2 or _is_within(size, bounds[:, done - 1])):
            part = slice(done, done + _TERMS_PER_CALL)
            tables = (
                _padded(weights[:, part], rows, _TERMS_PER_CALL),
                _padded(bounds[:, part], 2, _TERMS_PER_CALL),
            )
            state, found = run(recurrence, state, *tables, min(n_terms - done, _TERMS_PER_CALL))
            count, size = np.asarray(found)
            done += int(count)
        return np.asarray(state[2])[:n_times, : flow.size], done, size

    @functools.cached_property
    def _bands(self) -> tuple[list[Array], tuple[int, ...]]:
        bands = self._flow.bands
        return jax.device_put([_padded(x, self._length) for x in bands.values()]), tuple(bands)


def _is_within(size: Any, bounds: Any) -> Any:
    return (bounds[0] < size) & (size <= bounds[1])


def _padded(values: np.ndarray, *shape: int) -> np.ndarray:
    padded = aligned_empty(shape, float)
    padded[...] = 0
    padded[tuple(map(slice, values.shape))] = values
    return padded


@pytree
@dataclasses.dataclass(frozen=True)
class _Recurrence:
    bands: list[Array]
    offsets: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    scalars: Any  # The gain, the shift, the damping and the norm of the first term.
    backward: bool = dataclasses.field(metadata={"static": True})

    @property
    def margin(self) -> int:
        return max(map(abs, self.offsets))

    def step(self, window: Array, before: Array) -> tuple[Array, Array]:
        """The next term, and a window that holds it between margins of zeros.

        XLA does not vectorize a loop that pads, or that writes into part of an array. So the term
        is computed by itself, kept, and copied into the window.
        """
        gain, shift, damping, _ = self.scalars

        def shifted(offset: int) -> Array:
            return window[self.margin + offset :][: len(before)]

        products = (band * shifted(k) for band, k in zip(self.bands, self.offsets, strict=True))
        term = gain * sum(products, shift * shifted(0)) - damping * before
        return lax.dynamic_update_slice(window, term, (self.margin,)), term


@functools.cache
def _program(on_cpu: bool, all_cores: bool) -> Any:
    return outermost_jit(_continued, on_cpu=on_cpu, all_cores=all_cores)


def _continued(
    recurrence: _Recurrence, state: Any, weights: Array, bounds: Array, count: Array
) -> Any:
    """From the last two terms and the sums, add `count` terms or stop at one out of bounds."""

    def add_pair(k: Array, carry: Any) -> Any:
        window, even, odd, total = carry
        window, even = recurrence.step(window, even)
        window, odd = recurrence.step(window, odd)
        total += weights[:, 2 * k, None] * even + weights[:, 2 * k + 1, None] * odd
        return window, even, odd, total

    def add_block(loop: Any) -> Any:
        done, _, carry = loop
        end = jnp.minimum(done + _BLOCK, count)
        carry = lax.fori_loop(done // 2, end // 2, add_pair, carry)
        norm = abs(carry[2]).max() if recurrence.backward else abs(carry[2]).sum()
        return end, norm / recurrence.scalars[-1], carry

    def goes_on(loop: Any) -> Array:
        done, size, _ = loop
        return (done == 0) | ((done < count) & _is_within(size, bounds[:, done - 1]))

    start = 0, 0.0, (jnp.pad(state[1], recurrence.margin), *state)
    done, size, (_, *state) = lax.while_loop(goes_on, add_block, start)
    return state, jnp.stack([done, size])
