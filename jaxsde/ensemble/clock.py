"""The time grid of a run. Steps are counted in integers; times are derived from them."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from jaxsde.numerics.arguments import finite_number, positive_number
from jaxsde.numerics.arrays import is_traced, namespace

MOST_STEPS = 2**48  # The noise's counter has room for this many.


@dataclasses.dataclass(frozen=True)
class Clock:
    """`n_steps` steps of `dt` from `t0`. The last one is cut short where it would pass `t_end`."""

    t0: float
    t_end: float
    dt: float
    n_steps: int

    @classmethod
    def between(cls, t0: Any, t_end: Any, dt: Any) -> Self:
        t0, t_end = finite_number("t0", t0), finite_number("t_end", t_end)
        dt = positive_number("dt", dt)
        if t_end <= t0:
            raise ValueError(f"t_end ({t_end}) must be later than t0 ({t0}).")
        steps = (t_end - t0) / dt
        if steps > MOST_STEPS:
            raise ValueError(f"{steps:.3g} steps are past the limit of 2**48. Raise dt.")
        # A remainder that rounding explains, in float32 or at a late t0, is not a further step.
        rounding = 2.0**-22 * steps + 2 * _spacing(t0, t_end) / dt
        return cls(t0, t_end, dt, max(1, math.ceil(steps - min(rounding, 0.1))))

    @property
    def last_dt(self) -> float:
        last = (self.t_end - self.t0) - (self.n_steps - 1) * self.dt
        rounding = 2 * _spacing(self.t0, self.t_end)
        return self.dt if abs(last - self.dt) <= rounding else last

    def time(self, steps: Any) -> Any:
        """The time after a number of steps, or an array of them. Infinity stays infinite."""
        at_end = (steps >= float(self.n_steps)) & (steps < math.inf)
        return namespace(steps).where(at_end, self.t_end, self.t0 + steps * self.dt)

    def moment(self, steps: Any) -> Any:
        """The time after a real number of regular steps. It is float64 unless it is traced."""
        steps = steps if is_traced(steps) else np.asarray(steps, np.float64)
        t = self.t0 + steps * self.dt
        return namespace(t).where((t > self.t_end) & (t < math.inf), self.t_end, t)

    def fits_float32(self, *, uses_time: bool) -> bool:
        """Whether float32 can hold a step and, if `t` is used, tell one from the next."""
        spacing = _spacing(self.t0, self.t_end) * 2**29  # float64 has 29 more bits than float32.
        return 1e-30 < self.dt < 1e30 and (spacing <= self.dt or not uses_time)


@dataclasses.dataclass(frozen=True)
class Times:
    """When a recorder looks: at the start, after each `every` steps, and at the end.

    With `every=None` it looks only at the end. Results keep this as static data, so their times
    stay float64 through `jit` and gain no axis under `vmap`.
    """

    clock: Clock
    every: int | None

    def __len__(self) -> int:
        return 1 if self.every is None else 1 - (-self.clock.n_steps // self.every)

    @property
    def t0(self) -> float:
        return self.clock.t0

    @property
    def interval(self) -> float:
        return (self.every or self.clock.n_steps) * self.clock.dt

    @property
    def n_regular(self) -> int:
        """How many of these times are `interval` apart. A shorter last interval is left out."""
        clock = self.clock
        whole_steps = clock.n_steps - (abs(clock.last_dt - clock.dt) > 1e-6 * clock.dt)
        return 1 if self.every is None else 1 + whole_steps // self.every

    def count_until(self, step: int) -> int:
        """How many of these times have come once `step` steps are done."""
        if step == self.clock.n_steps:
            return len(self)
        return 0 if self.every is None else 1 + step // self.every

    @property
    def steps(self) -> np.ndarray:
        if self.every is None:
            return np.asarray(self.clock.n_steps)
        return np.minimum(np.arange(len(self)) * self.every, self.clock.n_steps)

    @property
    def t(self) -> np.ndarray:
        return self.clock.time(self.steps)


def _spacing(t0: float, t_end: float) -> float:
    """The widest gap between neighbouring float64 times of a run."""
    return math.ulp(max(abs(t0), abs(t_end)))
