"""When samples were taken: at which interval, how regularly, and with which holes."""

import dataclasses
import datetime
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsde.numerics.arguments import positive_number

_Duration = datetime.timedelta | np.timedelta64

_GAP_IN_MEDIANS = 20.0  # Poisson sampling passes it once in a million intervals.
_MOST_FOR_MEDIAN = 2**13
_JITTER = 0.15  # Of an index that counts as regular. Months differ by a tenth.
_HOLE = 1.7
_LEAST_ADJACENT_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Sampling:
    """`dt` is the interval between samples, or its median if they are not regular.

    Attributes:
        n_breaks: The intervals that were so long that they count as gaps.
        stamps: The first and the last time as the user gave them, if any.
        max_gap: The longest interval between stamps that is not a gap.
        step: If both `dt` and stamps are given, the interval between stamps that `dt` stands for.
    """

    dt: float
    is_regular: bool = True
    n_breaks: int = 0
    stamps: tuple[float, float] | None = None
    max_gap: float = math.inf
    step: float | None = None

    def interval_to(self, other: "Sampling") -> float:
        """From the last sample to the first of the chunk that continues it."""
        if not (self.stamps and other.stamps):
            return self.dt
        between, step = other.stamps[0] - self.stamps[1], other.step or self.step
        return between * (self.dt / step if step else 1)

    def then(self, other: "Sampling", *, continues: bool) -> tuple["Sampling", bool]:
        """The sampling of two chunks in a row, and whether an increment joins them."""
        n_breaks = self.n_breaks + other.n_breaks
        max_gap = other.max_gap if other.max_gap < math.inf else self.max_gap
        if continues and self.stamps and other.stamps:
            if other.stamps[0] <= self.stamps[1]:
                raise ValueError(
                    "Times must increase, but row 0 of this chunk is not later than the end of "
                    "the one before. Pass a separate record as a list, as in add([x], t=[t])."
                )
            continues = other.stamps[0] - self.stamps[1] <= max_gap
            n_breaks += not continues
        step = other.step or self.step
        return dataclasses.replace(other, n_breaks=n_breaks, max_gap=max_gap, step=step), continues


class Timeline(NamedTuple):
    sampling: Sampling
    t: np.ndarray
    cuts: np.ndarray  # The rows that follow a join or a hole.


class TimeReader:
    """Reads times and durations as float64, in one unit and from one origin."""

    def __init__(self, time_unit: Any = "s", max_gap: Any = None) -> None:
        try:
            unit = np.array(1, f"m8[{time_unit}]")[()] if isinstance(time_unit, str) else time_unit
        except TypeError:
            unit = None
        if not isinstance(unit, _Duration) or not _timedelta(unit).astype(np.int64) > 0:
            raise ValueError(
                f"time_unit must be a duration or a NumPy unit, such as 's', 'h' or 'D', "
                f"not {time_unit!r}."
            )
        self._unit = _timedelta(unit)
        self.origin: Any = None
        self._max_gap = None if max_gap is None else self.duration("max_gap", max_gap)

    def duration(self, name: str, value: Any) -> float:
        if isinstance(value, _Duration):
            value = _timedelta(value) / self._unit
        return math.inf if name == "max_gap" and value == math.inf else positive_number(name, value)

    def timeline(
        self, stamps: np.ndarray, joins: np.ndarray, dt: float | None, place: Callable[[int], str]
    ) -> Timeline:
        """Read the times of segments that start anew at the rows `joins`.

        With `dt` they only show where rows are missing.
        """
        t = self._numbers(stamps)
        if not (is_known := np.isfinite(t)).all():
            raise ValueError(f"The time is missing in {place(int(is_known.argmin()))}.")
        steps = np.diff(t)
        steps[joins - 1] = np.nan
        if (is_bad := steps <= 0).any():
            row = int(is_bad.argmax()) + 1
            fault = "decreases" if steps[row - 1] else "repeats"
            raise ValueError(
                f"Times must increase, but the time {fault} in {place(row)}: {stamps[row]} follows "
                f"{stamps[row - 1]}. Sort the rows, or pass separate records as a list."
                + ("" if dt is None else " If the index means nothing, pass .to_numpy().")
            )
        inner = np.delete(steps, joins - 1) if len(joins) else steps
        span = float(t[0]), float(t[-1])
        if not len(inner):
            limit = self._max_gap or math.inf
            return Timeline(Sampling(dt or 1.0, stamps=span, max_gap=limit), t, joins)
        if dt is not None:
            step = _step_of_grid(inner)
            sampling = Sampling(dt, stamps=span, max_gap=_HOLE * step, step=step)
            t = (t - t.min()) * (dt / step)
        else:
            precision = np.finfo(stamps.dtype if stamps.dtype.kind == "f" else float).eps
            sampling = self._sampling(inner, rounding=2 * float(precision) * max(t.max(), -t.min()))
        cuts = np.flatnonzero(~(steps <= sampling.max_gap)) + 1
        sampling = dataclasses.replace(sampling, stamps=span, n_breaks=len(cuts) - len(joins))
        return Timeline(sampling, t, cuts)

    def _sampling(self, steps: np.ndarray, rounding: float) -> Sampling:
        median = _median(steps)
        max_gap = self._max_gap or _GAP_IN_MEDIANS * median
        kept = steps if steps.max() <= max_gap else steps[steps <= max_gap]
        if not len(kept):
            raise ValueError(f"All intervals are longer than max_gap={max_gap:g}.")
        is_regular = bool(np.ptp(kept) <= min(rounding + 1e-9 * median, median / 2))
        return Sampling(float(kept.mean()) if is_regular else median, is_regular, max_gap=max_gap)

    def _numbers(self, stamps: np.ndarray) -> np.ndarray:
        kind = stamps.dtype.kind
        if kind not in "fiumM":
            raise ValueError(f"Times must be numbers, dates or durations, not {stamps.dtype}.")
        if kind in "mM":
            stamps = _fixed_length(stamps)
        if kind == "m":
            return stamps / self._unit
        if self.origin is None or self.origin != self.origin:  # NaT, from a refused chunk.
            # Subtracting first keeps the digits of Unix times in nanoseconds.
            is_huge = kind in "iu" and abs(int(stamps[0])) > 2**52
            self.origin = stamps[0] if kind == "M" or is_huge else 0
        if kind == "M":
            return (stamps - self.origin) / self._unit
        exact = stamps.astype(np.float64 if kind == "f" else np.int64, copy=False)
        return np.asarray(exact - int(self.origin) if self.origin else exact, np.float64)


def _timedelta(duration: Any) -> Any:
    # A pandas Timedelta has its nanoseconds only in `asm8`.
    return _fixed_length(np.timedelta64(getattr(duration, "asm8", duration)))


def _fixed_length(times: Any) -> Any:
    """NumPy cannot divide months or years by seconds."""
    is_calendar = np.datetime_data(times.dtype)[0] in ("Y", "M")
    return times.astype(f"{times.dtype.kind}8[s]") if is_calendar else times


def _median(steps: np.ndarray) -> float:
    """Of a sample, if there are many. A sort of all would outlast the analysis."""
    if len(steps) > _MOST_FOR_MEDIAN:
        steps = steps[np.random.default_rng(0).integers(len(steps), size=_MOST_FOR_MEDIAN)]
    return float(np.median(steps))


def _step_of_grid(steps: np.ndarray) -> float:
    step = _median(steps[steps < 1.5 * steps.min()])
    is_adjacent = np.abs(steps - step) <= _JITTER * step
    if (
        not (is_adjacent | (steps > _HOLE * step)).all()
        or is_adjacent.mean() < _LEAST_ADJACENT_SHARE
    ):
        raise ValueError(
            "dt is given, but the index is not evenly spaced. Leave out dt to use its times, "
            "or pass the values alone with .to_numpy()."
        )
    return step
