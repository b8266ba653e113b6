"""The result so far, for the values of a sweep that advance together or for a plain run."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax

from jaxsde.ensemble.assembly import Assembly, RecordAssembly
from jaxsde.ensemble.clock import Clock, Times
from jaxsde.ensemble.outcome import Outcome, merged
from jaxsde.ensemble.recorders.protocol import Statistic
from jaxsde.ensemble.tiles import Tile, Tiling
from jaxsde.numerics.arrays import widened
from jaxsde.numerics.devices import unstacked


class Batch:
    """Tiles write what they keep of each path in place. Their totals are merged in float64."""

    def __init__(self, tiling: Tiling, values: range, clock: Clock, keeps_ends: bool) -> None:
        self.tiling, self.values, self.totals = tiling, values, list[Outcome]()
        self._axis = (tiling.cut.batch,) if tiling.cut.batch > 1 else ()
        self._times = [Times(clock, recorder.every) for recorder in tiling.recorders]
        self._ends = Assembly(*self._axis, tiling.task.n_paths) if keeps_ends else None
        self._shared = [
            None
            if isinstance(recorder, Statistic)
            else RecordAssembly(times, self._axis, tiling.task.n_paths)
            for recorder, times in zip(tiling.recorders, self._times, strict=True)
        ]
        self._merged = partial(merged, recorders=tiling.recorders)

    def assemblies_for(self, tile: Tile) -> list[RecordAssembly]:
        """One for each recorder. Those of statistics are the tile's own."""
        axes = (len(tile.devices), *self._axis) if len(tile.devices) > 1 else self._axis
        pairs = zip(self._shared, self._times, strict=True)
        return [shared or RecordAssembly(times, axes) for shared, times in pairs]

    def put_end(
        self, tile: Tile, outcome: Outcome, assemblies: Sequence[RecordAssembly]
    ) -> list[Outcome]:
        """Store the end of a tile whose rows are in place, and return its totals for each value."""
        for assembly, record in zip(assemblies, outcome.records, strict=True):
            assembly.put_end(record, tile.paths)
        if self._ends:
            self._ends.put(outcome.ends, *map(range, self._axis), tile.paths)
        whole = outcome._replace(records=tuple(each.record for each in assemblies))
        totals = widened(jax.device_get(whole.totals(self.tiling.recorders)))
        shards = unstacked(totals, len(tile.devices)) if len(tile.devices) > 1 else [totals]
        by_value = zip(*map(self._by_value, shards), strict=True)
        return [reduce(self._merged, each) for each in by_value]

    def add(self, totals: list[Outcome]) -> None:
        self.totals = list(map(self._merged, self.totals, totals)) if self.totals else totals

    def get_paths(self, paths: range) -> Outcome:
        """All but the totals, of paths that are done."""
        ends = self._ends and self._ends.get(*map(range, self._axis), paths)
        return Outcome(ends, None, tuple(each and each.get(paths) for each in self._shared))

    def put_paths(self, outcome: Outcome, paths: range) -> None:
        if self._ends:
            self._ends.put(outcome.ends, *map(range, self._axis), paths)
        for assembly, record in zip(self._shared, outcome.records, strict=True):
            if assembly:
                assembly.put_rows(record.rows, range(len(assembly.times)), paths)
                assembly.put_end(record, paths)

    def without_totals(self, outcome: Outcome) -> Outcome:
        """Of an outcome, the parts that `get_paths` gives."""
        records = (
            each and record for each, record in zip(self._shared, outcome.records, strict=True)
        )
        return Outcome(self._ends and outcome.ends, None, tuple(records))

    def outcomes(self) -> list[Outcome]:
        """One for each value."""
        records = tuple(each and each.record for each in self._shared)
        whole = Outcome(self._ends and self._ends.tree, None, records)
        parts = self._by_value(jax.device_get(whole)) if self.tiling.task.swept else [whole]
        return list(map(Outcome.with_totals, parts, self.totals))

    def _by_value(self, tree: Any) -> list[Any]:
        return unstacked(tree, len(self.values)) if self._axis else [tree]
