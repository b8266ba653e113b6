"""The devices of a call, and functions that run on all of them at once."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsde.numerics.machine import core_count, default_device, host_instead

Devices = tuple[Any, ...]  # Of `jax.Device`.

AXIS = "jaxsde_devices"
SHARED = PartitionSpec()


def read_devices(devices: Any) -> Devices:
    """By default all local accelerators, or the one that `jax.default_device` names."""
    if devices is None:
        first = default_device()
        is_alone = first.platform == "cpu" or isinstance(jax.default_device.value, jax.Device)
        return (first,) if is_alone else tuple(jax.local_devices(backend=first.client))
    is_list = isinstance(devices, Sequence) and all(isinstance(d, jax.Device) for d in devices)
    if not is_list or len({device.platform for device in devices}) != 1:
        raise ValueError(f"devices must be a list of JAX devices of one platform, not {devices!r}.")
    if len(set(devices)) < len(devices):
        raise ValueError(f"devices holds a device twice: {devices!r}.")
    return tuple(devices)


def devices_for(given: Any, work: int, *, most_on_host: int, least_for_each: int) -> Devices:
    """By default, only as many as the work keeps busy, and for very little of it the host."""
    devices = read_devices(given)
    if given is not None:
        return devices
    if work <= most_on_host:
        return (host_instead(devices[0]),)
    return devices[: max(work // least_for_each, 1)]


def traced_devices(given: Any) -> Devices:
    """Under a transformation there are none by default, since the caller places the work."""
    return () if given is None else read_devices(given)


def is_cpu(devices: Devices) -> bool:
    return devices[0].platform == "cpu"


def threads_for(devices: Devices, most: int) -> int:
    """The threads that may feed `summed_over`. Collectives from several of them would deadlock."""
    return 1 if len(devices) > 1 else max(min(core_count(), most), 1)


def split_along(axis: int) -> PartitionSpec:
    return PartitionSpec(*[None] * axis, AXIS)


def placement(devices: Devices, spec: PartitionSpec) -> Any:
    """Where `jax.device_put` should put an argument of `on_devices`."""
    return devices[0] if len(devices) == 1 else NamedSharding(_mesh(devices), spec)


def on_devices(devices: Devices, function: Callable[..., Any], given: Any, results: Any) -> Any:
    """`jax.shard_map`, with the specs of the arguments and of the results.

    The check for varying values is off, as loops and branches start from constants throughout.
    """
    mesh = _mesh(devices)

    def sharded(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        specs = jax.tree.leaves(jax.tree.broadcast(given, arguments))
        # An empty argument crashes the compiler of jaxlib 0.11.2, so it is made again inside.
        passed = [leaf if np.prod(np.shape(leaf)) else None for leaf in leaves]

        def own(part: Any, leaf: Any, spec: PartitionSpec) -> Any:
            if part is not None:
                return part
            return jnp.zeros(NamedSharding(mesh, spec).shard_shape(leaf.shape), leaf.dtype)

        def on_one(*parts: Any) -> Any:
            return function(*jax.tree.unflatten(structure, map(own, parts, leaves, specs)))

        options: Any = {"in_specs": tuple(specs), "out_specs": results, "check_vma": False}
        return jax.shard_map(on_one, mesh=mesh, **options)(*passed)

    return sharded


def summed_over(devices: Devices, function: Callable[..., Any], *given: Any) -> Callable[..., Any]:
    """The sum over the devices of `function(device's number, *arguments)`."""

    def summed(*arguments: Any) -> Any:
        return lax.psum(function(lax.axis_index(AXIS), *arguments), AXIS)

    if len(devices) <= 1:
        return lambda *arguments: function(0, *arguments)
    return on_devices(devices, summed, given, SHARED)


def unstacked(tree: Any, count: int) -> list[Any]:
    """One pytree for each entry along the leaves' first axis."""

    def entry(i: int) -> Callable[[Array], Array]:
        return lambda leaf: leaf[i, ...]

    return [jax.tree.map(entry(i), tree) for i in range(count)]


def _mesh(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))
