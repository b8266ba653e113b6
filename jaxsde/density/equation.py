"""The Fokker-Planck equation of one model on one domain."""

import dataclasses
import functools
from typing import Any, Self

import jax

from jaxsde.density.coefficients import coefficients_on
from jaxsde.density.domain import Domain
from jaxsde.density.events import events
from jaxsde.density.field import Field
from jaxsde.density.grid import Grid
from jaxsde.density.scheme import Jumps, discretize
from jaxsde.markov.driven import propagate_driven
from jaxsde.markov.lattice import behind
from jaxsde.markov.propagation import propagate
from jaxsde.markov.rates import Rates
from jaxsde.numerics.arrays import namespace, without_gradient
from jaxsde.numerics.machine import require_memory

_NUMBERS_PER_CELL = {1: 60, 2: 90, 3: 130}  # At the peak of building and propagating.
_COPIES_OF_RESULTS = 4
_LEAST_HALVED = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Equation:
    """`tolerance` is that of stepping in time."""

    field: Field
    domain: Domain
    tolerance: float
    t0: float = 0.0

    def __post_init__(self) -> None:
        self._require_memory(0)

    @property
    def grid(self) -> Grid:
        return self.domain.grid

    @functools.cached_property
    def jumps(self) -> Jumps:
        return _jumps(self.field, self.domain, self.t0)

    @property
    def rates(self) -> Rates:
        return self.jumps.rates

    @functools.cached_property
    def companion(self) -> "Equation":
        """The same on the grid against which this one's results are checked."""
        tolerance = max(self.tolerance, min(100 * self.tolerance, 1e-4))
        rough = Equation(without_gradient(self.field), self.domain, tolerance, self.t0)
        return rough.resized(0.5 if min(self.grid.shape) >= _LEAST_HALVED else 2)

    def resized(self, factor: float) -> Self:
        return self.on(Domain(self.grid.resized(factor), self.domain.regions))

    def on(self, domain: Domain) -> Self:
        return dataclasses.replace(self, domain=domain)

    def starting_at(self, t0: float) -> Self:
        return dataclasses.replace(self, t0=t0) if self.field.uses_time else self

    def forward(self, density: Any, elapsed: Any) -> Any:
        """The density after each span of time."""
        self._require_memory(len(elapsed))
        if not self.field.uses_time:
            return propagate(self.rates, density, elapsed, self.tolerance)
        stops = events(self.field, self.grid, self.t0, elapsed.max())
        return propagate_driven(self._schedule(self.t0, 1), stops, density, elapsed, self.tolerance)

    def backward(self, values: Any, elapsed: Any) -> Any:
        """The mean of the values after each span of time, for a start in each cell."""
        self._require_memory(len(elapsed))
        if not self.field.uses_time:
            return propagate(self.rates, values, elapsed, self.tolerance, backward=True)
        stops = events(self.field, self.grid, self.t0, elapsed.max())

        def back_from(span: Any) -> Any:
            schedule = self._schedule(self.t0 + span, -1)
            return propagate_driven(
                schedule, span - stops, values, span[None], self.tolerance, backward=True
            )

        rows = list(map(back_from, elapsed))
        return namespace(*rows).concatenate(rows)

    def current(self, density: Any) -> list[Any]:
        """For each axis. A jump carries its flow half at its start and half at its end."""
        flows = {move: rate * density for move, rate in self.rates.jumps.items()}
        carried = [(move, flow + behind(flow, move)) for move, flow in flows.items()]
        carried += [(move, rate * density) for move, rate in self.jumps.exits.items()]
        return [
            sum(move[axis] * width / 2 * flow for move, flow in carried if move[axis])
            for axis, width in enumerate(self.grid.spacing)
        ]

    def _schedule(self, origin: float, direction: int) -> Any:
        def rates_at(field: Field, elapsed: Any) -> Rates:
            return _jumps(field, self.domain, origin + direction * elapsed).rates

        return jax.tree_util.Partial(rates_at, self.field)

    def _require_memory(self, n_times: int) -> None:
        numbers = _NUMBERS_PER_CELL[self.grid.ndim] + _COPIES_OF_RESULTS * n_times
        subject = f"A grid of {' × '.join(f'{n:,}' for n in self.grid.shape)} cells"
        subject += f" at {n_times:,} times" * (n_times > 1)
        advice = "Use fewer cells" + " or times" * (n_times > 1) + "."
        require_memory(8 * numbers * self.grid.size, subject, advice)


def _jumps(field: Field, domain: Domain, t: Any) -> Jumps:
    return discretize(domain, coefficients_on(domain, field, t))
