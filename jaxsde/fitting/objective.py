"""A likelihood together with its data: a concrete record, or increments that JAX traces."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, reduce
from typing import Any

import jax
import numpy as np

from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Likelihood
from jaxsde.fitting.record import Batch, Record
from jaxsde.fitting.sums import Question, Sums, sum_chunks
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.machine import default_device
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

    def sums(self, question: Question) -> Sums:
        return reduce(Sums.plus, self.record.map(lambda batch: self.on(batch, question)[0]))

    def residuals(self, theta: np.ndarray) -> np.ndarray:
        """`(components, count)`."""
        parts = self.record.map(lambda batch: self.residuals_of(batch, theta))
        return np.concatenate(list(parts), axis=1)

    def residuals_of(self, batch: Batch, theta: np.ndarray) -> np.ndarray:
        return np.asarray(self.on(batch, Question.of_value(theta))[1])[:, : batch.size]

    def on(self, batch: Batch, question: Question) -> tuple[Sums, jax.Array]:
        n_chunks = -(-batch.size // self.record.chunk)
        sums, residuals = self._kernel(question, batch.increments, n_chunks)
        return Sums(*map(np.array, sums)), residuals

    @cached_property
    def _kernel(self) -> Callable[..., Any]:
        # Comparing programs takes as long as a short pass, so it is done once.
        leaves, structure = jax.tree.flatten(self.likelihood)
        on_cpu, rules = default_device().platform == "cpu", derivative_rules(self.likelihood)
        kernel, leaves = (
            _compiled(structure, rules, self.record.chunk, on_cpu),
            jax.device_put(leaves),
        )
        return lambda *arguments: kernel(leaves, *arguments)


@lru_cache(maxsize=128)
def _compiled(structure: Any, rules: Hashable, chunk: int, on_cpu: bool) -> Any:
    def sum_piece(leaves: list[Any], question: Question, increments: Increments, n: Any) -> Any:
        return sum_chunks(structure.unflatten(leaves), question, increments, n, chunk)

    return outermost_jit(sum_piece, on_cpu=on_cpu)


@dataclasses.dataclass(frozen=True, eq=False)
class OnArrays:
    likelihood: Likelihood
    increments: Increments  # Mended.
    chunk: int
    is_traced = True

    @property
    def count(self) -> Any:
        return self.increments.is_valid.sum()

    def sums(self, question: Question) -> Sums:
        n_chunks = self.increments.size // self.chunk
        return sum_chunks(self.likelihood, question, self.increments, n_chunks, self.chunk)[0]
