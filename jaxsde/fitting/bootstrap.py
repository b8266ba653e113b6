"""The parametric bootstrap: records simulated from a fitted model, and refitted under `vmap`."""

import dataclasses
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsde.drawing.table import estimates
from jaxsde.fitting.batching import entries, scalar
from jaxsde.fitting.estimate import tail_share
from jaxsde.fitting.gaussian import terms
from jaxsde.fitting.increments import Increments
from jaxsde.fitting.likelihoods import Likelihood
from jaxsde.fitting.objective import OnArrays, OnRecord
from jaxsde.fitting.parameters import Bounds, Parameters
from jaxsde.fitting.search import CLOSE_ENOUGH, Limits, search
from jaxsde.fitting.surrogates import Template
from jaxsde.model.sde import SDE
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.keys import key_words
from jaxsde.numerics.machine import core_count, default_device
from jaxsde.numerics.precision import map_in_float64
from jaxsde.numerics.tracing import derivative_rules

MOST_NUMBERS = 2**22  # In one record.
_NUMBERS_AT_ONCE = 2**23
_MOST_AT_ONCE = 256  # Records.
_CHUNK = 64
_MOST_STEPS = 60
_MOST_LOST = 0.02  # The share of simulated increments.
_FENCE = 10  # Interquartile ranges from the median.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """What refits of simulated records show. Each dict is laid out as `model.params`.

    Attributes:
        model: The model with the bias taken out of its parameters.
        bias: The mean of the refits, less the fit.
        stderr: Their standard deviation.
        samples: The refits, a row for each and a column for each of `names`.
        n_unfinished: Those that did not converge. They count as they ended, since to leave them
            out would select among the records.
    """

    model: SDE
    bias: dict[str, Any]
    stderr: dict[str, Any]
    samples: np.ndarray
    names: tuple[str, ...]
    n_unfinished: int
    _theta: np.ndarray
    _parameters: Parameters

    @property
    def params(self) -> dict[str, Any]:
        return dict(self.model.params)

    def interval(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """The quantiles of the refits, reflected about the fit so that they too lose the bias."""
        return self._parameters.paired(*self._ends(level))

    def __repr__(self) -> str:
        flat, (low, high) = self._parameters.flat, self._ends(0.95)
        columns = {"fit": self._theta, "bias": flat(self.bias)}
        columns |= {"corrected": flat(self.params), "stderr": flat(self.stderr)}
        failed = f", of which {self.n_unfinished} did not converge" if self.n_unfinished else ""
        rows = estimates(self.names, columns | {"2.5%": low, "97.5%": high}, columns["stderr"])
        return f"Bootstrap of {len(self.samples)} simulated records{failed}\n{rows}"

    def _ends(self, level: float) -> np.ndarray:
        shares = [1 - tail_share(level), tail_share(level)]
        return self._parameters.bounds.clip(
            2 * self._theta - np.quantile(self.samples, shares, axis=0)
        )


def bootstrap(
    objective: OnRecord,
    parameters: Parameters,
    theta: np.ndarray,
    n_records: int,
    key: Any,
    substeps: int | None,
) -> Bootstrap:
    record, device = objective.record, default_device()
    if (n_numbers := record.count * record.series.components) > MOST_NUMBERS:
        raise ValueError(
            f"The bootstrap takes records of up to {MOST_NUMBERS:,} numbers, and this one has "
            f"{n_numbers:,}. Its bias is far below its standard errors."
        )
    template = Template.of(parameters.model_at(theta), record)
    root = jax.random.wrap_key_data(jnp.asarray(key_words(key)), impl="threefry2x32")
    # Two groups at least, for two cores. Their size is the same on any machine, as is the result.
    n_groups = max(2, -(-n_records // min(_MOST_AT_ONCE, _NUMBERS_AT_ONCE // n_numbers)))
    inputs = objective.likelihood, template, theta, parameters.active_bounds
    static = -(-n_records // n_groups), substeps or template.substeps(), derivative_rules(inputs)

    def group(number: int) -> Any:
        refits = _kernel(device.platform == "cpu")(
            *inputs, jax.random.fold_in(root, number), *static
        )
        return jax.tree.map(np.asarray, refits)

    groups = map_in_float64(group, range(n_groups), min(core_count(), n_groups), device)
    samples, is_converged, counts = (
        np.concatenate(each)[:n_records] for each in zip(*groups, strict=True)
    )
    if (lost := 1 - counts.mean() / record.count) > _MOST_LOST:
        raise ValueError(
            f"{lost:.0%} of the simulated increments blew up or left the model's domain, so the "
            "bootstrap would be biased. More `substeps` may help."
        )
    tame = _fenced(samples)
    bias = tame.mean(axis=0) - theta
    return Bootstrap(
        model=parameters.model_at(parameters.bounds.clip(theta - bias)),
        bias=parameters.shaped(bias),
        stderr=parameters.shaped(tame.std(axis=0, ddof=1)),
        samples=samples,
        names=parameters.names,
        n_unfinished=int((~is_converged).sum()),
        _theta=theta,
        _parameters=parameters,
    )


def _fenced(samples: np.ndarray) -> np.ndarray:
    """A long-run mean has no mean or variance itself where the rate can come out near zero."""
    low, median, high = np.quantile(samples, [0.25, 0.5, 0.75], axis=0)
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    return np.clip(samples, median - reach, median + reach)


def _refits(
    likelihood: Likelihood,
    template: Template,
    theta: Array,
    bounds: Bounds | None,
    key: Array,
    n_records: int,
    substeps: int,
    rules: Any,
) -> tuple[Array, Array, Array]:
    def refit(increments: Increments) -> tuple[Array, Array, Array]:
        # Euler's steps can leave a domain that the process itself does not.
        at = terms(entries(increments.dx), likelihood.predict(theta, increments, reverse=False))
        increments = increments._replace(is_valid=jnp.isfinite(scalar(at.log_density)))
        objective = OnArrays(likelihood, increments.mended(_CHUNK), _CHUNK)
        summit = search(objective, theta, Limits(bounds, _MOST_STEPS, tolerance=1e-3))
        return summit.point.theta, summit.distance <= CLOSE_ENOUGH, objective.count

    axes = Increments(x=0, dx=0, t=None, dt=None, is_valid=0)
    return jax.vmap(refit, (axes,))(template.simulated(key, n_records, substeps))


@cache
def _kernel(on_cpu: bool) -> Any:
    return outermost_jit(_refits, on_cpu=on_cpu, static_argnames=("n_records", "substeps", "rules"))
