"""A likelihood together with its data: a concrete record, or increments that JAX traces."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np

from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Likelihood
from jaxsde.fitting.record import Batch, Record
from jaxsde.fitting.sums import Question, Sums, sum_chunks
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.devices import SHARED, Devices, is_cpu, placement
from jaxsde.numerics.tracing import derivative_rules


@dataclasses.dataclass(frozen=True, eq=False)
class OnRecord:
    likelihood: Likelihood
    record: Record
    is_traced = False

    @property
    def count(self) -> int:
        return self.record.count

    @cached_property
    def on_small_sample(self) -> "OnRecord":
        sample = self.record.small_sample
        return self if sample is self.record else OnRecord(self.likelihood, sample)

    @property
    def alone(self) -> "OnRecord":
        return (
            self
            if self.record.alone is self.record
            else OnRecord(self.likelihood, self.record.alone)
        )

    def sums(self, question: Question) -> Sums:
        return self.record.total(lambda batch: self.on(batch, question)[0], Sums.plus)

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """`(components, count)`."""
        parts = self.record.map(lambda batch: self.residuals_of(batch, theta))
        return np.concatenate(list(parts), axis=1)

    def residuals_of(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        return np.asarray(self.on(batch, Question.of_value(theta))[1])[:, : batch.size]

    def on(self, batch: Batch, question: Question) -> tuple[Sums, jax.Array]:
        sums, residuals = self._kernel(question, batch.increments, self.record.n_chunks(batch))
        return Sums(*map(np.array, jax.device_get(sums))), residuals

    @cached_property
    def _kernel(self) -> Callable[..., Any]:
        # Comparing programs takes as long as a short pass, so it is done once.
        leaves, structure = jax.tree.flatten(self.likelihood)
        record, rules = self.record, derivative_rules(self.likelihood)
        kernel = _compiled(structure, rules, record.chunk, record.devices)
        leaves = jax.device_put(leaves, placement(record.devices, SHARED))
        return lambda *arguments: kernel(leaves, *arguments)


@lru_cache(maxsize=128)
def _compiled(structure: Any, rules: Hashable, chunk: int, devices: Devices) -> Any:
    def sum_piece(leaves: list[Any], question: Question, increments: Increments, n: Any) -> Any:
        return sum_chunks(structure.unflatten(leaves), question, increments, n, chunk, devices)

    return outermost_jit(sum_piece, on_cpu=is_cpu(devices))


@dataclasses.dataclass(frozen=True, eq=False)
class OnArrays:
    likelihood: Likelihood
    increments: Increments  # Mended.
    chunk: int
    devices: Devices = ()
    is_traced = True

    @property
    def count(self) -> Any:
        return self.increments.is_valid.sum()

    def sums(self, question: Question) -> Sums:
        n_chunks = self.increments.size // self.chunk
        return sum_chunks(
            self.likelihood, question, self.increments, n_chunks, self.chunk, self.devices
        )[0]
