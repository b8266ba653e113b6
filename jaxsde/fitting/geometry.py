"""The likelihood near a point, measured by its Fisher information, for NumPy and JAX alike.

Lengths are in standard errors, so nothing here depends on the units of data or parameters.
Derivatives are taken along the principal axes of the information at the point before. A weak
axis then has a sum of its own, where otherwise it would be lost in the rounding of the strong
ones, as happens to an intercept and a slope when the data lie far from zero.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxsde.fitting.sums import Sums
from jaxsde.numerics.arrays import namespace
from jaxsde.numerics.decompositions import eigh, right_singular

_ROUNDING = 1e-12  # Of a long sum of products.
_FLAT = 2e-14  # A combination of parameters with this little effect, next to theirs, has none.


class Frame(NamedTuple):
    """Orthogonal axes, as rows, for parameters that are multiplied by `scale`."""

    scale: Any
    axes: Any

    @classmethod
    def plain(cls, size: int) -> Self:
        return cls(np.ones(size), np.eye(size))

    @property
    def directions(self) -> Any:
        return self.axes / self.scale

    def coordinates(self, directions: Any) -> Any:
        return (directions * self.scale) @ self.axes.T


class Point(NamedTuple):
    theta: Any
    is_finite: Any
    sums: Sums
    asked: Frame  # Of `sums`.
    root: Any  # Of the information, for the parameters times `frame.scale`. Columns have length 1.
    frame: Frame  # For the next point.
    strengths: Any  # Of the frame's axes.

    @classmethod
    def of(cls, theta: Any, sums: Sums, asked: Frame) -> Self:
        xp = namespace(sums.gradient)
        is_finite = xp.isfinite(sum(each.sum() for each in sums))
        information = xp.where(is_finite, sums.information, 0)
        sizes = xp.sqrt(information.diagonal())
        divisor = xp.where(sizes > 0, sizes, 1)
        values, vectors = eigh(information / divisor / divisor[:, None])
        values = xp.where(values > _ROUNDING * values[-1], values, 0)
        root = (xp.sqrt(values) * vectors).T * sizes @ asked.axes
        lengths = xp.sqrt((root**2).sum(axis=0))
        # Turning the axes back leaves rounding in the column of a parameter that has no effect.
        is_turned = abs(asked.axes).max(axis=0) < 1
        has_effect = lengths > is_turned * _ROUNDING * sizes.max()
        lengths = xp.where(has_effect, lengths, 1)
        root = has_effect * root / lengths
        strengths, axes = right_singular(root)
        return cls(
            theta, is_finite, sums, asked, root, Frame(asked.scale * lengths, axes), strengths
        )

    @property
    def log_likelihood(self) -> Any:
        return namespace(self.root).where(self.is_finite, self.sums.log_likelihood, -np.inf)

    @property
    def rounding(self) -> Any:
        """Of the parameters themselves, in standard errors."""
        return np.finfo(float).eps * abs(self.theta * self.frame.scale).max()

    def slopes(self, directions: Any) -> Any:
        return self.asked.coordinates(directions) @ self.sums.gradient

    def information(self, directions: Any) -> Any:
        effects = (directions * self.frame.scale) @ self.root.T
        return effects @ effects.T

    def principal(self, is_held: Any = None) -> "Principal":
        if is_held is None:
            return Principal(self.frame, self.strengths)
        strengths, axes = right_singular(self.root * ~is_held)
        return Principal(Frame(self.frame.scale, axes * ~is_held), strengths)


class Principal(NamedTuple):
    """The principal axes of the information about the parameters that are not held."""

    frame: Frame
    strengths: Any

    @property
    def is_flat(self) -> Any:
        return self.strengths <= _FLAT

    def units(self, damping: Any = 0.0) -> Any:
        """Uncorrelated steps of one standard error, as rows, and zeros for the flat axes."""
        xp = namespace(self.strengths)
        sizes = xp.where(self.is_flat, np.inf, xp.sqrt(self.strengths**2 + damping))
        return self.frame.directions / sizes[:, None]
