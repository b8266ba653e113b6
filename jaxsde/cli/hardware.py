"""What a benchmark ran on."""

import platform
from importlib.metadata import version
from typing import Any

from jaxsde import __version__
from jaxsde.numerics.devices import read_devices
from jaxsde.numerics.machine import core_count


def describe() -> dict[str, Any]:
    devices = read_devices(None)
    host = f"{core_count()} {platform.machine()} cores"
    first = devices[0]
    accelerators = "" if first.platform == "cpu" else f"{len(devices)} × {first.device_kind}, "
    versions = {"jaxsde": __version__} | {
        name: version(name) for name in ("jax", "jaxlib", "numpy")
    }
    return {
        "hardware": accelerators + host,
        "platform": first.platform,
        "runtime": " ".join(first.client.platform_version.split()),
        "system": platform.platform(),
        "versions": versions | {"python": platform.python_version()},
    }
