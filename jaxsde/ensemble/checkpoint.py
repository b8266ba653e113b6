"""Saves a run as it goes, so that it resumes after a kill. docs/clusters.md has the format.

The state file is the only one that is replaced, and it names the others. So whatever is written
takes effect all at once, or not at all.
"""

import dataclasses
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxsde.ensemble.batch import Batch
from jaxsde.ensemble.pace import Pace
from jaxsde.ensemble.tiles import Cut, Tiling
from jaxsde.ensemble.worker import Job
from jaxsde.numerics.leaves import restored, saved_leaves
from jaxsde.storage.archive import Format, read_archive, write_archive

FORMAT = Format("jaxsde checkpoint", 1)

_INTERVALS = 1.0, 300.0  # The least and the most seconds between saves, where saving is quick.
_RUN_PER_LOSS = 20  # A kill loses, and saving costs, at most one part in this many of the time.


class Checkpoint:
    """The files of one process. Opening reads them, and changes nothing."""

    def __init__(self, folder: Any, process: int, study: dict[str, str]) -> None:
        if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
            raise ValueError(f"checkpoint must be the path of a folder, not {folder!r}.")
        self._folder, self._prefix = Path(folder).expanduser(), f"jaxsde-{process}-"
        if self._folder.exists() and not self._folder.is_dir():
            raise ValueError(f"checkpoint must be a folder, but {self._folder} is a file.")
        self._file, self._started = self._folder / f"{self._prefix}state.npz", time.monotonic()
        self._state: dict[str, Any] = {"study": study}
        if self._file.exists():
            self._state = read_archive(self._file, FORMAT)
            if others := [name for name in study if self._state["study"].get(name) != study[name]]:
                raise self._refusal(f"differs in its {', '.join(others)}")

    def adopted(self, tiling: Tiling, keeps_ends: bool, asked: bool | None) -> tuple[Tiling, bool]:
        """The choices of the run that began the checkpoint, which may have had other cores."""
        here = [tiling.devices[0].platform, len(tiling.devices)]
        layout = {"devices": here, "cut": tiling.cut, "keeps_ends": keeps_ends}
        state = self._state = {**layout, "n_done": 0, "parts": [], **self._state}
        platform, count = state["devices"]
        if state["devices"] != here and not state.get("is_whole"):
            raise self._refusal(
                f"is under way on {count} {platform} devices, not {here[1]} {here[0]}"
            )
        if asked not in (None, state["keeps_ends"]):
            raise self._refusal("differs in keep_final")
        # A whole run is only read, so its tiles need no devices of their own.
        devices = tiling.devices if count == here[1] else tiling.devices[:1] * count
        tiling = dataclasses.replace(tiling, devices=devices, cut=Cut(*state["cut"]))
        return tiling, state["keeps_ends"]

    def restore(
        self, batches: Sequence[Batch], job: Callable[[int], Job], pace: Pace
    ) -> tuple[int, list[Job]]:
        """Fill the batches. Returns the number of jobs that are done, and those under way."""
        state, jobs = self._state, []
        if "totals" not in state:
            self.save(batches, 0, [], pace)  # A folder that cannot be written shows at once.
            return 0, []
        like = job(0).template()
        for name in state["parts"]:
            for number, start, stop, leaves in read_archive(self._folder / Path(name).name, FORMAT):
                batch = batches[number]
                batch.put_paths(restored(batch.without_totals(like), leaves), range(start, stop))
        for batch, totals in zip(batches, state["totals"], strict=True):
            batch.totals = [restored(like.totals(batch.tiling.recorders), each) for each in totals]
        for number, saved in enumerate(state["jobs"], state["n_done"]):
            jobs.append(job(number))
            if saved:
                jobs[-1].restore(saved)
        n_paths = sum(len(paths) for _, paths in _paths_between(batches, 0, state["n_done"]))
        pace.skip(n_paths * batches[0].tiling.cut.batch)
        pace.pause_after(_INTERVALS[0])
        del state["totals"], state["jobs"]
        return state["n_done"], jobs

    def save(self, batches: Sequence[Batch], n_done: int, jobs: Sequence[Job], pace: Pace) -> None:
        """The first `n_done` jobs are merged, and `jobs`, which follow them, are at rest."""
        started, state = time.monotonic(), self._state
        self._folder.mkdir(parents=True, exist_ok=True)
        pieces = [
            (i, paths.start, paths.stop, leaves)
            for i, paths in _paths_between(batches, state["n_done"], n_done)
            if (leaves := saved_leaves(batches[i].get_paths(paths)))
        ]
        if pieces:
            state["parts"].append(f"{self._prefix}paths-{uuid.uuid4().hex}.npz")
            write_archive(self._folder / state["parts"][-1], FORMAT, pieces)
        state.update(n_done=n_done, is_whole=n_done == len(batches) * batches[0].tiling.n_tiles)
        totals = [list(map(saved_leaves, batch.totals)) for batch in batches]
        progress = {"totals": totals, "jobs": [job.saved() for job in jobs], "jax": jax.__version__}
        write_archive(self._file, FORMAT, state | progress)
        least, most = _INTERVALS
        now = time.monotonic()
        interval = min(max((now - self._started) / _RUN_PER_LOSS, least), most)
        pace.pause_after(max(interval, (now - started) * _RUN_PER_LOSS))

    def close(self, batches: Sequence[Batch], n_done: int, pace: Pace) -> None:
        """Save the end, and delete the drafts that kills have left."""
        if not self._state["is_whole"]:
            self.save(batches, n_done, [], pace)
            for draft in self._folder.glob(f"{self._prefix}*.draft"):
                draft.unlink(missing_ok=True)

    def _refusal(self, reason: str) -> ValueError:
        written = self._state.get("jax")
        note = f" It was written with jax {written}, which may trace functions otherwise."
        return ValueError(
            f"The checkpoint in {self._folder} is of a run that {reason}. It was left as it is. "
            "Restore those settings, or choose another folder."
            + (note if written != jax.__version__ else "")
        )


def _paths_between(batches: Sequence[Batch], first: int, last: int) -> Iterator[tuple[int, range]]:
    """The paths of the jobs from `first` up to `last`, with the number of their batch."""
    tiling = batches[0].tiling
    for i in range(len(batches)):
        tiles = (min(max(job - i * tiling.n_tiles, 0), tiling.n_tiles) for job in (first, last))
        if paths := range(*map(tiling.paths_before, tiles)):
            yield i, paths
