"""Sums a series while watching its terms, whose growth is the only sign that it has failed."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.markov.flow import Flow
from jaxsde.markov.series import Basis, Polynomial, blocks, first_terms
from jaxsde.numerics.arrays import aligned_empty, padded_length
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.host import inside_program
from jaxsde.numerics.machine import default_device
from jaxsde.numerics.precision import in_float64

COMPILED_TIMES = 8  # More sums at once cost more than the further terms of shorter stages.

_BLOCK = 16  # Terms between looks at their size.
_TERMS_PER_CALL = 2048
_LEAST_SHARED = 2**15  # States from which a step gains from more cores.
_LEAST_COMPILED_WORK = 400_000
_STATES_PER_OVERHEAD = 3_000  # The states for which a NumPy step takes as long as its calls do.


class Sum(NamedTuple):
    values: np.ndarray  # A row for each time.
    growth: float  # Of the largest term over the first.
    n_terms: int  # Fewer than were asked for if the growth passed its limit.


class Summer:
    """Sums series of one flow, in a compiled loop where that pays."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._work = flow, 0
        self._length = padded_length(flow.size, 512)

    @property
    def can_compile(self) -> bool:
        return not inside_program.get()

    def __call__(self, basis: Basis, v: np.ndarray, weights: np.ndarray, limit: float) -> Sum:
        if not v.any():
            return Sum(np.zeros((len(weights), len(v))), 1.0, weights.shape[1])
        self._work += weights.shape[1] * (self._flow.size + _STATES_PER_OVERHEAD)
        pays = self.can_compile and self._work > _LEAST_COMPILED_WORK
        if pays and isinstance(basis, Polynomial):
            return in_float64(lambda: self._compiled(basis, v, weights, limit))
        return self._in_numpy(basis, v, weights, limit)

    def _in_numpy(self, basis: Basis, v: np.ndarray, weights: np.ndarray, limit: float) -> Sum:
        first = 2 * self._flow.norm(v)
        total, growth, done = np.zeros((len(weights), len(v))), 1.0, 0
        for part, block in blocks(basis, weights, v, _BLOCK):
            total += part @ block
            growth, done = max(self._flow.norm(block[-1]) / first, growth), done + len(block)
            if not growth <= limit:
                break
        return Sum(total, growth, done)

    def _compiled(self, basis: Polynomial, v: np.ndarray, weights: np.ndarray, limit: float) -> Sum:
        flow, (n_times, n_terms) = self._flow, weights.shape
        rows, first = 1 if n_times == 1 else COMPILED_TIMES, 2 * flow.norm(v)
        scalars = np.array([basis.gain, flow.fastest, basis.damping])
        recurrence = _Recurrence(*self._bands, scalars, flow.backward)
        run = _program(default_device().platform == "cpu", flow.size >= _LEAST_SHARED)
        even, odd = first_terms(basis, v)
        total = _padded(weights[:, :2] @ np.stack([even, odd]), rows, self._length)
        state = [_padded(even, self._length), _padded(odd, self._length), total]
        growth, done = 1.0, 2
        while done < n_terms and growth <= limit:
            part = weights[:, done : done + _TERMS_PER_CALL]
            bounds = np.array([part.shape[1], limit * first])
            state, found = run(recurrence, state, _padded(part, rows, _TERMS_PER_CALL), bounds)
            count, largest = np.asarray(found)
            growth, done = max(largest / first, growth), done + int(count)
        return Sum(np.asarray(state[2])[:n_times, : flow.size], growth, done)

    @functools.cached_property
    def _bands(self) -> tuple[list[Array], tuple[int, ...]]:
        bands = self._flow.bands
        return jax.device_put([_padded(x, self._length) for x in bands.values()]), tuple(bands)


def _padded(values: np.ndarray, *shape: int) -> np.ndarray:
    padded = aligned_empty(shape, float)
    padded[...] = 0
    padded[tuple(map(slice, values.shape))] = values
    return padded


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Recurrence:
    bands: list[Array]
    offsets: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    scalars: Any
    backward: bool = dataclasses.field(metadata={"static": True})

    @property
    def margin(self) -> int:
        return max(map(abs, self.offsets))

    def step(self, window: Array, before: Array) -> tuple[Array, Array]:
        """The next term, and a window that holds it between margins of zeros.

        XLA does not vectorize a loop that pads, or that writes into part of an array. So the term
        is computed by itself, kept, and copied into the window.
        """
        gain, shift, damping = self.scalars

        def shifted(offset: int) -> Array:
            return window[self.margin + offset :][: len(before)]

        products = (band * shifted(k) for band, k in zip(self.bands, self.offsets, strict=True))
        term = gain * sum(products, shift * shifted(0)) - damping * before
        return lax.dynamic_update_slice(window, term, (self.margin,)), term


@functools.cache
def _program(on_cpu: bool, all_cores: bool) -> Any:
    return outermost_jit(_continued, on_cpu=on_cpu, all_cores=all_cores)


def _continued(recurrence: _Recurrence, state: Any, weights: Array, bounds: Array) -> Any:
    """From the last two terms and the sums, add `bounds[0]` terms or stop at norm `bounds[1]`."""
    count, limit = bounds[0].astype(int), bounds[1]

    def add_pair(k: Array, carry: Any) -> Any:
        window, even, odd, total = carry
        window, even = recurrence.step(window, even)
        window, odd = recurrence.step(window, odd)
        total += weights[:, 2 * k, None] * even + weights[:, 2 * k + 1, None] * odd
        return window, even, odd, total

    def add_block(loop: Any) -> Any:
        done, largest, carry = loop
        end = jnp.minimum(done + _BLOCK, count)
        carry = lax.fori_loop(done // 2, end // 2, add_pair, carry)
        norm = abs(carry[2]).max() if recurrence.backward else abs(carry[2]).sum()
        return end, jnp.maximum(largest, norm), carry

    start = 0, 0.0, (jnp.pad(state[1], recurrence.margin), *state)
    done, largest, (_, *state) = lax.while_loop(
        lambda loop: (loop[0] < count) & (loop[1] <= limit), add_block, start
    )
    return state, jnp.stack([done, largest])
