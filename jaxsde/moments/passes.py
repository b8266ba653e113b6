"""The pass over a series: in NumPy if it is short, in compiled pieces on threads if it is long."""

import math
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsde.moments.layout import Form, Layout
from jaxsde.moments.loops import ACCELERATOR_CHUNK, sum_sequence, sum_traced_sequence
from jaxsde.moments.parts import Samples
from jaxsde.moments.sums import Sums, sum_in_numpy, table_shapes
from jaxsde.numerics.arrays import aligned_empty
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.devices import (
    SHARED,
    Devices,
    devices_for,
    is_cpu,
    split_along,
    summed_over,
    threads_for,
    traced_devices,
    unstacked,
)
from jaxsde.numerics.hosts import Hosts
from jaxsde.numerics.precision import (
    map_in_float64,
    refuse_float32,
    standard_promotion,
    traced_dtype,
)
from jaxsde.series.block import Piece
from jaxsde.series.series import Series

_MOST_IN_NUMPY = 2**14
_MOST_ON_HOST = 2**22
_CPU_PIECE = 2**19
_MOST_PIECE = 2**24
_PIECES_IN_A_TASK = 16  # Short enough for Ctrl-C and for an even load.
_LEAST_FOR_A_THREAD = 2**16
_MOST_FLOAT32_COUNT = 2**24
_MOST_FLOAT32_OFFSET = 1e4  # In spans of the bins, which then hold about 1,000 numbers.


class Totals(NamedTuple):
    sums: Sums
    n_outliers: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums, self.n_outliers + other.n_outliers)


def sum_series(
    layout: Layout, series: Series, count: int, first: int = 0, devices: Any = None
) -> Totals:
    """Sum the first `count` samples, of which `first` came before in the whole record."""
    form = layout.form
    hosts = Hosts.of(
        devices_for(devices, count, most_on_host=_MOST_ON_HOST, least_for_each=ACCELERATOR_CHUNK)
    )
    hosts.together("data or bins", lambda: (layout, series.excerpt(), count, first))
    if count > _MOST_IN_NUMPY:
        own = _sum_compiled(layout, series, hosts.share(count), first, hosts.local)
        return hosts.summed(own, Totals.plus)
    piece = Piece.empty(form.components, count + form.halo, timed=form.needs_times)
    n_outliers = _read(layout, series, 0, count, piece)
    return Totals(sum_in_numpy(form, layout.all_axes, _samples(layout, piece), first), n_outliers)


def _sum_compiled(
    layout: Layout, series: Series, own: range, first: int, devices: Devices
) -> Totals:
    form, on_cpu, count = layout.form, is_cpu(devices), len(own)
    each_length = _CPU_PIECE if on_cpu else ACCELERATOR_CHUNK
    # Each piece returns a whole table, which must not cost more than its samples do.
    n_sums = math.prod(table_shapes(form, layout.all_axes)[0])
    each_length = max(each_length, min(1 << n_sums.bit_length(), _MOST_PIECE))
    length = each_length * len(devices)
    n_threads = threads_for(devices, count // max(_LEAST_FOR_A_THREAD, n_sums))
    task_length = min(-(-count // n_threads), _PIECES_IN_A_TASK * length)
    kernel = _kernel(devices if len(devices) > 1 else (), on_cpu, form, each_length)

    def sum_piece(buffer: Piece, start: int, stop: int) -> Totals:
        n = min(length, stop - start)
        n_outliers = _read(layout, series, start, n, buffer)
        number = np.int32((first + start) % form.group_cycle)
        samples = _samples(layout, buffer, n + form.halo)
        if len(devices) > 1:
            samples = jax.tree.map(partial(_overlapping, each_length, form.halo), samples)
        # This waits for the kernel, which may be reading the buffer in place.
        sums = jax.device_get(kernel(layout.all_axes, samples, number, np.int32(n)))
        return Totals(sums, n_outliers)

    def sum_task(begin: int) -> Totals:
        stop = min(begin + task_length, own.stop)
        buffer = Piece.empty(form.components, length + form.halo, timed=form.needs_times)
        pieces = (sum_piece(buffer, start, stop) for start in range(begin, stop, length))
        return reduce(Totals.plus, pieces)

    return reduce(Totals.plus, map_in_float64(sum_task, own[::task_length], n_threads, devices[0]))


@standard_promotion()
def sum_traced(layout: Layout, series: Series, devices: Any) -> Totals:
    dtype = traced_dtype()
    check_float32(layout, len(series), dtype)
    piece = series.traced()
    samples = jax.tree.map(lambda each: jnp.asarray(each, dtype), _samples(layout, piece))
    axes = layout.rounded_to(dtype).all_axes
    return Totals(_sum_traced(layout.form, axes, samples, traced_devices(devices)))


def check_float32(layout: Layout, n_samples: int, dtype: np.dtype) -> None:
    if dtype != np.float32:
        return
    if n_samples > _MOST_FLOAT32_COUNT:
        refuse_float32(f"cannot count {n_samples:,} samples")
    for axis in layout.axes:
        if abs(axis.origin) > _MOST_FLOAT32_OFFSET * (axis.edges[-1] - axis.edges[0]):
            refuse_float32(f"cannot resolve increments in such narrow bins near {axis.origin:g}")


_sum_traced = jax.jit(sum_traced_sequence, static_argnames=("form", "devices"))


@lru_cache(maxsize=128)
def _kernel(devices: Devices, on_cpu: bool, form: Form, length: int) -> Any:
    """For pieces that give each device `length` samples, and their halo."""

    def sum_share(place: Any, axes: Any, samples: Samples, first: Any, count: Any) -> Sums:
        own, before = unstacked(samples, 1)[0] if devices else samples, place * length
        count = jnp.clip(count - before, 0, length)
        return sum_sequence(form, axes, own, first + before, count, on_cpu)

    summed = summed_over(devices, sum_share, SHARED, split_along(0), SHARED, SHARED)
    return outermost_jit(summed, on_cpu=on_cpu)


def _overlapping(length: int, halo: int, array: np.ndarray) -> np.ndarray:
    """Stretches of the last axis, each with its halo, along a new first axis."""
    stretches = np.lib.stride_tricks.sliding_window_view(array, length + halo, axis=-1)
    return np.moveaxis(stretches[..., ::length, :], -2, 0)


def _samples(layout: Layout, piece: Piece, n_filled: int | None = None) -> Samples:
    """What lies past the filled part of a buffer is arbitrary, and is never counted."""
    intervals, t, filled = None, None, piece.part(0, n_filled).t
    if not layout.form.is_regular:
        intervals = aligned_empty(piece.t.shape, np.float64)
        intervals[: len(filled)] = np.diff(filled, append=np.nan) / layout.dt
    if layout.form.has_windows:
        t = aligned_empty(piece.t.shape, np.float64)
        t[: len(filled)] = (filled - layout.epoch) / layout.dt
    return Samples(piece.x, intervals, t)


def _read(layout: Layout, series: Series, start: int, count: int, buffer: Piece) -> int:
    """Read `count` samples and their halo. Outliers become gaps, and their number is returned."""
    piece = buffer.part(0, count + layout.form.halo)
    least, greatest = series.read(start, piece)
    if layout.fences is None:
        return 0
    low, high = layout.fences
    if not ((least < low) | (greatest >= high)).any():
        return 0
    is_outlier = ((piece.x < low[:, None]) | (piece.x >= high[:, None])).any(axis=0)
    piece.x[:, is_outlier] = np.nan
    return int(is_outlier[:count].sum())
