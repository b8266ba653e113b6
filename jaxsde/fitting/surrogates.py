"""Records simulated at the times of a real one, each stretch from that record's own start."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.recorders.paths import Final
from jaxsde.ensemble.simulate import simulate
from jaxsde.fitting.increments import Increments
from jaxsde.fitting.record import Record
from jaxsde.model.noise_forms import noise_covariance
from jaxsde.model.per_path import PerPath
from jaxsde.model.sde import SDE
from jaxsde.numerics.cholesky import cholesky
from jaxsde.numerics.tracing import Traced, trace

_RELAXATIONS_IN_A_STEP = 2e-3  # Euler's steps then bias a rate by 0.1%.
_LEAST_SUBSTEPS, _MOST_SUBSTEPS = 32, 2048
_LEAST_WITHOUT_NOISE = 512  # A component without noise loses 1.5 / substeps of its variance.
_PROBES = 256


class Template(NamedTuple):
    coefficients: Traced  # Of one state and time.
    increments: Increments
    starts_anew: Any

    @classmethod
    def of(cls, model: SDE, record: Record) -> Self:
        increments, state = record.read(), np.zeros(record.series.state_shape)
        is_valid = increments.is_valid
        starts_anew = ~np.concatenate([[False], is_valid[:-1]])
        return cls(
            trace(model.coefficients, state, np.zeros(())),
            increments.valid(),
            starts_anew[is_valid],
        )

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.coefficients.output[0].shape

    def substeps(self) -> int:
        """How many Euler steps an interval needs."""
        some = self.increments.map(lambda each: each[..., :: -(-self.increments.size // _PROBES)])
        x, t = some.x.T, np.broadcast_to(some.t, some.size)

        def local(x: Array, t: Array) -> tuple[Array, Array]:
            f, g = self.coefficients(x.reshape(self.state_shape), t)
            return f.reshape(x.shape), noise_covariance(g, len(x))

        slopes, sources = map(np.asarray, jax.jit(jax.vmap(jax.jacfwd(local, has_aux=True)))(x, t))
        rates = abs(np.linalg.eigvals(np.nan_to_num(slopes))).max(axis=-1)
        wanted = math.sqrt(np.mean((rates * some.dt) ** 2)) / _RELAXATIONS_IN_A_STEP
        is_singular = math.isnan(cholesky(sources.mean(axis=0)).sum())
        least = _LEAST_WITHOUT_NOISE if is_singular else _LEAST_SUBSTEPS
        return 1 << math.ceil(math.log2(np.clip(wanted, least, _MOST_SUBSTEPS)))

    def simulated(self, key: Array, n_records: int, substeps: int) -> Increments:
        """With the records along a first axis. A path that fails loses that one increment."""

        def interval(state: Array, index: Array) -> tuple[Array, tuple[Array, Array]]:
            x, _, t0, dt, _ = self.increments.map(lambda each: each[..., index])

            def drift(x: Array, t: Array) -> Array:
                return self.coefficients(x, t0 + t * dt)[0] * dt

            def noise(x: Array, t: Array) -> Array:
                return self.coefficients(x, t0 + t * dt)[1] * jnp.sqrt(dt)

            start = jnp.where(self.starts_anew[index], x, state)
            starts, own_key = (
                PerPath(start.reshape(-1, *self.state_shape)),
                jax.random.fold_in(key, index),
            )
            run = simulate(
                SDE(drift, noise), starts, 1.0, 1 / substeps, key=own_key, record=Final()
            )
            end = run.final.reshape(start.shape)
            is_finite = jnp.isfinite(end).all(axis=1, keepdims=True)
            return jnp.where(is_finite, end, x), (start, end - start)

        first = jnp.zeros((n_records, len(self.increments.x)))
        _, pairs = lax.scan(interval, first, jnp.arange(self.increments.size))
        x, dx = (jnp.moveaxis(each, 0, -1) for each in pairs)
        return self.increments._replace(x=x, dx=dx, is_valid=jnp.isfinite(dx).all(axis=1))
