"""Several runners on the same work. One that fails or disagrees loses only its own figure."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Mapping
from typing import Any

from benchmarks.timing import agree, markdown, take_turns, verdicts
from benchmarks.workloads import Runner


@dataclasses.dataclass(frozen=True)
class Race:
    name: str
    entrants: Mapping[str, Callable[[], Runner]]  # The others must agree with the first.
    estimate: Callable[[Any], tuple[float, float]]  # From a result, a number and its error.
    targets: Mapping[str, float] = dataclasses.field(default_factory=dict)
    judged: tuple[str, ...] = ("jaxsde",)  # The entrants that the targets are for.

    def run(self, repeats: int) -> dict[str, Any]:
        failures: dict[str, str] = {}

        def guarded(name: str, function: Callable[[Any], Any], argument: Any) -> Any:
            try:
                return None if name in failures else function(argument)
            except Exception as error:
                failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]

        def entered(name: str, make: Callable[[], Runner]) -> Runner:
            runner = functools.cache(make)
            return lambda seed: (name, guarded(name, lambda seed: runner()(seed), seed))

        runners = {name: entered(name, make) for name, make in self.entrants.items()}
        seconds, estimates = take_turns(
            runners, repeats, lambda named: guarded(named[0], self.estimate, named[1])
        )
        (first, own), *others = estimates.items()
        for name, other in others:
            if own and other and not agree(own, other):
                failures[name] = f"it gives {other[0]:g}, and {first} gives {own[0]:g}"
        timed = {name: each for name, each in seconds.items() if name not in failures}
        warm = {name: statistics.median(each[1:]) for name, each in timed.items()}
        return {
            "name": self.name,
            "seconds": {name: warm.get(name) for name in runners},
            "first_call_seconds": {name: each[0] for name, each in timed.items()},
            "speedup": {
                name: {peer: warm[peer] / warm[name] for peer in self.targets if peer in warm}
                for name in self.judged
                if name in warm
            },
            "targets": dict(self.targets),
            "failures": failures,
        }


def table(rows: list[dict[str, Any]]) -> str:
    """The rows of one topic, and under them the failures."""
    names = list(dict.fromkeys(name for row in rows for name in row["seconds"]))
    judged = list(dict.fromkeys(name for row in rows if row["targets"] for name in row["speedup"]))

    def time_of(row: dict[str, Any], name: str) -> str:
        if seconds := row["seconds"].get(name):
            return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 1}f}"
        return "fails" if name in row["failures"] else ""

    def verdict(row: dict[str, Any], name: str) -> str:
        speedups = row["speedup"].get(name, {})
        return verdicts(speedups, {peer: row["targets"][peer] for peer in speedups})

    def cells(row: dict[str, Any]) -> list[str]:
        first = row["first_call_seconds"].get(names[0])
        return [
            row["name"],
            *(time_of(row, name) for name in names),
            *(verdict(row, name) for name in judged),
            f"{first:.1f} s" if first else "",
        ]

    header = ["Work", *names, *(f"{name}: speed-up (target)" for name in judged), "First call"]
    failures = (
        f"\n- {row['name']}, {name}: {reason}"
        for row in rows
        for name, reason in row["failures"].items()
    )
    return f"{markdown(header, list(map(cells, rows)))}\n{''.join(failures)}"
