"""One process's run on concrete values: tiles on a pool of threads, merged in their order."""

import itertools
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from jaxsde.ensemble.batch import Batch
from jaxsde.ensemble.checkpoint import Checkpoint
from jaxsde.ensemble.clock import Clock
from jaxsde.ensemble.outcome import Outcome
from jaxsde.ensemble.pace import Pace
from jaxsde.ensemble.tiles import Tiling
from jaxsde.ensemble.worker import Job


def jobs_at_once(tiling: Tiling) -> int:
    """Enough that threads seldom wait for the oldest job, and few, since each holds memory."""
    return 1 if tiling.n_workers == 1 else 2 * tiling.n_workers


def run_concrete(
    tiling: Tiling,
    clock: Clock,
    *,
    keeps_ends: bool,
    progress: bool | None,
    checkpoint: Checkpoint | None,
) -> list[Outcome]:
    """The outcome of each value of a sweep, or the only one."""
    task, n_tiles = tiling.task, tiling.n_tiles
    batches = [Batch(tiling, values, clock, keeps_ends) for values in tiling.batches]
    pace = Pace(task.n_paths * tiling.cut.batch * len(batches), clock.n_steps, task.width, progress)

    def job(number: int) -> Job:
        return Job(batches[number // n_tiles], tiling.tile(number % n_tiles), clock, pace)

    # On Ctrl-C, leaving `pace` stops the workers, and then leaving the pool waits for them.
    with ThreadPoolExecutor(tiling.n_workers, "jaxsde") as pool, pace:

        def start(job: Job) -> Callable[[], Any]:
            """A function that waits for the job to end or pause."""
            return pool.submit(job.advance).result if tiling.n_workers > 1 else job.advance

        n_done, resumed = checkpoint.restore(batches, job, pace) if checkpoint else (0, [])
        fresh = map(job, range(n_done + len(resumed), len(batches) * n_tiles))
        jobs, running = itertools.chain(resumed, fresh), deque[tuple[Job, Callable[[], Any]]]()
        while True:
            room = max(jobs_at_once(tiling) - len(running), 0)
            running.extend((each, start(each)) for each in itertools.islice(jobs, room))
            if not running:
                break
            running[0][1]()
            if (oldest := running[0][0]).totals:
                # In the tiles' order, so that rounding does not depend on the threads' timing.
                oldest.batch.add(oldest.totals)
                running.popleft()
                n_done += 1
            elif checkpoint:
                for _, wait in running:
                    wait()
                checkpoint.save(batches, n_done, [each for each, _ in running], pace)
                running = deque((each, start(each)) for each, _ in running)
        if checkpoint:
            checkpoint.close(batches, n_done, pace)
    return [outcome for batch in batches for outcome in batch.outcomes()]
