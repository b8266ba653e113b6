"""Compiles runs for an H100, and counts their kernels. It needs no GPU, and times nothing.

pip install ".[cuda]"
JAX_PLATFORMS=cpu python -m benchmarks.gpu.launches
"""

import re
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import jaxsde as js
from benchmarks.timing import markdown
from jaxsde.ensemble import transformed

N_PATHS, N_STEPS, STEPS_IN_A_BLOCK = 2**20, 1000, 16

H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}


def h100() -> jax.Device:
    jax.devices()  # Loads the CUDA plug-in.
    figures = " ".join(f"{name}: {value}" for name, value in H100.items())
    config = (
        f'platform_name: "CUDA" dnn_version_info {{ major: 9 }} gpu_device_info {{ {figures} }}'
    )
    return topologies.get_topology_desc(
        platform="cuda", target_config=config, topology="1x1x1"
    ).devices[0]


def innermost_launches(hlo: str) -> int:
    """The kernels and copies in the body of the innermost loop."""
    bodies = [
        hlo.split(f"\n%{name} (")[1].split("\n}")[0] for name in re.findall(r"body=%([\w.-]+)", hlo)
    ]
    (innermost,) = (body for body in bodies if " while(" not in body)
    return len(re.findall(r" (?:fusion|custom-call|copy|conditional)\(", innermost))


def row(model: js.SDE, x0: np.ndarray, record: js.Recorder, is_fused: bool) -> list[str]:
    def run(model: js.SDE, key: jax.Array) -> js.Run:
        return js.simulate(model, x0, 1.0, 1 / N_STEPS, n_paths=N_PATHS, key=key, record=record)

    on_h100 = jax.NamedSharding(jax.sharding.Mesh([h100()], "device"), jax.P())
    with mock.patch.object(transformed, "runs_kernels", return_value=is_fused):
        lowered = jax.jit(run).lower(model, jax.ShapeDtypeStruct((2,), np.uint32, sharding=on_h100))
    compiled = lowered.compile({"xla_gpu_autotune_level": 0})
    hlo, scratch = compiled.as_text(), compiled.memory_analysis().temp_size_in_bytes / N_PATHS
    if is_fused:
        (_,) = re.findall('custom_call_target="mosaic_gpu', hlo)  # Exactly one.
    launches = "1 in all" if is_fused else f"{innermost_launches(hlo)} for {STEPS_IN_A_BLOCK} steps"
    return [type(model).__name__, f"`{record}`", launches, f"{scratch:.0f}"]


if __name__ == "__main__":
    rows = [
        row(model, x0, record, is_fused)
        for model, x0 in [
            (js.catalog.DoubleWell(), np.zeros(())),
            (js.catalog.Lorenz(), np.ones(3)),
        ]
        for record, is_fused in [(js.Final(), True), (js.Final(), False), (js.Paths(), False)]
    ]
    print(markdown(["Model", "Recorder", "Kernels in the loop", "Scratch bytes a path"], rows))
