"""A model's free parameters as one vector, with their names and bounds."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxsde.model.advice import suggestion
from jaxsde.model.sde import SDE
from jaxsde.numerics.arrays import is_traced, namespace


class Bounds(NamedTuple):
    low: Any
    high: Any

    def clip(self, theta: Any) -> Any:
        xp = namespace(theta, self.low)
        return xp.minimum(xp.maximum(theta, self.low), self.high)

    def touches(self, theta: Any) -> Any:
        return (theta <= self.low) | (theta >= self.high)


class _Leaf(NamedTuple):
    label: str
    value: Any
    is_free: np.ndarray
    bounds: Bounds


@dataclasses.dataclass(frozen=True, eq=False)
class Parameters:
    """`start` and the bounds have an entry for each free number, in the order of `model.params`."""

    model: SDE
    start: Any
    bounds: Bounds
    _leaves: list[_Leaf]

    @classmethod
    def of(cls, model: SDE, fixed: Any, bounds: Any) -> Self:
        fixed, bounds = _read_fixed(model, fixed), _by_name(model, "bounds", bounds or {})
        leaves = [
            leaf
            for name, value in model.params.items()
            for leaf in _leaves_of(name, value, fixed, bounds.get(name, (None, None)))
        ]
        free = [leaf for leaf in leaves if leaf.is_free.any()]
        if not free:
            raise ValueError(
                "There is nothing to fit: "
                + ("all parameters are fixed." if leaves else "give the model `params`.")
            )
        xp = namespace(*filter(is_traced, (leaf.value for leaf in free)))

        def gathered(arrays: Iterable[Any], xp: Any = np) -> Any:
            pairs = zip(arrays, free, strict=True)
            return xp.concatenate([xp.asarray(a, float)[leaf.is_free] for a, leaf in pairs])

        limits = Bounds(*map(gathered, zip(*(leaf.bounds for leaf in free), strict=True)))
        parameters = cls(model, gathered((leaf.value for leaf in free), xp), limits, leaves)
        if xp is np:
            parameters._check_start()
        return parameters

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(
            leaf.label + (str(index.tolist()) if index.size else "")
            for leaf in self._leaves
            for index in np.argwhere(leaf.is_free)
        )

    @property
    def fixed_names(self) -> list[str]:
        return [leaf.label for leaf in self._leaves if not leaf.is_free.any()]

    @property
    def parts(self) -> list[slice]:
        """Of the vector, one for each array that has free entries."""
        return [part for part in self._slices if part.stop > part.start]

    @property
    def active_bounds(self) -> Bounds | None:
        return self.bounds if np.isfinite(self.bounds).any() else None

    def named(self, is_chosen: Any) -> tuple[str, ...]:
        return tuple(name for name, take in zip(self.names, is_chosen, strict=True) if take)

    def model_at(self, theta: Any) -> SDE:
        return self._unflatten(theta, [leaf.value for leaf in self._leaves])

    def shaped(self, vector: Any) -> dict[str, Any]:
        """As `model.params`, with zero for what is fixed."""
        zeros = [np.zeros(np.shape(leaf.value))[()] for leaf in self._leaves]
        return dict(self._unflatten(vector, zeros).params)

    def paired(self, low: Any, high: Any) -> dict[str, tuple[Any, Any]]:
        lows, highs = self.model_at(low).params, self.model_at(high).params
        return {name: (lows[name], highs[name]) for name in lows}

    def flat(self, params: Mapping[str, Any]) -> Any:
        """The inverse of `shaped`."""
        values = jax.tree.leaves([params[name] for name in self.model.params])
        xp, pairs = namespace(*values), zip(values, self._leaves, strict=True)
        return xp.concatenate([xp.asarray(value)[leaf.is_free] for value, leaf in pairs])

    @property
    def _slices(self) -> list[slice]:
        stops = itertools.accumulate((int(leaf.is_free.sum()) for leaf in self._leaves), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(stops)))

    def _unflatten(self, vector: Any, others: list[Any]) -> SDE:
        values = []
        for leaf, other, part in zip(self._leaves, others, self._slices, strict=True):
            start, stop = part.start, part.stop
            if start == stop:
                values.append(other)
            elif not leaf.is_free.ndim:
                values.append(vector[start].item() if type(vector) is np.ndarray else vector[start])
            elif leaf.is_free.all():
                values.append(vector[start:stop].reshape(leaf.is_free.shape))
            else:
                places = np.maximum(leaf.is_free.cumsum() - 1, 0).reshape(leaf.is_free.shape)
                values.append(namespace(vector).where(leaf.is_free, vector[start + places], other))
        return jax.tree.unflatten(jax.tree.structure(self.model), values)

    def _check_start(self) -> None:
        low, high = self.bounds
        for i in np.flatnonzero(
            ~(np.isfinite(self.start) & (self.bounds.clip(self.start) == self.start))
        ):
            fault = f"outside its bounds ({low[i]:g}, {high[i]:g})"
            raise ValueError(
                f"{self.names[i]} starts at {self.start[i]:g}, which is "
                f"{fault if np.isfinite(self.start[i]) else 'not finite'}. "
                "Set the start with model.with_params."
            )


def _by_name(model: SDE, role: str, values: Any) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        raise ValueError(f"{role} must be a dict by the names of parameters, not {values!r}.")
    for name in values:
        if name not in model.params:
            advice = suggestion(str(name), model.params)
            raise ValueError(f"Unknown parameter {name!r} in {role}. {advice}")
    return values


def _read_fixed(model: SDE, fixed: Any) -> Mapping[str, Any]:
    """None stands for the model's own value."""
    if fixed is None or isinstance(fixed, str | list | tuple | set | frozenset):
        fixed = dict.fromkeys([fixed] if isinstance(fixed, str) else fixed or ())
    return _by_name(model, "fixed", fixed)


def _leaves_of(name: str, tree: Any, fixed: Mapping[str, Any], bounds: Any) -> Iterator[_Leaf]:
    if not (isinstance(bounds, list | tuple | np.ndarray) and len(bounds) == 2):
        raise ValueError(f"The bounds of {name} must be (low, high), with None for an open side.")
    for path, value in jax.tree.leaves_with_path(tree):
        label, shape = name + jax.tree_util.keystr(path), np.shape(value)
        low, high = (
            _spread(default if side is None else side, shape, f"The bounds of {label}")
            for side, default in zip(bounds, (-np.inf, np.inf), strict=True)
        )
        if not (low < high).all():
            raise ValueError(
                f"The bounds of {label} must have low < high, not {bounds}. `fixed` holds a value."
            )
        is_free = np.full(shape, name not in fixed)
        if fixed.get(name) is not None:
            held = _spread(fixed[name], shape, f"The fixed value of {label}")
            is_free = np.isnan(held)
            value = namespace(*filter(is_traced, [value])).where(is_free, value, held)
            value = value if shape or is_traced(value) else float(value)
        yield _Leaf(label, value, np.asarray(is_free), Bounds(low, high))


def _spread(value: Any, shape: tuple[int, ...], subject: str) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind in "iuf" and array.shape in ((), shape):
        return np.broadcast_to(array.astype(float), shape)
    allowed = f"a number or an array of shape {shape}" if shape else "a number"
    raise ValueError(f"{subject} must be {allowed}, not {value!r}.")
