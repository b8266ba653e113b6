"""The processes of `jax.distributed`: each takes a range of the work, and all get the results."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, Self

import jax
import numpy as np
from jax import lax

from jaxsde.numerics.devices import AXIS, SHARED, Devices, on_devices, placement, split_along
from jaxsde.numerics.digest import digest

_MOST_SENT = 2**28  # Bytes that a device receives at once.


@dataclasses.dataclass(frozen=True)
class Hosts:
    """The processes that own some devices. With only one, nothing is ever sent."""

    devices: Devices

    @classmethod
    def of(cls, devices: Devices) -> Self:
        hosts = cls(tuple(sorted(devices, key=lambda device: device.process_index)))
        if not hosts.local:
            raise ValueError(
                f"None of `devices` belongs to process {jax.process_index()}. Pass jax.devices() "
                "in every process, or jax.local_devices() to work alone."
            )
        return hosts

    @property
    def local(self) -> Devices:
        own = self.devices[0].client.process_index()
        return tuple(device for device in self.devices if device.process_index == own)

    @property
    def alone(self) -> "Hosts":
        return Hosts(self.local)

    @property
    def count(self) -> int:
        return len(self.sizes)

    @property
    def index(self) -> int:
        return list(self.sizes).index(self.local[0].process_index)

    def shares(self, count: int, unit: int = 1) -> list[range]:
        """A range for each process, in whole units and in proportion to its devices."""
        before = np.cumsum([0, *self.sizes.values()]).tolist()
        bounds = [min(-(-count // unit) * n // before[-1] * unit, count) for n in before]
        return list(map(range, bounds, bounds[1:]))

    def share(self, count: int, unit: int = 1) -> range:
        return self.shares(count, unit)[self.index]

    def together(
        self, subject: str, describe: Callable[[], Any], prepare: Callable[[], Any] = lambda: None
    ) -> Any:
        """`prepare()`, once all processes have done that without an error, for the same subject."""
        if self.count == 1:
            return prepare()
        name = np.frombuffer(bytes.fromhex(digest(describe())), np.uint8)
        if any((other != name).any() for other in self.gathered(name)):
            raise ValueError(
                f"The processes differ in their {subject}. Each must make the same call, and takes "
                "its share by itself. To work alone, leave out `devices`."
            )
        is_ready = False
        try:
            prepared, is_ready = prepare(), True
        finally:
            ready = self.gathered(is_ready)
        if not all(ready):
            raise ValueError(
                f"The call was refused in process {ready.index(False)}. See its error."
            )
        return prepared

    def summed[T](self, own: T, add: Callable[[T, T], T]) -> T:
        """In the order of the processes, so that all get the same to the last bit."""
        return reduce(add, self.gathered(own))

    def gathered[T](self, tree: T) -> list[T]:
        """Each process's pytree in NumPy, to the last bit. Shapes may differ, but not dtypes."""
        if self.count == 1:
            return [tree]
        leaves, structure = jax.tree.flatten(tree)
        arrays = list(map(np.asarray, leaves))
        lengths = np.array([n for array in arrays for n in array.shape], np.int64)
        all_lengths = [
            iter(each.view(np.int64)) for each in self._exchanged(lengths, lengths.nbytes)
        ]
        columns = []
        for array in arrays:
            shapes = [tuple(next(each) for _ in array.shape) for each in all_lengths]
            sizes = [int(np.prod(shape)) * array.itemsize for shape in shapes]
            parts = zip(self._exchanged(array, max(sizes)), sizes, shapes, strict=True)
            columns.append([raw[:n].view(array.dtype).reshape(shape) for raw, n, shape in parts])
        return [
            jax.tree.unflatten(structure, [each[i] for each in columns]) for i in range(self.count)
        ]

    @property
    def sizes(self) -> Counter[int]:
        """The number of devices of each process."""
        return Counter(device.process_index for device in self.devices)

    def _exchanged(self, array: np.ndarray, n_bytes: int) -> np.ndarray:
        """A row of bytes for each process. They go in pieces of few sizes, as each is compiled."""
        speakers = tuple({device.process_index: device for device in self.devices}.values())
        size = min(max(1 << (n_bytes - 1).bit_length(), 2**12), _MOST_SENT // self.count)
        own = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        rows = np.empty((self.count, n_bytes), np.uint8)
        for start in range(0, n_bytes, size):
            piece, sent = np.zeros((1, size), np.uint8), own[start : start + size]
            piece[0, : len(sent)] = sent
            sharding = placement(speakers, split_along(0))
            whole = _all_gather(speakers)(jax.make_array_from_process_local_data(sharding, piece))
            rows[:, start : start + size] = np.asarray(whole)[:, : n_bytes - start]
        return rows


@lru_cache
def _all_gather(devices: Devices) -> Any:
    gather = partial(lax.all_gather, axis_name=AXIS, tiled=True)
    return jax.jit(on_devices(devices, gather, split_along(0), SHARED))
