"""Checks a GPU's results, then times it beside the peers. Without a GPU, use --quick."""

import argparse
import json
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.gpu import analysis, checks, race, simulation
from jaxsde.cli.hardware import describe

TOPICS = {
    "simulation": simulation.races,
    "blocks": simulation.block_races,
    "analysis": analysis.races,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("benchmarks/results"), help="a folder")
parser.add_argument("--only", nargs="+", choices=TOPICS, default=list(TOPICS), help="topics")
parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
args = parser.parse_args()

started = time.perf_counter()
report: dict[str, Any] = {"format_version": 1, **describe()}
report["versions"]["diffrax"] = version("diffrax")
if report["platform"] == "cpu" and not args.quick:
    parser.error("JAX finds no GPU. Install jax[cuda13], or pass --quick.")
args.out.mkdir(parents=True, exist_ok=True)
tables = {"Hardware": f"{report['hardware']}, jax {report['versions']['jax']}\n"}


def save() -> str:
    """After each row, so that a crash loses no other."""
    report["seconds"] = time.perf_counter() - started
    text = "\n".join(f"## {title}\n\n{table}" for title, table in tables.items())
    (args.out / "gpu.md").write_text(text, encoding="utf-8")
    (args.out / "gpu.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
    return text


found = list(checks.checks(args.quick))
report["checks"], tables["Checks"] = [each._asdict() for each in found], checks.table(found)
if not all(each.passes for each in found):
    sys.exit(f"{save()}\nResults are wrong on this device, so nothing was timed.")
for topic in args.only:
    rows = report[topic] = []
    for each in TOPICS[topic](args.quick):
        print(f"Timing {each.name}", file=sys.stderr, flush=True)
        rows.append(each.run(1 if args.quick else 9))
        tables[f"{topic.capitalize()}, in milliseconds"] = race.table(rows)
        save()
print(f"{save()}\nDone in {report['seconds']:.0f} s.")
if any(
    name.startswith(("jaxsde", "in jit"))
    for t in args.only
    for row in report[t]
    for name in row["failures"]
):
    sys.exit("jaxsde itself failed in a row above.")
