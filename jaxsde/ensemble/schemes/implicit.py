"""Drift-implicit Euler, for stiff models."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.draws import Draws
from jaxsde.ensemble.schemes.explicit import Euler
from jaxsde.ensemble.schemes.protocol import PathModel, Scheme, Terms, static
from jaxsde.ensemble.scope import Scope
from jaxsde.model.noise_forms import apply_noise
from jaxsde.numerics.arrays import matmul
from jaxsde.numerics.inspection import dependence, has_degree
from jaxsde.numerics.inverse import inverse_and_sign

_MOST_ITERATIONS = 200

Residual = Callable[[Array], Array]


class _Search(NamedTuple):
    change: Array
    misfit: Array
    direction: Array  # Newton's, from `change`.
    is_regular: Array
    share: Array  # Of that direction, to try next.
    trials: Array


class Implicit(Scheme):
    """Solves `change = f(x + change) dt + g(x) dW` by Newton's method. Without a root, it fails."""

    name = "implicit"
    orders = Euler.orders

    is_linear: bool = static()
    is_coupled: bool = static()

    @classmethod
    def of(cls, scope: Scope) -> Self:
        def facts(coefficients: Callable[[Array], tuple[Array, Array]], x: Array) -> list[bool]:
            def drift(x: Array) -> Array:
                return coefficients(x)[0]

            return [has_degree(drift, x, at_most=1), x.ndim > 0 and dependence(drift, x) == "any"]

        return cls(*scope.inspect(facts))

    def width(self, components: int) -> int:
        return components**2 if self.is_coupled and not self.is_linear else components

    @property
    def has_loops(self) -> bool:
        return self.is_coupled or not self.is_linear

    def terms(self, model: PathModel, x: Array, t: Array, dt: Array, draws: Draws) -> Terms:
        noise, zero = apply_noise(model.noise(x, t), draws.dw), jnp.zeros_like(x)

        def residual(change: Array) -> Array:
            return change - noise - model.drift(x + change, t + dt) * dt

        if self.is_linear:
            change, is_regular = self._solved(residual, zero, -residual(zero))
            return (jnp.where(is_regular, change, np.nan),)
        root = partial(self._root, abs(x), abs(noise))
        # Its derivative comes from the equation, not from the iterations.
        return (lax.custom_root(residual, zero, root, lambda f, y: self._solved(f, zero, y)[0]),)

    def _solved(self, function: Residual, at: Array, right: Array) -> tuple[Array, Array]:
        """Divide by the Jacobian, and tell whether it has the sign that it has for short steps.

        Past a fold lies only a spurious root, which would hide a blow-up.
        """
        if self.is_coupled:
            inverse, sign = inverse_and_sign(jax.jacfwd(function)(at))
            return matmul(inverse, right), sign > 0
        slope = jax.jvp(function, (at,), (jnp.ones_like(at),))[1]
        return right / slope, (slope > 0).all()

    def _root(self, x_size: Array, noise_size: Array, residual: Residual, guess: Array) -> Array:
        eps = float(jnp.finfo(guess.dtype).eps)

        def is_solved(search: _Search) -> Array:
            size = abs(search.change) + noise_size
            tolerance = eps**0.5 * (size + eps**0.5 * size.sum()) + 4 * eps * x_size
            return (abs(search.direction) <= tolerance).all()

        def goes_on(search: _Search) -> Array:
            has_hope = jnp.isfinite(search.direction).all() & (search.trials < _MOST_ITERATIONS)
            return has_hope & ~is_solved(search)

        def at(change: Array, trials: Array) -> _Search:
            direction, is_regular = self._solved(residual, change, -residual(change))
            misfit = abs(residual(change)).sum()
            return _Search(change, misfit, direction, is_regular, jnp.ones_like(misfit), trials)

        def improve(search: _Search) -> _Search:
            trial = at(search.change + search.share * search.direction, search.trials + 1)
            shorter = search._replace(share=search.share / 2, trials=trial.trials)
            return jax.tree.map(partial(jnp.where, trial.misfit <= search.misfit), trial, shorter)

        found = lax.while_loop(goes_on, improve, at(guess, jnp.zeros((), jnp.int32)))
        is_good = is_solved(found) & found.is_regular
        return jnp.where(is_good, found.change + found.direction, np.nan)
