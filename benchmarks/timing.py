"""What all benchmarks share: fair timing, peak memory and tables."""

import json
import math
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxsde.numerics.machine import peak_memory

SECONDS_FOR_EACH = 10  # A slow peer stops after this long, once it has three warm runs.


def take_turns(
    runners: Mapping[str, Callable[[int], Any]], repeats: int, summarize: Callable[[Any], Any]
) -> tuple[dict[str, list[float]], dict[str, Any]]:
    """The seconds of each run, the cold one first, and a summary of each runner's last result.

    In turns, so that a change in the machine's load falls on all of them.
    """
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    summaries = {}
    for seed in range(repeats + 1):
        for name, runner in runners.items():
            if seed > 3 and sum(seconds[name][1:]) > SECONDS_FOR_EACH:
                continue
            started = time.perf_counter()
            result = runner(seed)
            seconds[name].append(time.perf_counter() - started)
            summaries[name] = summarize(result)
            del result
    return seconds, summaries


def agree(one: tuple[float, float], other: tuple[float, float]) -> bool:
    """Each is a number and its standard error."""
    return abs(one[0] - other[0]) <= 6 * math.hypot(one[1], other[1])


def check_agreement(work: str, estimates: Mapping[str, tuple[float, float]]) -> None:
    ours = estimates["jaxsde"]
    for name, theirs in estimates.items():
        if not agree(ours, theirs):
            raise SystemExit(f"{work}: jaxsde gives {ours[0]:g} but {name} gives {theirs[0]:g}")


def verdicts(speedups: Mapping[str, float], targets: Mapping[str, float]) -> str:
    return "; ".join(
        f"{speedups[peer]:.1f}× {peer} ({target:g}×{', missed' if speedups[peer] < target else ''})"
        for peer, target in targets.items()
    )


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])


def print_cost(started: float, **more: Any) -> None:
    """Print the time since `started` and this process's peak memory, for `cost_of`."""
    print(
        json.dumps({"seconds": time.perf_counter() - started, "peak_bytes": peak_memory(), **more})
    )


def cost_of(module: str, *arguments: str) -> dict[str, Any]:
    """Run a module in a process of its own."""
    # A child's peak would start from the size of its parent, so a small one comes between.
    relay = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    command = [sys.executable, "-c", relay, sys.executable, "-m", module, *arguments]
    return json.loads(subprocess.check_output(command))
