"""A model's coefficients where the scheme needs them."""

from typing import Any, NamedTuple

import numpy as np

from jaxsde.density.domain import Domain
from jaxsde.density.field import Field
from jaxsde.markov.lattice import ahead
from jaxsde.numerics.arrays import is_traced, namespace
from jaxsde.numerics.host import checked
from jaxsde.numerics.precision import refuse_float32, traced_dtype

_ROUNDINGS_PER_CELL = 100


class Coefficients(NamedTuple):
    """Lists with an array on the grid for each axis.

    Attributes:
        drift: At the centers.
        link_drift: Its mean on the way to the next center along that axis.
        d2: The diagonal of `g gᵀ / 2` at the centers.
        cross: Its entries `(i, j)` for `i < j`, where they may differ from zero.
    """

    drift: list[Any]
    link_drift: list[Any]
    d2: list[Any]
    cross: dict[tuple[int, int], Any]


def coefficients_on(domain: Domain, field: Field, t: Any) -> Coefficients:
    """No side is evaluated, so a model may be singular there."""
    grid, d = domain.grid, domain.grid.ndim
    points = np.stack([domain.centers] * (1 + d), axis=1)
    for axis, width in enumerate(grid.spacing):
        points[axis, 1 + axis] += width / 2 * domain.link(grid.lattice.along(axis)).is_open
    f, d2 = field(points, t)
    if is_traced(f) or is_traced(d2):
        _require_distinct(domain)
    matrix = d2.ndim > f.ndim
    centered = d2[:, :, 0] if matrix else d2[:, 0]
    xp = namespace(f, d2)
    faces = xp.stack([f[axis, 1 + axis] for axis in range(d)])

    def check(f: np.ndarray, faces: np.ndarray, d2: np.ndarray, t: np.ndarray) -> None:
        for name, values in ("drift", f), ("drift", faces), ("noise", d2):
            _require_finite(name, values, domain, f" and t = {t:g}" if field.uses_time else "")

    f, faces, centered = checked((f[:, 0], faces, centered), check, f[:, 0], faces, centered, t)
    # Simpson's rule makes the stationary law of a cubic drift exact at the centers.
    links = [(f[i] + 4 * faces[i] + ahead(f[i], grid.lattice.along(i))) / 6 for i in range(d)]
    if not matrix:
        return Coefficients(list(f), links, list(centered), {})
    cross = {(i, j): centered[i, j] for i in range(d) for j in range(i + 1, d)}
    cross = {pair: each for pair, each in cross.items() if is_traced(each) or each.any()}
    return Coefficients(list(f), links, [centered[i, i] for i in range(d)], cross)


def _require_finite(name: str, values: np.ndarray, domain: Domain, when: str) -> None:
    if not np.isfinite(values).all():
        is_bad = ~np.isfinite(values).reshape(-1, *domain.grid.shape).all(axis=0)
        raise ValueError(
            f"The {name} is not finite in {is_bad.sum():,} of {is_bad.size:,} cells, the first "
            f"near x = {domain.centers[:, is_bad][:, 0].squeeze()}{when}. Check the parameters, "
            "or keep the grid to where the model is defined."
        )


def _require_distinct(domain: Domain) -> None:
    for (low, high, _), width in zip(domain.grid.ranges, domain.grid.spacing, strict=True):
        if width < _ROUNDINGS_PER_CELL * np.finfo(traced_dtype()).eps * max(-low, high):
            refuse_float32(f"cannot place cells of width {width:g} between {low:g} and {high:g}")
