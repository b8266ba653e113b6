"""A model's coefficients where the scheme needs them."""

import itertools
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jaxsde.density.domain import Domain
from jaxsde.density.field import Field
from jaxsde.markov.lattice import Lattice, ahead
from jaxsde.numerics.arrays import is_traced, may_be_nonzero
from jaxsde.numerics.compiling import jit_if_traced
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
    for axis, faces in enumerate(np.ix_(*(edges[1:] for edges in grid.edges))):
        is_open = domain.link(grid.lattice.along(axis)).is_open
        np.copyto(points[axis, 1 + axis], faces, where=is_open)
    f, d2 = field(points, t)
    if is_traced(f) or is_traced(d2):
        _require_distinct(domain)

    def check(f: np.ndarray, d2: np.ndarray, t: np.ndarray) -> None:
        for name, values in ("drift", f), ("noise", d2):
            if not np.isfinite(values).all():
                _refuse(name, values, domain, f" and t = {t:g}" if field.uses_time else "")

    return _arranged(*checked((f, d2), check, f, d2, t), grid.lattice)


@jit_if_traced("lattice")
def _arranged(f: Any, d2: Any, lattice: Lattice) -> Coefficients:
    """The last axis before the grid's runs over the centers, then the faces on each axis."""
    axes = range(len(f))
    drift = [f[i, 0] for i in axes]
    # Simpson's rule makes the stationary law of a cubic drift exact at the centers.
    links = [(drift[i] + 4 * f[i, 1 + i] + ahead(drift[i], lattice.along(i))) / 6 for i in axes]
    if d2.ndim == f.ndim:
        return Coefficients(drift, links, [d2[i, 0] for i in axes], {})
    cross = {(i, j): d2[i, j, 0] for i, j in itertools.combinations(axes, 2)}
    cross = {pair: each for pair, each in cross.items() if may_be_nonzero(each)}
    return Coefficients(drift, links, [d2[i, i, 0] for i in axes], cross)


def _refuse(name: str, values: np.ndarray, domain: Domain, when: str) -> NoReturn:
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
