"""The precision of analysis: float64 for concrete data, the caller's own under a transformation."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import NoReturn

import jax
import numpy as np

from jaxsde.numerics.arrays import is_staging
from jaxsde.numerics.machine import default_device


def map_in_float64[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], n_threads: int, device: jax.Device
) -> Iterator[Result]:
    """`map` with 64-bit types on, on threads, and outside any `jit` that the caller is tracing.

    `work` should return NumPy arrays: a float64 JAX array is cut to float32 at its next use.
    """

    def run(item: Item) -> Result:
        with jax.enable_x64(True), jax.default_device(device), standard_promotion():
            return work(item)

    if n_threads == 1 and not is_staging():
        yield from map(run, items)
    else:
        with ThreadPoolExecutor(n_threads, "jaxsde") as pool:
            yield from pool.map(run, items)


def in_float64[Result](work: Callable[[], Result], device: jax.Device | None = None) -> Result:
    """`map_in_float64` for a single call."""
    (result,) = map_in_float64(lambda _: work(), [None], 1, device or default_device())
    return result


@contextmanager
def standard_promotion() -> Iterator[None]:
    """For code that is shared with NumPy, and so relies on its rules whatever the user has set."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def full_matmul_precision() -> AbstractContextManager[None]:
    """For tracing a model: GPUs round float32 matrix products to ten bits unless told otherwise."""
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


def traced_dtype() -> np.dtype:
    """The widest float under a transformation. Switching x64 on there would zero the gradients."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def refuse_float32(reason: str) -> NoReturn:
    raise ValueError(f"float32 {reason}. Under jit, vmap or grad, set jax_enable_x64.")
