"""The entry point of fitting."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsde.fitting.concrete import fit_concrete
from jaxsde.fitting.errors import KINDS
from jaxsde.fitting.likelihoods import Euler, likelihood_named
from jaxsde.fitting.misfit import outlier
from jaxsde.fitting.objective import OnRecord
from jaxsde.fitting.options import Method
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.problem import all_increments, read_problem, state_of
from jaxsde.fitting.record import Record
from jaxsde.fitting.result import Fit, Origin
from jaxsde.fitting.transformed import fit_transformed
from jaxsde.fitting.verdict import FitWarning, listed
from jaxsde.model.sde import SDE
from jaxsde.moments.estimator import kramers_moyal
from jaxsde.numerics.arrays import is_traced
from jaxsde.numerics.devices import traced_devices
from jaxsde.numerics.precision import in_float64, standard_promotion
from jaxsde.series.sampling import TimeReader


def fit(
    model: SDE,
    data: Any,
    dt: Any = None,
    *,
    t: Any = None,
    likelihood: str = "closure",
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    fixed: Collection[str] | Mapping[str, Any] | None = None,
    errors: str = "sandwich",
    optimizer: Any = None,
    max_steps: int | None = None,
    batch_size: int | None = None,
    key: Any = 0,
    polish: bool | None = None,
    max_gap: Any = None,
    time_unit: Any = "s",
    devices: Any = None,
) -> Fit:
    """Fit a model's parameters by maximum likelihood, from the values that it holds.

    Args:
        model: The equation, with its `params` as the start.
        data: An array `(n,)` or `(n, d)`, a pandas object, a list of such segments, or a run.
            NaN and masked values are gaps.
        dt: The interval between samples.
        t: The times, in place of `dt`. They may be irregular.
        likelihood: `"closure"`, `"euler"`, or `"exact"` for catalog models that have one.
        bounds: `(low, high)` by name, with None for an open side.
        fixed: Names that keep their values, or values by name, in which NaN leaves an entry free.
        errors: `"sandwich"`, or `"hessian"` for the inverse Hessian.
        optimizer: One from optax, in place of L-BFGS.
        max_steps: The most steps of L-BFGS, 500 by default, or the steps of `optimizer`, 1,000.
        batch_size: The increments that `optimizer` sees at each step. By default, all.
        key: An integer or a JAX key, which draws the minibatches.
        polish: Whether L-BFGS goes on from where `optimizer` ends. By default it does so for up
            to 16 parameters.
        max_gap: A longer interval in `t` is a gap. The default is 20 times their median.
        time_unit: What counts as 1 if times are dates or durations, such as "h" or "D".
        devices: JAX devices over which to spread the likelihood, on one host or on several.

    >>> from jaxsde.model.catalog import Wiener
    >>> result = fit(Wiener(), [0, 1, 4, 5, 8], dt=1.0, likelihood="euler")
    >>> print("{mu:.3f} {sigma:.3f}".format(**result.params), result.converged)
    2.000 1.000 True
    """
    series = read_problem(model, data, dt, t, TimeReader(time_unit, max_gap))
    if errors not in KINDS:
        raise ValueError(f"errors must be 'sandwich' or 'hessian', not {errors!r}.")
    kind, parameters = likelihood_named(likelihood), Parameters.of(model, fixed, bounds)
    method = Method.of(parameters, optimizer, max_steps, batch_size, key, polish)
    size, objective, glitch = len(parameters.start), None, ""
    with standard_promotion():
        with jax.enable_x64(True):
            family = parameters.model_at, np.zeros(size), state_of(series, np.float64)
            euler = Euler.of(*family)
            target = euler if kind is Euler else kind.of(*family)
        if series.is_traced or is_traced((target, parameters.start)):
            increments = all_increments(model, series)
            outcome = fit_transformed(
                target, euler, increments, parameters, method, errors, traced_devices(devices)
            )
        else:
            record = Record.of(series, model.uses_time, size, devices)
            problem = target, parameters.start, method.limits, errors
            record.hosts.together("model or data", lambda: (problem, series.excerpt()))
            objective = OnRecord(target, record)
            work = partial(fit_concrete, objective, euler, parameters, method, errors)
            # The result's methods may be called in only one process.
            outcome, objective = in_float64(work, record.devices[0]), objective.alone
    if objective and outcome.errors.is_wild:
        glitch = in_float64(partial(outlier, objective, outcome.theta))
    binned = partial(kramers_moyal, data, dt, t=t, max_gap=max_gap, time_unit=time_unit)
    result = Fit(
        model=parameters.model_at(outcome.theta),
        likelihood=likelihood.lower(),
        log_likelihood=outcome.log_likelihood,
        count=outcome.count,
        converged=outcome.verdict.converged,
        reason=outcome.verdict.reason,
        history=outcome.history,
        _theta=outcome.theta,
        _errors=outcome.errors,
        _origin=Origin(parameters, objective, errors, glitch, binned),
    )
    if objective and (doubts := " ".join(_doubts(result, method, glitch))):
        warnings.warn(doubts, FitWarning, stacklevel=2)
    return result


def _doubts(result: Fit, method: Method, glitch: str) -> Iterator[str]:
    if not result.converged:
        yield f"The fit did not converge: {result.reason}."
    elif result.not_identifiable and method.searches:  # A network's weights never are.
        yield (
            f"Not identifiable: {listed(result.not_identifiable)}. Other values fit exactly as "
            "well, so hold some with `fixed`."
        )
    if glitch:
        yield glitch
