"""What `fit` returns."""

import dataclasses
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxsde.drawing.table import estimates
from jaxsde.fitting.bootstrap import Bootstrap, bootstrap
from jaxsde.fitting.errors import Errors
from jaxsde.fitting.estimate import Estimate, delta_method, normal_quantile
from jaxsde.fitting.misfit import depends_on_state
from jaxsde.fitting.objective import OnRecord
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.sums import MOST_DIRECTIONS
from jaxsde.fitting.verdict import FitWarning, listed
from jaxsde.model.sde import SDE
from jaxsde.numerics.arguments import whole_number
from jaxsde.numerics.arrays import namespace
from jaxsde.numerics.precision import in_float64

_MOST_RECORDS = 10**6
_MOST_UNFINISHED = 0.1


class Origin(NamedTuple):
    """What a fit was made from. Under a transformation there is no `objective`."""

    parameters: Parameters
    objective: OnRecord | None
    errors: str
    glitch: str
    kramers_moyal: Callable[..., Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, and how far it can be trusted.

    Attributes:
        likelihood: Its name.
        count: The number of increments.
        converged: Whether the parameters are at a maximum. `reason` says how that is known, or why
            they are not.
        history: The loss, which is minus the log-likelihood for an increment, at each step.
    """

    model: SDE
    likelihood: str
    log_likelihood: Any
    count: Any
    converged: Any
    reason: str
    history: Any
    _theta: Any
    _errors: Errors
    _origin: Origin

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.model.params)

    @property
    def stderr(self) -> dict[str, Any]:
        """As `params`: 0 if fixed, infinite if not identifiable, and NaN at a bound."""
        return self._parameters.shaped(self._errors.stderr)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the free numbers, such as `"A[0, 1]"`, in the order of `covariance`."""
        return self._parameters.names

    @property
    def covariance(self) -> Any:
        return self._errors.covariance

    @property
    def at_bound(self) -> tuple[str, ...]:
        return self._parameters.named(self._errors.is_at_bound)

    @property
    def not_identifiable(self) -> tuple[str, ...]:
        return self._parameters.named(self._errors.is_unidentified)

    @property
    def aic(self) -> Any:
        return 2 * self._degrees - 2 * self.log_likelihood

    @property
    def bic(self) -> Any:
        return namespace(self.count).log(self.count) * self._degrees - 2 * self.log_likelihood

    @cached_property
    def residuals(self) -> np.ndarray:
        """One for each increment, in order. A right model gives mean 0 and unit covariance."""
        objective = self._objective
        z = in_float64(lambda: objective.residuals(self._theta))
        return z.T.reshape(-1, *objective.record.series.state_shape)

    def interval(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """`(low, high)` for each parameter, within its bounds."""
        return self._parameters.paired(*self._ends(level))

    def estimate(self, function: Callable[[SDE], Any]) -> Estimate:
        """The value of a differentiable function of the model, and its standard error."""
        parameters = self._parameters
        return in_float64(lambda: delta_method(function, parameters, self._theta, self._errors))

    def bootstrap(
        self, n_records: int = 500, *, key: Any = 0, substeps: int | None = None
    ) -> Bootstrap:
        """Refit records that the fitted model simulates at the data's own times.

        Args:
            n_records: How many.
            key: An integer or a JAX key.
            substeps: Euler steps for each interval. By default they follow the model's rates.
        """
        if len(self._theta) > MOST_DIRECTIONS:
            raise ValueError(f"The bootstrap takes up to {MOST_DIRECTIONS} free parameters.")
        if self.not_identifiable:
            raise ValueError(
                f"Refits would understate the spread of {listed(self.not_identifiable)}, which "
                "are not identifiable. Hold some with `fixed` first."
            )
        n_records = whole_number("n_records", n_records, 2, _MOST_RECORDS)
        substeps = None if substeps is None else whole_number("substeps", substeps, 1)
        arguments = self._objective, self._parameters, self._theta, n_records, key, substeps
        result = in_float64(lambda: bootstrap(*arguments))
        if (share := result.n_unfinished / n_records) > _MOST_UNFINISHED:
            message = f"{share:.0%} of the refits did not converge. The record may be too short."
            warnings.warn(message, FitWarning, stacklevel=2)
        return result

    def plot(self, ax: Any = None, **options: Any) -> Any:
        """Draw drift and noise over `kramers_moyal(data, **options)`. Returns the axes."""
        return self._origin.kramers_moyal(**options).plot(ax, model=self.model, label="data")

    def __repr__(self) -> str:
        title = f"Fit by the {self.likelihood} likelihood"
        if self._origin.objective is None:
            return f"{title}, from a transformed call"
        state = "Converged" if self.converged else "NOT CONVERGED"
        columns: dict[str, Any] = {"estimate": self._theta}
        if len(self._theta) <= MOST_DIRECTIONS:
            low, high = self._ends(0.95)
            columns |= {
                f"stderr ({self._origin.errors})": self._errors.stderr,
                "2.5%": low,
                "97.5%": high,
            }
        notes = {
            "Fixed": self._parameters.fixed_names,
            "At a bound": self.at_bound,
            "Not identifiable": self.not_identifiable,
        }
        lines = [
            f"{title} to {self.count:,} increments",
            f"{state}: {self.reason}.",
            estimates(self.names, columns, self._errors.stderr),
            f"log L = {self.log_likelihood:.4f}, AIC = {self.aic:.2f}, BIC = {self.bic:.2f}",
            *(f"{note}: {listed(names)}" for note, names in notes.items() if names),
        ]
        if self._origin.glitch:
            lines.append(self._origin.glitch)
        elif self._is_misfit:
            lines.append(
                "The residuals depend on the state, so the model misses something. See plot()."
            )
        return "\n".join(lines)

    def _ends(self, level: float) -> tuple[Any, Any]:
        half, clip = normal_quantile(level) * self._errors.stderr, self._parameters.bounds.clip
        return clip(self._theta - half), clip(self._theta + half)

    @cached_property
    def _is_misfit(self) -> bool:
        return in_float64(lambda: depends_on_state(self._objective, self._theta))

    @property
    def _degrees(self) -> Any:
        return self._errors.rank + self._errors.is_at_bound.sum()

    @property
    def _parameters(self) -> Parameters:
        return self._origin.parameters

    @property
    def _objective(self) -> OnRecord:
        if self._origin.objective is None:
            raise ValueError("This needs a fit that was made outside jit and vmap.")
        return self._origin.objective
