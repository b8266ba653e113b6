"""A concrete run over its devices and processes: who takes which paths, and where results go."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax

from jaxsde.ensemble.checkpoint import Checkpoint
from jaxsde.ensemble.concrete import jobs_at_once, run_concrete
from jaxsde.ensemble.identity import describe
from jaxsde.ensemble.memory import Output, device_bytes
from jaxsde.ensemble.outcome import Outcome, joined
from jaxsde.ensemble.recorders.protocol import Recorder, Statistic
from jaxsde.ensemble.request import Request
from jaxsde.ensemble.task import Task
from jaxsde.ensemble.tiles import Tiling
from jaxsde.numerics.arrays import bytes_of
from jaxsde.numerics.devices import devices_for, is_cpu
from jaxsde.numerics.digest import digest
from jaxsde.numerics.hosts import Hosts
from jaxsde.numerics.machine import times_over

_MOST_ON_HOST = 32  # Numbers in a step, whose chain of steps a CPU runs faster than a GPU.
_LEAST_FOR_EACH = 2**16  # Numbers in a step. Fewer leave a GPU idle.


class Options(NamedTuple):
    """The arguments of `simulate` that leave its paths as they are."""

    devices: Any = None
    progress: bool | None = None
    checkpoint: Any = None
    keep_final: bool | None = None

    def keeps_ends(self, recorders: Sequence[Recorder], n_bytes: float = 0) -> bool:
        """`n_bytes` is the size of the output with them."""
        can_drop = bool(recorders) and all(isinstance(each, Statistic) for each in recorders)
        if self.keep_final is None:
            return not can_drop or times_over(n_bytes) == 1
        if not (self.keep_final or can_drop):
            raise ValueError(
                "keep_final=False needs recorders that sum over the paths, such as Moments, "
                "Histogram or Expectation."
            )
        return self.keep_final


@dataclasses.dataclass(frozen=True)
class Spread:
    request: Request
    task: Task  # Of all paths.
    options: Options
    hosts: Hosts
    tiling: Tiling  # Of this process's share.

    @classmethod
    def of(cls, request: Request, task: Task, options: Options) -> Self:
        size = task.n_paths * task.width * task.n_values
        hosts = Hosts.of(
            devices_for(
                options.devices, size, most_on_host=_MOST_ON_HOST, least_for_each=_LEAST_FOR_EACH
            )
        )
        if not all(hosts.shares(task.n_paths, task.unit)):
            hosts = hosts.alone  # Each takes all of so few paths.
        own, recorders = hosts.share(task.n_paths, task.unit), list(request.recorders.values())
        tiling = Tiling.of(task.for_paths(own), recorders, request.sample.clock, hosts.local)
        return cls(request, task, options, hosts, tiling)

    def run(self) -> list[Outcome]:
        """The outcome of each value of a sweep, or the only one. Every process gets the same."""
        hosts = self.hosts
        subject = "model, parameters, start, key, paths, times or recorders"
        tiling, keeps_ends, checkpoint = hosts.together(subject, lambda: self._study, self._prepare)
        outcomes = run_concrete(
            tiling,
            self.request.sample.clock,
            keeps_ends=keeps_ends,
            progress=self.options.progress if hosts.index == 0 else False,
            checkpoint=checkpoint,
        )
        if not all(hosts.gathered(keeps_ends)):
            outcomes = [each._replace(ends=None) for each in outcomes]
        outcomes = [joined(each, tiling.recorders) for each in map(hosts.gathered, outcomes)]
        return outcomes if self.task.swept else [self._in_jax(*outcomes)]

    @cached_property
    def _study(self) -> dict[str, str]:
        shares = [len(each) for each in self.hosts.shares(self.task.n_paths, self.task.unit)]
        study = describe(self.request, self.task)
        return study | {"processes": digest(shares[:-1])}

    def _prepare(self) -> tuple[Tiling, bool, Checkpoint | None]:
        tiling, options, checkpoint = self.tiling, self.options, None
        keeps_ends = options.keeps_ends(tiling.recorders, self._output.total)
        if options.checkpoint is not None:
            checkpoint = Checkpoint(options.checkpoint, self.hosts.index, self._study)
            tiling, keeps_ends = checkpoint.adopted(tiling, keeps_ends, options.keep_final)
        output = self._output if keeps_ends else self._output._replace(ends=0)
        on_host = is_cpu(tiling.devices) or tiling.n_tiles > 1 or self.hosts.count > 1
        if on_host or self.task.swept or checkpoint:
            output.require()
        if not is_cpu(tiling.devices):
            needed = tiling.cut.batch * device_bytes(tiling.largest, self.request.sample.clock)
            output._replace(ends=0, records=needed).require(tiling.devices[0])
        return tiling, keeps_ends, checkpoint

    @cached_property
    def _output(self) -> Output:
        tiling, clock = self.tiling, self.request.sample.clock
        n_shards = len(tiling.devices) * jobs_at_once(tiling)
        output = Output.of(self.task, tiling.largest, tiling.recorders, clock, n_shards)
        # Shards on a CPU keep their rows until the end, and processes receive before they join.
        is_copied = self.hosts.count > 1 or (is_cpu(tiling.devices) and len(tiling.devices) > 1)
        return output.times(3 if is_copied else 1)

    def _in_jax(self, outcome: Outcome) -> Outcome:
        """What is kept of each path goes to the first device, unless it would crowd that."""
        device, totals = self.tiling.devices[0], outcome.totals(self.tiling.recorders)
        pairs = zip(outcome.records, totals.records, strict=True)
        paths = Outcome(outcome.ends, None, tuple(own if t is None else None for own, t in pairs))
        if all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(paths)):
            return outcome
        if device.platform != "cpu" and times_over(2 * bytes_of(paths), device) > 1:
            return outcome
        with jax.default_device(device):
            return jax.device_put(paths).with_totals(totals)
