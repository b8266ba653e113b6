"""`KramersMoyal` as a recorder: it keeps each path's latest samples, and sums them in batches."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.recorders.protocol import Record, Statistic
from jaxsde.moments.accumulator import KramersMoyal
from jaxsde.moments.layout import Layout
from jaxsde.moments.parts import Samples
from jaxsde.moments.passes import Totals, check_count
from jaxsde.moments.result import KramersMoyalResult
from jaxsde.moments.sums import Sums, add_traced, group_cycle
from jaxsde.series.sampling import Sampling

_BATCH_ELEMENTS = 2**20
_MOST_BATCH = 2**12


class _State(NamedTuple):
    sums: Sums
    recent: Array  # (components, paths, rows): a batch of samples, its halo, and a closing gap.
    n_seen: Array


class KramersMoyalRecorder(Statistic):
    needs_float64 = True  # Fine increments and long sums both need the digits.

    def __init__(self, accumulator: KramersMoyal, clock: Clock, n_paths: int) -> None:
        self._times = times = Times(clock, accumulator.every)
        if accumulator.dt is not None and not np.isclose(accumulator.dt, times.interval, 1e-6, 0):
            raise ValueError(
                f"KramersMoyal has dt={accumulator.dt:g}, but samples this run every "
                f"{times.interval:g}. Leave out its dt, and set `every`."
            )
        self._options, self._n_paths = accumulator.options, n_paths
        self._layout: Layout

    @property
    def every(self) -> int | None:
        return self._times.every

    def init(self, x: Array) -> _State:
        times = self._times
        check_count(self._n_paths * times.n_regular, x.dtype)
        span = times.t0, times.t0 + (times.n_regular - 1) * times.interval
        # Only now is the state's shape known.
        self._layout = self._options.layout(
            x.shape[1:], Sampling(times.interval), times.n_regular, span
        )
        form = self._layout.form
        batch = max(min(_BATCH_ELEMENTS // x.size, _MOST_BATCH), form.halo)
        batch = min(batch, 1 << times.n_regular.bit_length())
        recent = jnp.full((form.components, len(x), batch + form.halo + 1), np.nan, x.dtype)
        return _State(
            Sums.zeros(form, self._layout.all_axes, jnp, x.dtype), recent, jnp.zeros((), int)
        )

    def update(self, state: _State, t: Array, x: Array) -> tuple[_State, None]:
        layout, last = self._layout.rounded_to(x.dtype), self._times.n_regular - 1
        form, width = layout.form, state.recent.shape[2]
        batch, rows = width - form.halo - 1, jnp.arange(width)
        first = jnp.maximum(state.n_seen - form.halo, 0) // batch * batch  # The sample in row 0.
        row = state.n_seen - first
        recent = lax.dynamic_update_index_in_dim(state.recent, x.reshape(len(x), -1).T, row, 2)

        def add_batch(sums: Sums, recent: Array) -> tuple[Sums, Array]:
            def for_all_paths(values: Array) -> Array:
                return jnp.tile(values, len(x))

            offset = (self._times.t0 - layout.epoch) / layout.dt
            samples = Samples(
                jnp.where(rows <= row, recent, np.nan).reshape(form.components, -1),
                t=for_all_paths((first + rows).astype(x.dtype) + offset) if layout.window else None,
                is_halo=for_all_paths((rows >= batch) & (state.n_seen < last)),
            )
            number = (first % group_cycle(form)).astype(jnp.int32)
            sums = add_traced(sums, form, layout.all_axes, samples, number)
            return sums, jnp.roll(recent, -batch, axis=2)

        is_due = (state.n_seen == last) | ((row == width - 2) & (state.n_seen < last))
        sums, recent = lax.cond(is_due, add_batch, lambda *same: same, state.sums, recent)
        return _State(sums, recent, state.n_seen + 1), None

    def merge(self, a: Record, b: Record) -> Record:
        return Record(a.state._replace(sums=a.state.sums + b.state.sums), None)

    def finish(self, record: Record, times: Times) -> KramersMoyalResult:
        sums = record.state.sums
        return KramersMoyalResult.checked(
            self._layout, Totals(sums), 0, float(np.finfo(sums.table.dtype).eps)
        )
