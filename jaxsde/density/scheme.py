"""From drift and noise to the rates of jumps between cells, for NumPy and JAX arrays.

Along an axis the flux is Scharfetter and Gummel's, whose rates are positive at any drift.
Correlated noise moves probability along the cells' diagonals. Both are of second order. An axis
without noise would smear at first order, so it gets a third-order flux, with some negative rates.
"""

import collections
import math
from typing import Any, NamedTuple

import numpy as np

from jaxsde.density.coefficients import Coefficients
from jaxsde.density.domain import Domain
from jaxsde.markov.lattice import Move, ahead, behind, opposite
from jaxsde.markov.rates import Rates
from jaxsde.numerics.arrays import is_traced, may_be_nonzero, namespace
from jaxsde.numerics.compiling import jit_if_traced

_FAINT = 1e-3  # Of the strongest noise, measured in cells.
_LEAST_FITTED = 0.25


class Jumps(NamedTuple):
    """The jumps between cells, and out of them.

    Attributes:
        exits: The rate of each move into an absorbing side or region. They make up the loss.
        is_natural: For each axis and side, whether the model itself keeps paths from crossing it.
    """

    rates: Rates
    exits: dict[Move, Any]
    is_natural: Any


@jit_if_traced("domain")
def discretize(domain: Domain, coefficients: Coefficients) -> Jumps:
    builder, grid = _Builder(domain), domain.grid
    widths = grid.spacing
    # From here on the unit of length is the cell, so drifts and noises are rates.
    drift, link_drift = (
        [f / width for f, width in zip(each, widths, strict=True)] for each in coefficients[:2]
    )
    d2 = [each / width**2 for each, width in zip(coefficients.d2, widths, strict=True)]
    own = list(d2)
    for (i, j), value in coefficients.cross.items():
        cross = value / (widths[i] * widths[j])
        xp = namespace(cross)
        for sign in (1, -1):
            move = tuple(np.add(grid.lattice.along(i), grid.lattice.along(j, sign)).tolist())
            builder.spread(move, xp.maximum(sign * cross, 0))
        size = xp.maximum(cross, 0) + xp.maximum(-cross, 0)
        for along, normal in (i, j), (j, i):
            # A wall blocks half of the slanted jumps, and with them some flux along it.
            share = _beside_wall(domain, normal) / 2
            slope = cross / xp.where(d2[normal] > 0, d2[normal], 1)
            own[along] = own[along] - size + share * (size - slope * cross)
            link_drift[along] = link_drift[along] - share * slope * drift[normal]
    for axis in range(grid.ndim):
        builder.add_axis(
            axis, drift[axis], link_drift[axis], d2[axis], own[axis], _is_faint(drift, d2, axis)
        )
    sides = [[_is_natural(drift[i], d2[i], i, end) for end in (0, -1)] for i in range(grid.ndim)]
    # Nothing enters a region's cells, so any loss keeps their equations regular.
    loss = sum(builder.exits.values(), sum(d2, abs(drift[0])).max() * ~domain.is_live)
    rates = Rates(dict(builder.within), loss, grid.lattice)
    return Jumps(rates, dict(builder.exits), namespace(loss).array(sides))


class _Builder:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self.within: dict[Move, Any] = collections.defaultdict(float)
        self.exits: dict[Move, Any] = collections.defaultdict(float)

    def add_axis(
        self, axis: int, drift: Any, link_drift: Any, d2: Any, own: Any, faint: Any
    ) -> None:
        """`own` is what remains of the axis's noise `d2` beside the slanted jumps."""
        up = self._domain.grid.lattice.along(axis)
        xp, down, is_open = namespace(drift, own), opposite(up), self._domain.link(up).is_open
        fitted = own
        if own is not d2 or may_be_nonzero(faint):
            # A flux fitted to too little noise would add noise of its own.
            fitted = xp.where(faint, 0, xp.maximum(own, _LEAST_FITTED * d2))
            self.spread(up, own - fitted)
        following = ahead(fitted, up)
        velocity, noise = link_drift - (following - fitted), _log_mean(fitted, following)
        forward, backward = _fitted_rates(velocity, noise)
        jumps = {up: forward * is_open, down: behind(backward * is_open, up)}
        for end, inward in (0, up), (-1, down):
            if not self._domain.grid.lattice.periodic[axis]:
                jumps[inward] = _with_power_law(
                    jumps[inward], jumps[opposite(inward)], d2, axis, end
                )
        for move, sign in (up, 1), (down, -1):
            self.within[move] += jumps[move]
            if (nearness := self._domain.link(move).nearness).any():
                rate, _ = _fitted_rates(sign * drift, fitted * nearness)
                self.exits[move] += rate * (nearness > 0)
        if may_be_nonzero(faint):
            is_clear = is_open & ahead(is_open, up) & behind(is_open, up)
            self._sharpen(up, xp.where(faint & is_clear, velocity, 0))

    def spread(self, move: Move, rate: Any) -> None:
        """Jumps both ways, which diffuse along the move."""
        for each in (move, opposite(move)) if may_be_nonzero(rate) else ():
            is_open, nearness = self._domain.link(each)
            self.within[each] += rate * is_open
            if nearness.any():
                self.exits[each] += rate * nearness

    def _sharpen(self, up: Move, velocity: Any) -> None:
        """Raise the upwind flux to `velocity (-p₋₁ + 5 p₀ + 2 p₁) / 6`, counting downstream."""
        xp = namespace(velocity)
        for move, speed in (up, velocity), (opposite(up), -behind(velocity, up)):
            sixth = xp.maximum(speed, 0) / 6  # On the link that leaves each cell by the move.
            self.within[move] += ahead(sixth, move) - sixth
            self.within[tuple(2 * step for step in move)] -= ahead(sixth, move)
            self.within[opposite(move)] -= 2 * behind(sixth, move)


def _is_faint(drift: list[Any], d2: list[Any], axis: int) -> Any:
    if len(d2) == 1 and is_traced(d2):
        return False  # A line with only nearest jumps has better derivatives.
    strongest = namespace(*d2).stack([each.max() for each in d2]).max()
    return (d2[axis].max() <= _FAINT * strongest) & (abs(drift[axis]).mean() > 4 * d2[axis].mean())


def _fitted_rates(velocity: Any, noise: Any) -> tuple[Any, Any]:
    """Forward and back, with the difference `velocity` and the ratio `exp(velocity / noise)`."""
    xp = namespace(velocity, noise)
    limits = xp.finfo(xp.result_type(velocity, noise))
    is_finite = abs(velocity) < -0.45 * math.log(limits.tiny) * noise
    w = abs(velocity) / xp.where(is_finite, noise, 1)
    is_small = is_finite & (w < limits.eps**0.125)
    # Near zero the quotient's derivative would cancel, and that of `abs` would be one-sided.
    z = xp.where(is_small, velocity, 0) / xp.where(is_small, noise, 1)
    z = z * z
    even = noise * (1 + z / 12 * (1 - z / 60 * (1 - z / 42)))
    upstream = is_finite * abs(velocity) / xp.expm1(xp.where(is_finite & ~is_small, w, 1))
    return tuple(
        xp.where(is_small, even + each / 2, upstream + xp.maximum(each, 0))
        for each in (velocity, -velocity)
    )


def _log_mean(a: Any, b: Any) -> Any:
    """With it, the ratio of densities without drift is exactly `a / b`."""
    xp = namespace(a, b)
    if not may_be_nonzero(a != b):
        return a
    total = a + b
    r = xp.minimum(abs(b - a) / xp.where(total > 0, total, 1), 1 - xp.finfo(total.dtype).eps)
    is_small = r < 1e-2
    safe, z = xp.where(is_small, 0.5, r), r * r
    return total / 2 / xp.where(is_small, 1 + z / 3 + z * z / 5, xp.arctanh(safe) / safe)


def _layers(values: Any, axis: int, end: int) -> tuple[Any, Any]:
    """The outermost and the next layer of cells at one end, each still with the axis."""
    indices = (0, 1) if end == 0 else (values.shape[axis] - 1, values.shape[axis] - 2)
    outer, inner = (values[(*[slice(None)] * axis, slice(i, i + 1))] for i in indices)
    return outer, inner


def _vanishes(d2: Any, axis: int, end: int) -> Any:
    outer, inner = _layers(d2, axis, end)
    return (inner > 0) & (outer < 0.35 * inner)  # A third, where it falls linearly to zero.


def _is_natural(drift: Any, d2: Any, axis: int, end: int) -> Any:
    outer, inner = _layers(drift * (1 if end == 0 else -1), axis, end)
    points_inward = 3 * outer - inner >= -0.5 * abs(inner - outer)
    return (_vanishes(d2, axis, end) & points_inward).all()


def _with_power_law(inward: Any, outward: Any, d2: Any, axis: int, end: int) -> Any:
    """Mend the jumps from a side at which the noise vanishes and the density is infinite.

    It is `x**power` there, so the first cell holds far more than its center suggests.
    """
    if not may_be_nonzero(vanishes := _vanishes(d2, axis, end)):
        return inward
    xp, leaving, returning = (
        namespace(inward),
        _layers(inward, axis, end)[0],
        _layers(outward, axis, end)[1],
    )
    applies = vanishes & (leaving > 0) & (leaving < returning)
    ratio = xp.where(applies, leaving, 1) / xp.where(applies, returning, 1)
    power = xp.log(ratio) / math.log(3)
    factor = xp.maximum(2 ** (1 + power) - 1, 0) / ratio
    is_outer = np.indices(inward.shape, sparse=True)[axis] == end % inward.shape[axis]
    return xp.where(is_outer, factor * inward, inward)


def _beside_wall(domain: Domain, axis: int) -> np.ndarray:
    lattice = domain.grid.lattice
    blocked = [
        ~lattice.stays(move) & (domain.link(move).nearness == 0)
        for move in (lattice.along(axis), lattice.along(axis, -1))
    ]
    return blocked[0] | blocked[1]
