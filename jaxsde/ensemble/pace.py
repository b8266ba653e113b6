"""Keeps a long run responsive: short segments, a progress bar, and ways to pause and stop."""

import math
import sys
import threading
import time
from typing import Any, Self

_SEGMENT_SECONDS = 0.1
_FIRST_SEGMENT_WORK = 2**23
_LONGEST_FIRST_SEGMENT = 2**15
_FIXED_SEGMENT_WORK, _FUSED_SEGMENT_WORK = 2**34, 2**37
_LONGEST_FIXED_SEGMENT = 2**16
_BAR_DELAY_SECONDS = 1.0


class Pace:
    """Sizes a run's segments from the time that earlier ones took. Its threads share it.

    Compiled code cannot be interrupted, so each segment must last only a moment.
    """

    def __init__(self, n_paths: int, n_steps: int, width: int, progress: bool | None) -> None:
        self._stopped, self._pause, self._n_steps = False, math.inf, n_steps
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

    def budget(self, n_paths: int) -> int:
        """The steps that the next segment of a tile should take."""
        return int(self._path_steps_per_segment / n_paths)

    def fixed_budget(self, n_paths: int, is_fused: bool) -> int:
        """The same for an accelerator, whose programs are compiled for their loop counts."""
        work = _FUSED_SEGMENT_WORK if is_fused else _FIXED_SEGMENT_WORK
        return min(work // (n_paths * self._width), _LONGEST_FIXED_SEGMENT)

    @property
    def is_paused(self) -> bool:
        return time.monotonic() >= self._pause

    def pause_after(self, seconds: float) -> None:
        self._pause = time.monotonic() + seconds

    def skip(self, n_paths: int, n_steps: int | None = None) -> None:
        """Count steps, by default all, that were taken before the run was resumed."""
        if self._bar is not None:
            self._bar.n = self._bar.last_print_n = self._bar.initial = self._bar.n + n_paths * (
                n_steps or self._n_steps
            )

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
