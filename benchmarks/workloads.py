"""The work that every library is given."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

DT = 1e-3

# From a seed to a finished array: the final states, all states, or a gradient.
Runner = Callable[[int], Any]


# The drifts index the first axis, so they serve one path and a (components, paths) batch alike.
def double_well(x: Array, a: Array) -> Array:
    return a * x - x**3


def lorenz(x: Array, a: Array) -> Array:
    return jnp.stack([10 * (x[1] - x[0]), x[0] * (a - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]])


def lorenz_96(x: Array, a: Array) -> Array:
    return (jnp.roll(x, -1, 0) - jnp.roll(x, 2, 0)) * jnp.roll(x, 1, 0) - x + a


@dataclasses.dataclass(frozen=True)
class Model:
    drift: Callable[[Array, Array], Array]
    a: float
    sigma: float
    x0: np.ndarray


DOUBLE_WELL = Model(double_well, 1.0, 0.5, np.array(0.5, np.float32))
LORENZ = Model(lorenz, 28.0, 1.0, np.ones(3, np.float32))
LORENZ_96 = Model(lorenz_96, 8.0, 1.0, np.ones(40, np.float32))


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    model: Model
    n_paths: int
    n_steps: int
    output: Literal["final", "paths", "gradient"]
    targets: dict[str, float]  # The speed-up to reach over a peer, or over the "fastest".
    jit: bool = False  # Whether jaxsde is called inside the caller's jit.


WORKLOADS = (
    Workload("double well", DOUBLE_WELL, 65536, 1000, "final", {"fastest": 4, "diffrax": 40}),
    Workload("double well in jit", DOUBLE_WELL, 65536, 1000, "final", {"fastest": 2}, jit=True),
    Workload("Lorenz", LORENZ, 65536, 1000, "final", {"fastest": 2}),
    Workload("Lorenz-96", LORENZ_96, 2000, 500, "final", {"fastest": 2}),
    Workload("every step stored", DOUBLE_WELL, 16384, 1024, "paths", {"fastest": 1.5}),
    Workload("one long path", DOUBLE_WELL, 1, 8_000_000, "paths", {"scan": 4}),
)
