"""Keeps a long run responsive: short segments, a progress bar, and a way to stop."""

import sys
import threading
from typing import Any, Self

_SEGMENT_SECONDS = 0.1
_FIRST_SEGMENT_WORK = 2**23
_LONGEST_FIRST_SEGMENT = 2**15
_FIXED_SEGMENT_WORK = 2**34
_LONGEST_FIXED_SEGMENT = 2**16
_BAR_DELAY_SECONDS = 1.0


class Pace:
    """Sizes a run's segments from the time that earlier ones took. Its threads share it.

    Compiled code cannot be interrupted, so each segment must last only a moment.
    """

    def __init__(self, n_paths: int, n_steps: int, width: int, progress: bool | None) -> None:
        self._stopped = False
        self._path_steps_per_segment = min(
            _FIRST_SEGMENT_WORK / width, _LONGEST_FIRST_SEGMENT * n_paths
        )
        self._width = width
        self._lock = threading.Lock()
        self._bar: Any = None
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        if progress or (progress is None and on_terminal):
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=n_paths * n_steps,
                unit=" path-steps",
                unit_scale=True,
                delay=0 if progress else _BAR_DELAY_SECONDS,
                leave=bool(progress),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped = True
        if self._bar is not None:
            with self._lock:
                self._bar.close()

    def budget(self, n_paths: int, *, fixed: bool) -> int:
        """The steps that the next segment of a tile should take; if `fixed`, always the same."""
        if fixed:
            return min(_FIXED_SEGMENT_WORK // (n_paths * self._width), _LONGEST_FIXED_SEGMENT)
        return int(self._path_steps_per_segment / n_paths)

    def raise_if_stopped(self) -> None:
        if self._stopped:
            raise InterruptedError("The run was stopped.")

    def report(self, path_steps: int, taken: int, seconds: float) -> None:
        """Count a finished segment. Of its steps, at least `taken` were not spared by stops."""
        with self._lock:
            affordable = taken * _SEGMENT_SECONDS / max(seconds, 1e-6)
            # A short remainder, slowed by its overhead, says nothing against the present size.
            if taken and (seconds > _SEGMENT_SECONDS or affordable > self._path_steps_per_segment):
                self._path_steps_per_segment = affordable
            if self._bar is not None:
                self._bar.update(path_steps)
