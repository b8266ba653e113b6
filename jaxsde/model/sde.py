"""The model that every part of the library takes."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxsde.model.advice import suggestion
from jaxsde.model.noise_forms import brownian_shape, stratonovich_correction
from jaxsde.model.per_path import PerPath
from jaxsde.model.state_function import StateFunction
from jaxsde.numerics.arrays import is_floating
from jaxsde.numerics.inspection import dependence

Coefficient = Callable[..., Any] | ArrayLike | list[Any] | tuple[Any, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SDE:
    """The equation `dX = drift dt + noise dW`, as a pytree whose leaves are its parameters.

    Args:
        drift: A constant, or a function of one path's state. After the state it may take `t`
            and any of the parameters, by name.
        noise: Likewise. For a state of shape `(d,)`, a scalar or `(d,)` noise drives each
            component independently, and a `(d, m)` noise is a matrix on `m` Brownian motions.
        params: Numbers, arrays or pytrees by name. `PerPath` marks one that differs between paths.
        calculus: How the noise term is to be read.

    >>> well = SDE(lambda x, a: a * x - x**3, 0.5, params={"a": 1.0})
    >>> well.with_params(a=2.0)
    SDE(drift=function of (x, a), noise=0.5, params={'a': 2.0}, calculus='ito')
    """

    drift: Coefficient
    noise: Coefficient
    params: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    calculus: Literal["ito", "stratonovich"] = "ito"
    _drift: StateFunction = dataclasses.field(init=False)
    _noise: StateFunction = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        if self.calculus not in ("ito", "stratonovich"):
            raise ValueError(f"calculus must be 'ito' or 'stratonovich', not {self.calculus!r}.")
        if not isinstance(self.params, Mapping):
            raise ValueError(f"params must be a dict of names and values, not {self.params!r}.")
        if "t" in self.params:
            raise ValueError("The name 't' is reserved for time. Rename that parameter.")
        drift = StateFunction("drift", self.drift, self.params)
        noise = StateFunction("noise", self.noise, self.params)
        for name in self.params:
            if name not in drift.names + noise.names:
                raise ValueError(
                    f"Neither the drift nor the noise takes the parameter {name!r}. "
                    "Add it to their arguments, or correct its spelling."
                )
        vars(self).update(_drift=drift, _noise=noise, params=cleaned_params(self.params))

    def __init_subclass__(cls) -> None:
        _register(cls)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(drift={self._drift}, noise={self._noise}, "
            f"params={self.params}, calculus={self.calculus!r})"
        )

    @property
    def uses_time(self) -> bool:
        """Whether the drift or the noise takes `t`."""
        return self._drift.uses_time or self._noise.uses_time

    def with_params(self, /, **changes: Any) -> Self:
        """A copy with new values for some parameters."""
        for name in changes:
            if name not in self.params:
                raise ValueError(f"Unknown parameter {name!r}. {suggestion(name, self.params)}")
        params = {**self.params, **cleaned_params(changes)}
        return self._unflatten(self._flatten()[1], params.values())

    def coefficients(self, x: ArrayLike, t: ArrayLike = 0.0) -> tuple[Array, Array]:
        """The drift and noise of the Itô form, at one state.

        >>> SDE(0.0, lambda x: x, calculus="stratonovich").coefficients(3.0)[0].item()
        1.5
        """
        state = jnp.asarray(x)
        state = state if is_floating(state) else state.astype(float)
        f, g = self.as_written(state, t)
        if self.calculus == "stratonovich":
            f = f + stratonovich_correction(partial(self._noise, t=t, params=self.params), state)
        return f, g

    def as_written(self, state: Array, t: ArrayLike) -> tuple[Array, Array]:
        """The drift and noise in the model's own calculus."""
        drift = partial(self._drift, t=t, params=self.params)
        f, g = drift(state), self._noise(state, t, self.params)
        # A scalar that depends on a vector state is most likely a slip, so it is not broadcast.
        if f.shape != state.shape and (f.ndim > 0 or dependence(drift, state) != "none"):
            raise ValueError(
                f"The drift has shape {f.shape}, but the state has shape {state.shape}. "
                "The state takes its shape from x0 or the data; "
                "values that differ between paths need PerPath."
            )
        brownian_shape(state.shape, g.shape)
        return jnp.broadcast_to(f, state.shape), g

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        children = [(jax.tree_util.DictKey(name), value) for name, value in self.params.items()]
        return children, (self._drift, self._noise, tuple(self.params), self.calculus)

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], values: Any) -> Self:
        # JAX passes placeholders as leaves, so this must not validate.
        drift, noise, names, calculus = static
        model = object.__new__(cls)
        vars(model).update(
            drift=drift.source,
            noise=noise.source,
            params=dict(zip(names, values, strict=True)),
            calculus=calculus,
            _drift=drift,
            _noise=noise,
        )
        return model


def _register(cls: type[SDE]) -> None:
    jax.tree_util.register_pytree_with_keys(cls, cls._flatten, cls._unflatten)


_register(SDE)


def cleaned_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _cleaned_value(name, value) for name, value in params.items()}


def _cleaned_value(name: str, value: Any) -> Any:
    """Make whole numbers floats, which `grad` needs, and lists of numbers arrays."""
    if isinstance(value, PerPath):
        return PerPath(_cleaned_value(name, value.values))
    if type(value) is int:
        return float(value)
    if isinstance(value, list) and _holds_only_numbers(value):
        return np.asarray(value, float)
    for leaf in [None] if value is None else jax.tree.leaves(value):
        if not isinstance(leaf, jax.Array) and np.asarray(leaf).dtype.kind not in "biufc":
            raise ValueError(
                f"The parameter {name!r} must hold numbers, not {leaf!r}. "
                "Keep anything else, such as a network's activations, in the function itself."
            )
    return value


def _holds_only_numbers(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_holds_only_numbers, value))
    return isinstance(value, numbers.Real)
