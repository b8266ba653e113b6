"""Steps under exponentially correlated noise, which stay right whatever `dt / θ` is."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxsde.ensemble.draws import Draws, Needs
from jaxsde.ensemble.schemes.protocol import PathModel, Scheme, Terms, static
from jaxsde.model.driven import CORRELATION_TIME
from jaxsde.model.noise_forms import apply_noise
from jaxsde.numerics.polynomial import polynomial

_SHORTFALL = -62 / 2835, 17 / 315, -2 / 15, 1 / 3  # (1 - tanh(q) / q) / q², in powers of q².


class Filter(NamedTuple):
    """The exact law of one step of `θ dη = -η dt + dW`, carried as `θ η`."""

    lost: Array  # The share of `θ η` that decays.
    kept: Array  # The share of the Brownian increment that is still in it at the end.
    spread: Array
    roughness: Array  # The variance of a bridge, as a share of that under white noise.

    @classmethod
    def of(cls, theta: Array, dt: Array) -> Self:
        q = dt / theta / 2
        small, large = jnp.minimum(q, 0.2), jnp.maximum(q, 0.2)
        # The difference would cancel to nothing for short steps.
        series = small**2 * polynomial(_SHORTFALL, small**2)
        shortfall = jnp.where(q < 0.2, series, 1 - jnp.tanh(large) / large)
        lost = -jnp.expm1(-2 * q)
        kept = lost / (2 * q)
        return cls(lost, kept, jnp.sqrt(kept * (1 - lost / 2) * shortfall * dt), shortfall)

    def passed(self, held: Array, draws: Draws) -> tuple[Array, Array]:
        """The integral of `η` over the step, and the new `θ η`."""
        released = self.lost * held + self.spread * draws.extra.reshape(held.shape)
        return released + (1 - self.kept) * draws.dw, held - released + self.kept * draws.dw


class Colored(Scheme):
    """Takes the integral of `η` for `dW`. Having no Itô form, the noise term needs Heun's rule."""

    averages_drift: bool = static()

    @classmethod
    def replacing(cls, scheme: type[Scheme]) -> Self:
        if scheme.name not in ("euler", "heun"):
            raise ValueError(
                f"The scheme {scheme.name!r} is for white noise. Colored noise takes 'euler' or "
                "'heun'."
            )
        return cls(scheme.name == "heun")  # type: ignore[call-arg]

    def needs(self, motions: int) -> Needs:
        return Needs(extra=motions)

    def constants(self, params: dict[str, Array], dt: Array) -> Filter:
        return Filter.of(params[CORRELATION_TIME], dt)

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        f, g = model(x, t)
        last_f, last_g = model(x + f * dt + apply_noise(g, draws.dw), t + dt)
        drift = (f + last_f) / 2 if self.averages_drift else f
        return apply_noise((g + last_g) / 2, draws.dw), drift * dt
