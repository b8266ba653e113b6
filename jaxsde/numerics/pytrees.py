"""Dataclasses as pytrees that `jax.jit` tells apart."""

import dataclasses
from typing import Any

import jax


def pytree[T](cls: type[T]) -> type[T]:
    """Register a dataclass. Fields with `static` in their metadata are not leaves.

    `jax.tree_util.register_dataclass` leaves the class out when it compares structures. On a
    collision of hashes, `jit` then runs the program of another class, such as another scheme.
    """
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    static = [field.name for field in fields if field.metadata.get("static")]
    dynamic = [field.name for field in fields if field.name not in static]

    def flatten(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(node)
        return [values[name] for name in dynamic], tuple(values[name] for name in static)

    def flatten_with_keys(node: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, fixed = flatten(node)
        return list(zip(map(jax.tree_util.GetAttrKey, dynamic), children, strict=True)), fixed

    def unflatten(fixed: tuple[Any, ...], children: Any) -> T:
        return cls(**dict(zip(static + dynamic, (*fixed, *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls
