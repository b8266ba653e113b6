"""The one reader of data: arrays, pandas objects, lists of segments and simulated runs."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import jax
import numpy as np

from jaxsde.numerics.arrays import AnyArray, is_traced, namespace
from jaxsde.series.block import Block, infinite_value
from jaxsde.series.sampling import Sampling, TimeReader
from jaxsde.series.segments import Segment, read_segment, resolution_of
from jaxsde.series.series import Series

_LONG_SEGMENT = 2**14  # Shorter ones are copied together, so that reading them is not slow.
_MOST_ROW_LIKE = 3, 8  # Lists of this length or less, and more of them than this, look like rows.


class RunTimes(Protocol):
    @property
    def t0(self) -> float: ...
    @property
    def interval(self) -> float: ...
    @property
    def n_regular(self) -> int: ...


class Run(Protocol):
    """What is read of the result of `simulate`."""

    @property
    def x(self) -> AnyArray: ...
    @property
    def times(self) -> RunTimes: ...
    @property
    def has_path_axis(self) -> bool: ...
    @property
    def is_stacked(self) -> bool: ...
    @property
    def can_stop(self) -> bool: ...
    @property
    def stop_time(self) -> AnyArray: ...


def read_series(data: Any, dt: Any, t: Any, times: TimeReader) -> Series:
    if dt is not None and t is not None:
        raise ValueError("Give either the interval `dt` or the times `t`, not both.")
    dt = None if dt is None else times.duration("dt", dt)
    if _is_run(data):
        return _read_run(data, dt, t)
    named = _segments(data, t)
    if not named:
        raise ValueError("Too few samples: the data are empty.")
    segments = list(named.values())
    state_shape = segments[0].values.shape[1:]
    for name, segment in named.items():
        if segment.values.shape[1:] != state_shape:
            raise ValueError(
                f"The samples of {name} have shape {segment.values.shape[1:]}, and earlier ones "
                f"have {state_shape}."
            )
    if all(segment.stamps is not None for segment in segments):
        sampling, blocks = _timed_block(named, dt, times)
    elif dt is None:
        raise ValueError(
            "Give the sampling interval `dt`, the times `t`, or a pandas object with a time index."
        )
    else:
        named = {name: _with_gaps(name, each, dt, times) for name, each in named.items()}
        sampling, blocks = Sampling(dt), tuple(_regular_blocks(named, dt))[1:]
    return Series(blocks, sampling, state_shape, max(each.resolution for each in segments))


def is_one_stretch(data: Any) -> bool:
    """Whether the data are a single record, which a later chunk could continue."""
    return not (_is_run(data) or _is_list_of_segments(data))


def _is_run(data: Any) -> bool:
    return hasattr(type(data), "times") and hasattr(data, "has_path_axis")


def _is_list_of_segments(data: Any) -> bool:
    return isinstance(data, list | tuple) and len(data) > 0 and np.ndim(data[0]) > 0


def _read_run(run: Run, dt: float | None, t: Any) -> Series:
    try:
        x, times = run.x, run.times
    except AttributeError as error:
        raise ValueError(f"Analysis needs a run with one set of stored paths. {error}") from None
    if run.is_stacked:
        raise ValueError("This holds several runs. Analyze one of them: run.at(i).")
    if times.n_regular < 2:
        raise ValueError("Too few samples: the run stored less than one whole interval.")
    if t is not None or (dt is not None and not np.isclose(dt, times.interval, 1e-6, 0)):
        raise ValueError(
            f"A run has its own times, which are {times.interval:g} apart. Leave out `dt` and `t`."
        )
    x = x if is_traced(x) else np.asarray(x)
    x = (x if run.has_path_axis else x[:, None])[: times.n_regular]
    values = x.reshape(*x.shape[:2], -1)
    if run.can_stop:
        # The interval in which a path stops still counts, or escapes would be left out.
        previous = times.t0 + (np.arange(len(x)) - 1) * times.interval
        is_over = previous[:, None, None] >= run.stop_time.reshape(1, -1, 1)
        values = namespace(values, is_over).where(is_over, np.nan, values)
    block = Block(values, t0=times.t0)
    return Series((block,), Sampling(times.interval), x.shape[2:], resolution_of(x))


def _segments(data: Any, t: Any) -> dict[str, Segment]:
    """The segments that hold samples, by the names that messages give them."""
    if not _is_list_of_segments(data):
        named = {"the data": (data, t)}
    else:
        width, count = _MOST_ROW_LIKE
        is_nested = all(isinstance(each, list | tuple) for each in data)
        if (
            is_nested
            and len(data) > count
            and len(data[0]) <= width
            and len({*map(len, data)}) == 1
        ):
            raise ValueError(
                "These short lists could be rows or segments. Pass rows as one array, "
                "np.array(data), and segments as a list of arrays."
            )
        stamps = t if _is_list_of_segments(t) else [t] * len(data)
        if len(stamps) != len(data):
            raise ValueError(f"There are {len(data)} segments, but t has times for {len(stamps)}.")
        named = {f"segment {i}": pair for i, pair in enumerate(zip(data, stamps, strict=True))}
    segments = {name: read_segment(*pair, name) for name, pair in named.items()}
    return {name: segment for name, segment in segments.items() if len(segment.values)}


def _with_gaps(name: str, segment: Segment, dt: float, times: TimeReader) -> Segment:
    """A segment with an index, among others without one, keeps its holes."""
    if segment.stamps is None:
        return segment
    (block,) = _timed_block({name: segment}, dt, times)[1]
    return segment._replace(values=block.values.reshape(-1, *segment.values.shape[1:]))


def _regular_blocks(named: dict[str, Segment], dt: float) -> Iterator[Block]:
    """Blocks for the segments, each after a gap."""
    for is_long, items in itertools.groupby(
        named.items(), lambda item: len(item[1].values) >= _LONG_SEGMENT or len(named) == 1
    ):
        group = dict(items)
        if is_long:
            blocks = [Block(_one_path(each.values), name=name) for name, each in group.items()]
        else:
            values, starts = _concatenated(group)
            rows = np.arange(len(values)) - np.repeat(starts, np.diff([*starts, len(values)]))
            blocks = [_cut_block(values, rows * dt, starts[1:], list(group), starts)]
        for block in blocks:
            yield from (Block.gap(block.values.shape[2]), block)


def _timed_block(
    named: dict[str, Segment], dt: float | None, times: TimeReader
) -> tuple[Sampling, tuple[Block, ...]]:
    values, starts = _concatenated(named)
    stamps = _joined([segment.stamps for segment in named.values()])
    sampling, t, cuts = times.timeline(
        stamps, starts[1:], dt, lambda row: _place(row, list(named), starts)
    )
    return sampling, (_cut_block(values, t, cuts, list(named), starts),)


def _concatenated(named: dict[str, Segment]) -> tuple[Any, np.ndarray]:
    """All values, and the row at which each segment starts."""
    arrays = [segment.values for segment in named.values()]
    starts = np.cumsum([0, *map(len, arrays[:-1])])
    values = _joined(arrays)
    # Here the row can still be named as the user counts it.
    if not isinstance(values, jax.Array) and np.isinf(values).any():
        raise infinite_value(_place(np.nonzero(np.isinf(values))[0][0], list(named), starts))
    return values, starts


def _joined(arrays: list[Any]) -> Any:
    return namespace(*arrays).concatenate(arrays) if len(arrays) > 1 else arrays[0]


def _place(row: int, names: Sequence[str], starts: np.ndarray) -> str:
    segment = int(np.searchsorted(starts, row, side="right")) - 1
    return f"row {row - starts[segment]} of {names[segment]}"


def _cut_block(
    values: Any, t: np.ndarray, cuts: np.ndarray, names: Sequence[str], starts: np.ndarray
) -> Block:
    """One path, with a gap before each of the rows `cuts`."""
    if len(cuts):
        xp = namespace(values)
        values = xp.insert(values.astype(xp.result_type(values, 0.0)), cuts, np.nan, axis=0)
        t = np.insert(t, cuts, t[cuts])
    return Block(_one_path(values), t, row_place=partial(_place_past_cuts, cuts, names, starts))


def _place_past_cuts(cuts: np.ndarray, names: Sequence[str], starts: np.ndarray, row: int) -> str:
    return _place(row - int(np.searchsorted(cuts + np.arange(len(cuts)), row)), names, starts)


def _one_path(values: AnyArray) -> AnyArray:
    return values[:, None, None] if values.ndim == 1 else values[:, None]
