"""The recorder of first-passage times."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxsde.drawing import curves
from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.followers.protocol import Follower
from jaxsde.ensemble.followers.targets import Levels, Region
from jaxsde.ensemble.recorders.functionals import Functional, described, traced_region
from jaxsde.ensemble.recorders.protocol import Record, require_single
from jaxsde.ensemble.scope import Scope
from jaxsde.ensemble.walls import Walls
from jaxsde.model.state_function import takes_time
from jaxsde.numerics.arguments import finite_number, whole_number
from jaxsde.numerics.arrays import AnyArray, is_traced, namespace
from jaxsde.numerics.pytrees import pytree

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class PassageResult:
    """When each path arrived, on the run's clock.

    Attributes:
        time: Infinity for a censored path, which did not arrive, and NaN for one that failed first.
        mean, stderr: Of `time`. With a censored path they are infinity and NaN.
        restricted_mean: The mean with `t_end` for each censored path, which bounds the true one.
    """

    time: AnyArray
    mean: AnyArray
    stderr: AnyArray
    restricted_mean: AnyArray
    _clock: Clock = dataclasses.field(metadata={"static": True})

    @property
    def per_path(self) -> AnyArray:
        return self.time

    @property
    def censored(self) -> AnyArray:
        return self.time == np.inf

    def survival(self, t: ArrayLike) -> AnyArray:
        """The share of paths that had not arrived by `t`. Past `t_end` it may be unknown: NaN."""
        xp = namespace(self.time)
        require_single(xp.ndim(self.mean) > 0)
        t, ordered = xp.asarray(t), xp.sort(xp.ravel(self.time))
        share = 1 - xp.searchsorted(ordered, t, side="right") / len(ordered)
        is_unknown = xp.isnan(ordered[-1]) | ((t > self._clock.t_end) & (ordered[-1] == np.inf))
        return xp.where(is_unknown, np.nan, share)

    def __repr__(self) -> str:
        if is_traced(self) or not (n_censored := int(self.censored.sum())):
            return described("FirstPassage", mean=self.mean, stderr=self.stderr)
        title = f"FirstPassage: {n_censored:,} of {np.size(self.time):,} paths did not arrive"
        return described(title, **{"mean at least": self.restricted_mean})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the survival curve."""
        ax = curves.axes(ax, "t", "share not yet arrived")
        last = min(np.max(self.time), self._clock.t_end)
        t = np.linspace(self._clock.t0, last, 1001)
        ax.plot(t, self.survival(t))
        return ax


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FirstPassage(Functional):
    """When each path first reaches a level or a region, between its steps too.

    Args:
        below, above: Levels of the component `axis`. With both, the first to be reached counts.
        region: In place of levels, a condition on one path's state, such as `lambda x: x @ x > 1`.
            It may take `t` and the model's parameters by name.
        stop: Whether a path stops when it arrives. The run then ends once all have.
        bridge: Whether to count crossings between steps. Without them, the target recedes by about
            `0.58 noise sqrt(dt)`.
    """

    below: Any = None
    above: Any = None
    axis: int = 0
    region: Callable[..., Any] | None = None
    stop: bool = False
    bridge: bool = True

    def __post_init__(self) -> None:
        levels = {
            name: at for name in ("below", "above") if (at := getattr(self, name)) is not None
        }
        if bool(levels) == (self.region is not None):
            raise ValueError("FirstPassage takes either levels, as in above=0.0, or a `region`.")
        known = [finite_number(name, at) for name, at in levels.items() if not is_traced(at)]
        if len(known) == 2 and known[0] >= known[1]:
            raise ValueError(
                f"below = {self.below} and above = {self.above} leave no room between."
            )

    @property
    def uses_time(self) -> bool:
        return takes_time(self.region)

    def follower(self, scope: Scope, walls: Walls | None) -> Follower:
        flags = bool(self.stop), bool(self.bridge)
        if self.region is not None:
            condition = traced_region(self.region, scope)
            if condition.output.shape:
                raise ValueError(
                    f"The region gives conditions of shape {condition.output.shape}, where one is "
                    "needed. Join them with .any() or .all()."
                )
            return Region(*flags, condition)
        axis = whole_number("axis", self.axis, 0, scope.x.size - 1)
        levels = jax.tree.map(
            lambda at: namespace(at).asarray(at, scope.x.dtype), [self.below, self.above]
        )
        if walls is not None and not is_traced(levels):
            _require_reachable(levels, axis, walls)
        return Levels(*flags, levels[0], levels[1], axis)

    def finish(self, record: Record, times: Times) -> Any:
        tally, clock = record.state, times.clock
        time = clock.moment(tally.value)
        xp = jnp if is_traced(tally) else np
        time = tally.discontinuous(
            xp.where(xp.asarray(tally.failed) & (time == np.inf), np.nan, time)
        )
        restricted, _ = self._averaged(xp.minimum(time, clock.t_end))
        return PassageResult(time, *self._averaged(time), restricted, clock)


def _require_reachable(levels: list[Any], axis: int, walls: Walls) -> None:
    below, above = levels
    for sides in filter(None, (walls.mirrors, walls.ring)):
        low, high = (np.ravel(side)[axis] for side in sides)
        if (below is not None and below < low) or (above is not None and above > high):
            raise ValueError(f"A level lies beyond the boundary, which spans {low:g} to {high:g}.")
        if sides is walls.ring and np.isfinite(low) and (below is None or above is None):
            raise ValueError("On a periodic axis, give both `below` and `above`, or a region.")
