"""The pass over a series: in NumPy if it is short, in compiled pieces on threads if it is long."""

import math
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsde.moments.layout import Layout
from jaxsde.moments.loops import ACCELERATOR_CHUNK, CPU_CHUNK, sum_sequence, sum_traced_sequence
from jaxsde.moments.parts import Samples
from jaxsde.moments.sums import Sums, sum_in_numpy, table_shapes
from jaxsde.numerics.arrays import aligned_empty
from jaxsde.numerics.compiling import outermost_jit
from jaxsde.numerics.machine import core_count, default_device
from jaxsde.numerics.precision import (
    map_in_float64,
    refuse_float32,
    standard_promotion,
    traced_dtype,
)
from jaxsde.series.block import Piece
from jaxsde.series.series import Series

_MOST_IN_NUMPY = 2**14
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


def sum_series(layout: Layout, series: Series, count: int, first: int = 0) -> Totals:
    """Sum the first `count` samples, of which `first` came before in the whole record."""
    form = layout.form
    if count > _MOST_IN_NUMPY:
        return _sum_compiled(layout, series, count, first)
    piece = Piece.empty(form.components, count + form.halo, timed=form.needs_times)
    n_outliers = _read(layout, series, 0, count, piece)
    return Totals(sum_in_numpy(form, layout.all_axes, _samples(layout, piece), first), n_outliers)


def _sum_compiled(layout: Layout, series: Series, count: int, first: int) -> Totals:
    form, device = layout.form, default_device()
    on_cpu = device.platform == "cpu"
    length, most_threads = (_CPU_PIECE, core_count()) if on_cpu else (ACCELERATOR_CHUNK, 2)
    # Each piece returns a whole table, which must not cost more than its samples do.
    n_sums = math.prod(table_shapes(form, layout.all_axes)[0])
    length = max(length, min(1 << n_sums.bit_length(), _MOST_PIECE))
    n_threads = max(min(most_threads, count // max(_LEAST_FOR_A_THREAD, n_sums)), 1)
    task_length = min(-(-count // n_threads), _PIECES_IN_A_TASK * length)
    kernel = partial(_kernel(on_cpu), form, layout.all_axes, chunk=CPU_CHUNK if on_cpu else length)

    def sum_piece(buffer: Piece, start: int, stop: int) -> Totals:
        n = min(length, stop - start)
        n_outliers = _read(layout, series, start, n, buffer)
        number = np.int32((first + start) % form.group_cycle)
        sums = kernel(_samples(layout, buffer, n + form.halo), number, np.int32(n))
        # This waits for the kernel, which may be reading the buffer in place.
        return Totals(Sums(np.asarray(sums.table), np.asarray(sums.groups)), n_outliers)

    def sum_task(begin: int) -> Totals:
        stop = min(begin + task_length, count)
        buffer = Piece.empty(form.components, length + form.halo, timed=form.needs_times)
        pieces = (sum_piece(buffer, start, stop) for start in range(begin, stop, length))
        return reduce(Totals.plus, pieces)

    begins = range(0, count, task_length)
    return reduce(Totals.plus, map_in_float64(sum_task, begins, n_threads, device))


@standard_promotion()
def sum_traced(layout: Layout, series: Series) -> Totals:
    dtype = traced_dtype()
    check_float32(layout, len(series), dtype)
    piece = series.traced()
    samples = jax.tree.map(lambda each: jnp.asarray(each, dtype), _samples(layout, piece))
    return Totals(_sum_traced(layout.form, layout.rounded_to(dtype).all_axes, samples))


def check_float32(layout: Layout, n_samples: int, dtype: np.dtype) -> None:
    if dtype != np.float32:
        return
    if n_samples > _MOST_FLOAT32_COUNT:
        refuse_float32(f"cannot count {n_samples:,} samples")
    for axis in layout.axes:
        if abs(axis.origin) > _MOST_FLOAT32_OFFSET * (axis.edges[-1] - axis.edges[0]):
            refuse_float32(f"cannot resolve increments in such narrow bins near {axis.origin:g}")


_sum_traced = jax.jit(sum_traced_sequence, static_argnames="form")


@cache
def _kernel(on_cpu: bool) -> Any:
    return outermost_jit(sum_sequence, on_cpu=on_cpu, static_argnames=("form", "chunk"))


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
