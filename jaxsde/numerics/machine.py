"""What this process may use of the machine."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import jax

_CGROUPS = Path("/sys/fs/cgroup")
_MOST_CELLS_ON_HOST = 2**14
_NEGLIGIBLE_BYTES = 2**26  # Asking the system takes longer than a small job.


def core_count() -> int:
    """The cores that this process may run on, which a batch scheduler may have narrowed."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_device() -> jax.Device:
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def available_memory(device: jax.Device | None) -> int:
    """The bytes that can still be allocated on a device, or without one, on the host."""
    stats = device.memory_stats() if device else None
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    import psutil

    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _cgroup_limits())])


def peak_memory(device: jax.Device | None = None) -> int:
    """The most bytes that this process has yet held on a device, or on a CPU in all."""
    if stats := device and device.memory_stats():
        return stats["peak_bytes_in_use"]
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def host_instead(device: jax.Device) -> jax.Device:
    """For small work: the host's CPU, unless the user has named a default or ruled it out."""
    platforms = jax.config.jax_platforms or "cpu"
    is_free = jax.default_device.value is None and "cpu" in platforms.split(",")
    return jax.local_devices(backend="cpu")[0] if is_free else device


def device_for_grid(n_cells: int) -> jax.Device:
    """On few cells, a GPU takes longer to start a kernel than a CPU does to finish."""
    device = default_device()
    return host_instead(device) if n_cells <= _MOST_CELLS_ON_HOST else device


def times_over(needed: float, device: jax.Device | None = None) -> int:
    """In how many parts so many bytes would fit."""
    if needed <= _NEGLIGIBLE_BYTES:
        return 1
    return math.ceil(needed / max(available_memory(device), 1))


def require_memory(
    needed: float, subject: str, advice: str, device: jax.Device | None = None
) -> None:
    """Refuse work that cannot fit, before it starts."""
    if needed > _NEGLIGIBLE_BYTES and needed > (available := available_memory(device)):
        raise MemoryError(
            f"{subject} needs {needed / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB are "
            f"available. {advice}"
        )


def _cgroup_limits() -> Iterator[int]:
    """The limits at which a container or a cluster job is killed. psutil does not see them."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else ():
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in (group, *group.parents):
            version_1 = _CGROUPS / "memory" / folder / "memory.limit_in_bytes"
            for file in (version_1, _CGROUPS / folder / "memory.max"):
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    yield int(text)
