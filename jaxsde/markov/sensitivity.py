"""Derivatives of `exp(A t) v` with respect to the rates, the start and the times."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsde.markov.elimination import require_resolved_rates
from jaxsde.markov.flow import Flow
from jaxsde.markov.rates import Rates
from jaxsde.markov.series import Basis, Recurrence, blocks, take, terms
from jaxsde.markov.stages import Stage, Stepper

_CHECKPOINT = 64  # Terms between those that reverse mode keeps.


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    """Differentiates the series term by term."""

    tolerance: float
    backward: bool

    def push(
        self,
        rates: Rates,
        start: np.ndarray,
        times: np.ndarray,
        d_rates: Rates,
        d_start: np.ndarray,
        d_times: np.ndarray,
    ) -> np.ndarray:
        flow, change = Flow(rates, self.backward), Flow(d_rates, self.backward)
        plan, order = self._plan(flow, times)
        both = np.stack([start.ravel(), d_start.ravel()])
        results = [both]
        for stage in plan:
            total = _summed(_WithTangent(stage.basis, change), stage.weights, both)
            results += list(total[: stage.n_wanted])
            both = total[-1]
        tangents = [
            results[row][1] + dt * flow.apply(results[row][0])
            for row, dt in zip(order, d_times, strict=True)
        ]
        return np.reshape(tangents, (len(times), *start.shape))

    def pull(
        self, rates: Rates, start: np.ndarray, times: np.ndarray, cotangent: np.ndarray
    ) -> tuple[Rates, np.ndarray, np.ndarray]:
        flow = Flow(rates, self.backward)
        plan, order = self._plan(flow, times)
        cotangent = cotangent.reshape(len(times), -1)
        by_row = np.zeros((1 + sum(stage.n_wanted for stage in plan), flow.size))
        np.add.at(by_row, order, cotangent)

        results, starts = [start.ravel()], [start.ravel()]
        for stage in plan:
            total = _summed(stage.basis, stage.weights, starts[-1])
            results += list(total[: stage.n_wanted])
            starts.append(total[-1])

        on_rates = jax.tree.map(np.zeros_like, rates)
        carried, end = np.zeros(flow.size), len(by_row)
        for stage, v in zip(plan[::-1], starts[-2::-1], strict=True):
            on_rows = np.zeros((len(stage.weights), flow.size))
            on_rows[: stage.n_wanted] = by_row[end - stage.n_wanted : end]
            on_rows[-1] += carried
            carried = self._pull_stage(stage, v, on_rows, on_rates)
            end -= stage.n_wanted
        on_times = [c @ flow.apply(results[row]) for row, c in zip(order, cotangent, strict=True)]
        return on_rates, (carried + by_row[0]).reshape(start.shape), np.array(on_times)

    def _plan(self, flow: Flow, times: np.ndarray) -> tuple[list[Stage], np.ndarray]:
        """Stages, and each time's row among their results, which follow the start as row 0.

        A derivative can move mass anywhere, so the stages are those of a rough start everywhere.
        """
        distinct, order = np.unique(np.append(0, times), return_inverse=True)
        if len(distinct) == 1 or not flow.fastest:
            return [], 0 * order[1:]
        require_resolved_rates(flow.fastest * distinct[-1])
        probe = np.random.default_rng(0).random(flow.size)
        stages = Stepper(flow, self.tolerance).stages(probe, distinct[1:])
        return [stage for stage, _ in stages], order[1:]

    def _pull_stage(
        self, stage: Stage, v: np.ndarray, on_rows: np.ndarray, on_rates: Rates
    ) -> np.ndarray:
        """Add to `on_rates`, and return the cotangent of `v`, by Clenshaw's recurrence."""
        basis, shape = stage.basis, on_rates.lattice.shape
        checkpoints = [(w, x[:2].copy()) for w, x in blocks(basis, stage.weights, v, _CHECKPOINT)]
        later = latest = np.zeros_like(v)  # The cotangents of the next two terms.
        for part, pair in reversed(checkpoints):
            following = []
            for direct in (part.T @ on_rows)[::-1]:
                following.append(basis.smooth(later, transposed=True))
                through = basis.apply(later, transposed=True)
                later, latest = direct + through - basis.damping * latest, later
            block = take(map(basis.smooth, terms(basis, *pair)), part.shape[1])
            if part is checkpoints[0][0]:
                block[0] /= 2  # The first step applies `B` to half of the first term.
            sides = [np.reshape(x, (-1, *shape)) for x in (following[::-1], basis.gain * block)]
            found = on_rates.gradient(*sides[:: -1 if self.backward else 1])
            jax.tree.map(lambda total, more: np.add(total, more, out=total), on_rates, found)
        return 2 * later - through


def _summed(recurrence: Recurrence, weights: np.ndarray, v: np.ndarray) -> Any:
    return sum(np.tensordot(w, x, 1) for w, x in blocks(recurrence, weights, v, _CHECKPOINT))


@dataclasses.dataclass(frozen=True)
class _WithTangent:
    """The recurrence of a vector stacked on its tangent."""

    basis: Basis
    change: Flow

    @property
    def damping(self) -> float:
        return self.basis.damping

    def apply(self, both: np.ndarray) -> np.ndarray:
        basis, (v, dv) = self.basis, both
        through_rates = basis.gain * basis.smooth(self.change.apply(basis.smooth(v)))
        return np.stack([basis.apply(v), basis.apply(dv) + through_rates])
