"""Times jaxsde beside its peers, and writes a table and JSON for each topic."""

import argparse
import json
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax

from benchmarks import density, estimation, fitting, schemes, simulation, studies
from jaxsde.numerics.machine import core_count

TOPICS = {
    "simulation": simulation,
    "schemes": schemes,
    "studies": studies,
    "estimation": estimation,
    "fitting": fitting,
    "density": density,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("benchmarks/results"), help="a folder")
parser.add_argument("--repeats", type=int, default=15, help="warm runs of each library")
names = [work.name for topic in TOPICS.values() for work in topic.WORKLOADS]
parser.add_argument("--only", nargs="+", choices=[*TOPICS, *names], help="topics or rows")
parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
args = parser.parse_args()

machine = f"{platform.platform()}, {core_count()} cores, {jax.devices()[0].device_kind}"
for name, topic in TOPICS.items():
    is_whole = not args.only or name in args.only
    rows = []
    for work in topic.WORKLOADS:
        if is_whole or work.name in args.only:
            print(f"Timing {work.name}", file=sys.stderr)
            repeats = 1 if args.quick else args.repeats
            rows.append(topic.measure(topic.shrunk(work) if args.quick else work, repeats))
    if not rows:
        continue
    report: dict[str, Any] = {
        "format_version": 1,
        "machine": machine,
        "versions": {each: version(each) for each in ("jaxsde", "jax", *topic.PEER_PACKAGES)},
        "rows": rows,
    }
    lines = [topic.table(rows), "", f"{topic.UNIT}, the median of warm runs.", machine]
    for key, (title, cost) in (topic.memory() if is_whole and not args.quick else {}).items():
        report[key] = cost
        peak = f"peak memory {cost['peak_bytes'] / 1e9:.2f} GB (target 1 GB)"
        lines.append(f"{title}: {cost['seconds']:.1f} s, {peak}.")
    text = "\n".join(lines) + "\n"
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / f"{name}.md").write_text(text, encoding="utf-8")
    (args.out / f"{name}.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
    print(text)
