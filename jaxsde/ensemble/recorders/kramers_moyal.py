"""`KramersMoyal` as a recorder. Of each path it keeps only the samples that its lags reach."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.clock import Times
from jaxsde.ensemble.recorders.protocol import Record, Sample, Statistic
from jaxsde.moments.accumulator import KramersMoyal
from jaxsde.moments.axis import Axis
from jaxsde.moments.layout import Form, Layout
from jaxsde.moments.loops import add_paths
from jaxsde.moments.parts import Samples
from jaxsde.moments.passes import Totals, check_float32
from jaxsde.moments.result import KramersMoyalResult
from jaxsde.moments.sums import Sums
from jaxsde.numerics.precision import standard_promotion
from jaxsde.numerics.pytrees import pytree
from jaxsde.series.sampling import Sampling
from jaxsde.series.segments import resolution_of

if TYPE_CHECKING:
    from jaxsde.ensemble.probe import Ticks


class _State(NamedTuple):
    sums: Sums
    recent: Array  # (halo, paths, *state), with gaps before the start.
    n_seen: Array


class KramersMoyalRecorder(Statistic):
    """It brings a probe of its own in place of `init` and `update`, to sum many ticks at once."""

    needs_float64 = True  # Fine increments and long sums both need the digits.

    def __init__(self, accumulator: KramersMoyal, sample: Sample) -> None:
        self._times = times = Times(sample.clock, accumulator.every)
        self.options, self._n_paths = accumulator.options, sample.n_paths or 1
        if sample.antithetic:
            raise ValueError(
                "The errors of KramersMoyal need independent paths, not antithetic ones."
            )
        if accumulator.dt is not None and not np.isclose(accumulator.dt, times.interval, 1e-6, 0):
            raise ValueError(
                f"KramersMoyal has dt={accumulator.dt:g}, but samples this run every "
                f"{times.interval:g}. Leave out its dt, and set `every`."
            )

    @property
    def every(self) -> int | None:
        return self._times.every

    def probe(self, x: jax.ShapeDtypeStruct) -> "_Probe":
        times, layout = self._times, self._layout(x.shape[1:]).rounded_to(x.dtype)
        check_float32(layout, self._n_paths * times.n_regular, x.dtype)
        start = (times.t0 - layout.epoch) / layout.dt
        return _Probe(layout.all_axes, start, times.n_regular, layout.form, x, times.every)

    def merge(self, a: Record, b: Record) -> Record:
        return Record(a.state._replace(sums=a.state.sums + b.state.sums), None)

    def finish(self, record: Record, times: Times) -> KramersMoyalResult:
        sums, recent, _ = record.state
        layout = self._layout(recent.shape[2:])
        return KramersMoyalResult.checked(layout, Totals(sums), 0, resolution_of(recent))

    def _layout(self, state_shape: tuple[int, ...]) -> Layout:
        times = self._times
        span = times.t0, times.t0 + (times.n_regular - 1) * times.interval
        return self.options.layout(state_shape, Sampling(times.interval), times.n_regular, span)


@pytree
@dataclasses.dataclass(frozen=True)
class _Probe:
    axes: tuple[Axis, ...]
    start: float  # The time of the first sample, as the windows count it.
    n_samples: int  # Of each path. A tick after a short last interval is not one.
    form: Form = dataclasses.field(metadata={"static": True})
    x: jax.ShapeDtypeStruct = dataclasses.field(metadata={"static": True})
    every: int | None = dataclasses.field(metadata={"static": True})

    @property
    def shapes(self) -> Record:
        return jax.eval_shape(_Probe.begin, self, 0.0, self.x, 0)

    def begin(self, t: Any, x: Array, capacity: int) -> Record:
        recent = jnp.full((self.form.halo, *x.shape), np.nan, x.dtype).at[-1].set(x)
        sums = Sums.zeros(self.form, self.axes, x.dtype)
        return Record(_State(sums, recent, jnp.ones((), int)), None)

    def observe(self, state: _State, ticks: "Ticks", due: Array, *, sparse: bool) -> Record:
        x = ticks.x[jnp.argsort(~due, stable=True)] if sparse else ticks.x
        return self._add(state, x, jnp.minimum(due.sum(), self.n_samples - state.n_seen))

    def end(self, record: Record, t: Array, x: Array) -> Record:
        gaps = jnp.full_like(record.state.recent, np.nan)
        state = self._add(record.state, gaps, len(gaps)).state
        return Record(state._replace(recent=state.recent[:, :0]), None)

    @standard_promotion()
    def _add(self, state: _State, x: Array, count: Any) -> Record:
        """Take in the first `count` of `x`, and sum as many, which now have all that they need."""
        form, both = self.form, jnp.concatenate([state.recent, x])
        first = state.n_seen - form.halo
        t = self.start + (first + jnp.arange(len(both))).astype(x.dtype)
        samples = Samples(
            jnp.moveaxis(both.reshape(*both.shape[:2], -1), 2, 0), t=t if form.has_windows else None
        )
        number = (first % form.group_cycle).astype(jnp.int32)
        sums = add_paths(state.sums, form, self.axes, samples, number, count)
        recent = lax.dynamic_slice_in_dim(both, count, form.halo, allow_negative_indices=False)
        return Record(_State(sums, recent, state.n_seen + count), None)
