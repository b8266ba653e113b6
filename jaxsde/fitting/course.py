"""One run of optax's L-BFGS, in coordinates that count standard errors at its first point."""

from functools import cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxsde.fitting.geometry import Point
from jaxsde.numerics.arrays import namespace

_MEMORY = 8
_STALE = 0.25  # The relative change of the information that ends a run.


class Course(NamedTuple):
    units: Any  # The coordinates' steps, as rows.
    information: Any  # Along the units, at the first point.
    position: Any
    slopes: Any
    heading: Any
    is_new: Any
    memory: Any  # optax's state. In NumPy it is None until needed, which often is never.

    @classmethod
    def empty(cls, theta: Any) -> Self:
        xp = namespace(theta)
        zero, matrix = xp.zeros_like(theta), xp.zeros(2 * theta.shape)
        memory = None if xp is np else _lbfgs().init(zero)
        return cls(matrix, matrix + np.nan, zero, zero, zero, xp.asarray(True), memory)

    @classmethod
    def along(cls, units: Any, point: Point, memory: Any) -> Self:
        """With nothing learned yet, L-BFGS heads along the gradient."""
        xp, slopes = namespace(units), point.slopes(units)
        position, is_new = xp.zeros_like(slopes), xp.asarray(True)
        return cls(units, point.information(units), position, slopes, slopes, is_new, memory)

    def is_fresh(self, point: Point, anew: "Course") -> Any:
        """Whether the same parameters are free, and the information is much as it was."""
        is_alike = (anew.units.any(axis=0) == self.units.any(axis=0)).all()
        return is_alike & (abs(point.information(self.units) - self.information).max() < _STALE)

    def moved(self, share: Any, point: Point) -> Self:
        """After a share of the heading has led to `point`."""
        xp, position = namespace(self.units), self.position + share * self.heading
        memory = _empty_memory(len(position)) if self.memory is None else self.memory
        slopes, learn = point.slopes(self.units), _compiled() if xp is np else _learn
        heading, memory = learn(self.is_new, self.slopes, slopes, position, memory)
        news = {"heading": xp.asarray(heading), "is_new": xp.asarray(False), "memory": memory}
        return self._replace(position=position, slopes=slopes, **news)


def _lbfgs() -> Any:
    import optax

    return optax.scale_by_lbfgs(_MEMORY, scale_init_precond=False)


def _learn(is_new: Any, old_slopes: Any, slopes: Any, position: Any, memory: Any) -> Any:
    lbfgs, origin = _lbfgs(), jnp.zeros_like(position)
    _, first = lbfgs.update(-old_slopes, lbfgs.init(origin), origin)
    memory = jax.tree.map(lambda a, b: jnp.where(is_new, a, b), first, memory)
    descent, memory = lbfgs.update(-slopes, memory, position)
    return -descent, memory


@cache
def _empty_memory(size: int) -> Any:
    shapes = jax.eval_shape(_lbfgs().init, np.zeros(size))
    return jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)


@cache
def _compiled() -> Any:
    # It runs in microseconds either way, and compiles in half the time without optimization.
    return jax.jit(_learn, compiler_options={"xla_backend_optimization_level": 0})
