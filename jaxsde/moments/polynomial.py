"""A polynomial equation fitted to the binned estimates."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np

from jaxsde.model.sde import SDE
from jaxsde.moments.confined import confined_sde
from jaxsde.moments.observations import Observations
from jaxsde.moments.selection import select_columns
from jaxsde.moments.variables import (
    Term,
    Variable,
    term_text,
    term_value,
    terms_up_to,
    total_degree,
)
from jaxsde.numerics.arguments import whole_number

_MOST_DEGREE = 12
_MOST_TERMS = 64
_LEAST_PENALTY = 7.0  # In χ². Beyond a thousand samples the penalty is that of BIC.
_FOR_EACH_DEGREE = 0.2  # Of two terms that fit about as well, the lower one is kept.
_MISFIT = 2.0, 5.0  # A χ² this many times its mean, and this many deviations above it, is printed.


class Coefficient(NamedTuple):
    value: float
    stderr: float


class _Curve(NamedTuple):
    terms: dict[str, Coefficient]
    chi2: float
    dof: int
    row: dict[Term, float]  # In the sums' units and the unit box.
    fitted: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PolynomialFit:
    """`fit["drift"]["x^3"]` is a term's `(value, stderr)`. Terms without support are absent.

    The curves are "drift" and "d2", or for a vector state "drift[0]", "d2[0, 1]" and so on.

    Attributes:
        misfit: χ² for each degree of freedom. It is near 1 if the polynomial describes the data.
    """

    curves: dict[str, dict[str, Coefficient]]
    misfit: dict[str, float]
    _curves: list[_Curve]
    _observations: Observations

    @classmethod
    def of(cls, observations: Observations, drift_degree: int, d2_degree: int) -> Self:
        variables, layout = Variable.all_of(observations), observations.layout
        curves = {}
        for column, monomial in enumerate(layout.form.monomials[: layout.form.n_diffusive]):
            name, degree = ("drift", drift_degree) if len(monomial) == 1 else ("d2", d2_degree)
            degree = whole_number(f"The degree of {name}", degree, 0, _MOST_DEGREE)
            if len(terms := terms_up_to(variables, degree)) > _MOST_TERMS:
                raise ValueError(
                    f"Degree {degree} gives {len(terms)} terms, and the limit is {_MOST_TERMS}."
                )
            name += str(list(monomial)) if layout.state_shape else ""
            curves[name] = _fit(observations, column, variables, terms)
        terms_by_name = {name: curve.terms for name, curve in curves.items()}
        misfit = {name: each.chi2 / (each.dof or math.nan) for name, each in curves.items()}
        return cls(terms_by_name, misfit, list(curves.values()), observations)

    def __getitem__(self, curve: str) -> dict[str, Coefficient]:
        return self.curves[curve]

    def to_sde(self) -> SDE:
        """The polynomials as a model. Beyond the data it pulls paths back."""
        variables = Variable.all_of(self._observations)
        terms = sorted(
            {term for curve in self._curves for term in curve.row} | {(0,) * len(variables)}
        )

        def curves(u: list[Any], coefficients: Any) -> list[Any]:
            values = [term_value(variables, term, u) for term in terms]
            return [sum(row[i] * value for i, value in enumerate(values)) for row in coefficients]

        rows = np.array([[curve.row.get(term, 0.0) for term in terms] for curve in self._curves])
        fitted = np.transpose([curve.fitted for curve in self._curves])
        return confined_sde(self._observations, curves, rows, fitted)

    def __repr__(self) -> str:
        lines, width = [], max(map(len, self.curves))
        for (name, terms), curve in zip(self.curves.items(), self._curves, strict=True):
            text = " ".join(_term(*item) for item in terms.items()) or "0"
            lines.append(f"{name:{width}} = {text.removeprefix('+ ')}")
            times, deviations = _MISFIT
            if curve.dof and curve.chi2 > max(
                times * curve.dof, curve.dof + deviations * (2 * curve.dof) ** 0.5
            ):
                lines.append(
                    f"{'':{width}}   This misses the data (χ² = {curve.chi2:,.0f} for {curve.dof} "
                    "degrees of freedom). Raise its degree, or use km.to_sde()."
                )
        return "\n".join(lines)


def _fit(
    observations: Observations, column: int, variables: list[Variable], terms: list[Term]
) -> _Curve:
    u = list(np.moveaxis(observations.nodes, -1, 0))
    design = np.transpose([term_value(variables, term, u).mean(axis=0) for term in terms])
    root = observations.variances[:, column] ** -0.5
    whitened, values = design * root[:, None], observations.values[:, column] * root
    norms = np.linalg.norm(whitened, axis=0) + 1e-300
    whitened /= norms
    # Overlapping lags make smooth curves more certain than independent bins would.
    q = np.linalg.qr(whitened)[0]
    noise_level = np.trace(observations.covariance(q.T * root, column)) / q.shape[1]
    penalty = max(_LEAST_PENALTY, math.log(observations.size.sum())) * max(noise_level, 0.02)
    degrees = np.array([total_degree(variables, term) for term in terms])
    kept = select_columns(whitened, values, penalty * (1 + _FOR_EACH_DEGREE * degrees))
    if not kept and column in observations.layout.form.squares:
        # A few samples do not show that there is no noise, so its constant needs less support.
        kept = [0] if whitened[:, 0] @ values > 2 else []

    influence = np.linalg.pinv(whitened[:, kept]) * root / norms[kept, None]
    coefficients = influence @ observations.values[:, column]
    errors = np.sqrt(np.diag(observations.covariance(influence, column)))
    fitted, named, row = design[:, kept] @ coefficients, {}, {}
    for i, coefficient, error in zip(kept, coefficients.tolist(), errors.tolist(), strict=True):
        scale = float(observations.scale[column]) / math.prod(
            map(Variable.unit, variables, terms[i])
        )
        named[term_text(variables, terms[i])] = Coefficient(coefficient * scale, error * scale)
        row[terms[i]] = coefficient
    chi2 = float(np.sum((values - fitted * root) ** 2))
    return _Curve(named, chi2, len(values) - len(kept), row, fitted)


def _term(name: str, coefficient: Coefficient) -> str:
    """With two digits of the error, and the value to the same place."""
    value, error = abs(coefficient.value), coefficient.stderr
    places = [math.floor(math.log10(each)) for each in (value, error) if each > 0]
    digits = min(max(places[0] - places[-1] + 2, 2), 10) if error > 0 else 6
    number = f"({value:#.{digits}g} ± {error:#.2g})".replace(". ", " ").replace(".)", ")")
    return f"{'-' if coefficient.value < 0 else '+'} {number}" + ("" if name == "1" else f" {name}")
