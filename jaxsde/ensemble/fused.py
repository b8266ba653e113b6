"""All blocks of a round in one GPU kernel, where a thread keeps its path in registers.

The kernel is made from `take_block` itself, traced for a single path. A task that needs more than
operations on scalars gets no kernel, and runs block by block in XLA.
"""

import dataclasses
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.block import take_block
from jaxsde.ensemble.plan import LEAST_INLINE_STRIDE, Plan
from jaxsde.ensemble.segments import Segment
from jaxsde.ensemble.state import State
from jaxsde.ensemble.step import Walkers, first_walkers, is_running
from jaxsde.ensemble.streams import STEPS_PER_DRAW
from jaxsde.ensemble.task import Task
from jaxsde.model.per_path import PerPath, map_per_path
from jaxsde.numerics.gpu.launch import launch
from jaxsde.numerics.gpu.operations import GROUP
from jaxsde.numerics.gpu.program import ScalarProgram
from jaxsde.numerics.index import WideIndex
from jaxsde.numerics.leaves import chosen_leaves
from jaxsde.numerics.precision import standard_promotion

_SCALAR_BLOCK = 2 * STEPS_PER_DRAW
_BLOCKS_BETWEEN_ROLL_CALLS = 8
_MOST_COMPONENTS = 48  # More do not fit in a thread's registers.
# Compiling takes time for each component. Beyond these, few paths do not repay it.
_MOST_NARROW_COMPONENTS, _LEAST_WIDE_PATHS = 8, 2**15


class _Round(NamedTuple):
    """Steps, counted as in a `Segment`."""

    first: Any  # Where its first block starts.
    n_whole: Any  # Its leading blocks that need no masks, and no carry in their counter.
    n_blocks: Any
    begin: Any
    end: Any
    run_end: Any
    origin: WideIndex


@dataclasses.dataclass(frozen=True, eq=False)
class RoundKernel:
    """Whole blocks run `quick`. If a path fails in those, its group takes them again, `careful`."""

    block: int
    careful: ScalarProgram
    quick: ScalarProgram | None = None
    has_failed: ScalarProgram | None = None
    is_running: ScalarProgram | None = None

    def __call__(
        self, task: Task, segment: Segment, walkers: Walkers, begin: Array, end: Array
    ) -> Walkers:
        first = begin - begin % STEPS_PER_DRAW
        low, high = (segment.origin.plus(step).high for step in (first, end))
        whole = (jnp.minimum(end, segment.run_end - 1) - first) // self.block
        n_whole = jnp.where((first == begin) & (low == high), jnp.maximum(whole, 0), 0)
        n_blocks = -((first - end) // self.block)
        steps = _Round(first, n_whole, n_blocks, begin, end, segment.run_end, segment.origin)
        shared, own, _ = _inputs(task)
        state, structure = jax.tree.flatten(_in_reals(walkers))
        state = launch(self._in_threads, [*jax.tree.leaves(steps), *shared], own, state)
        return _in_complex(jax.tree.unflatten(structure, state))

    def _in_threads(self, shared: list[Array], path: Array, own: list[Array], start: Any) -> Any:
        _, n_whole, n_blocks, *_ = shared

        def blocks(program: ScalarProgram, first: Any, last: Array, state: Any) -> Any:
            return self._repeat(
                lambda j, at: program(j, *shared, path, *own, *at), first, last, state
            )

        if not (self.quick and self.has_failed):
            return blocks(self.careful, np.int32(0), n_blocks, start)
        quick = blocks(self.quick, np.int32(0), n_whole, start)
        again = _in_any_thread(self.has_failed, quick)
        state = [
            lax.select(jnp.broadcast_to(again, a.shape), a, b)
            for a, b in zip(start, quick, strict=True)
        ]
        return blocks(self.careful, jnp.where(again, np.int32(0), n_whole), n_blocks, state)

    def _repeat(self, take: Callable[..., Any], first: Any, last: Array, state: Any) -> Any:
        if (is_running := self.is_running) is None:
            return lax.fori_loop(first, last, take, state)

        def goes_on(carry: tuple[Array, Any]) -> Array:
            return (carry[0] < last) & _in_any_thread(is_running, carry[1])

        def span(carry: tuple[Array, Any]) -> tuple[Array, Any]:
            stop = jnp.minimum(carry[0] + _BLOCKS_BETWEEN_ROLL_CALLS, last)
            return stop, lax.fori_loop(carry[0], stop, take, carry[1])

        return lax.while_loop(goes_on, span, (first, state))[1]


def fused(plan: Plan, task: Task, *, is_mapped: bool) -> Plan:
    """The plan with a kernel, if the task can have one. `is_mapped` if it may be in `vmap`."""
    leaves_threads_idle = is_mapped and task.n_paths < GROUP // 2
    is_seen_often = plan.stride is not None and plan.stride < LEAST_INLINE_STRIDE
    has_loops = task.has_loops or task.noise.substeps is not None
    if leaves_threads_idle or is_seen_often or has_loops or task.noise.increments is not None:
        return plan
    is_large = task.n_paths * task.n_values >= _LEAST_WIDE_PATHS
    if task.components > (_MOST_COMPONENTS if is_large else _MOST_NARROW_COMPONENTS):
        return plan
    leaves, structure = jax.tree.flatten(dataclasses.replace(task, probes=()))
    types = tuple((np.shape(leaf), jax.typeof(leaf).dtype) for leaf in leaves)
    block = STEPS_PER_DRAW if task.components > 1 or task.has_events else _SCALAR_BLOCK
    kernel = _kernel(structure, types, block, jax.enable_x64.value)
    layout: Any = {"block": block, "inline": True, "split": True, "dense": False, "ragged": True}
    return dataclasses.replace(plan, kernel=kernel, **layout) if kernel else plan


@lru_cache(maxsize=128)
@standard_promotion()
def _kernel(structure: Any, types: Any, block: int, x64: bool) -> RoundKernel | None:
    def of_one_path(task: Task) -> tuple[Task, Walkers]:
        if task.swept:
            task = task.at(jax.tree.map(lambda values: values[0], task.swept))
        walkers = jax.tree.map(lambda each: each[:1], first_walkers(task, split=True))
        return task.with_constants().selected(jnp.zeros(1, jnp.uint32)), _in_reals(walkers)

    whole = structure.unflatten([jax.ShapeDtypeStruct(*each) for each in types])
    task, walkers = jax.eval_shape(of_one_path, whole)
    shared, own, rebuild = _inputs(task)
    number = jax.ShapeDtypeStruct((), np.int32)
    steps = _Round._make([*[number] * 6, WideIndex.of(0)])
    careful = Plan(block, True, True, None, False, True, (), 0, native=True)

    def in_blocks(plan: Plan) -> ScalarProgram | None:
        examples = number, steps, shared, number, own, walkers
        return ScalarProgram.of(partial(_nth_block, plan, rebuild), *examples)

    programs: dict[str, Any] = {"careful": in_blocks(careful)}
    if task.components <= _MOST_NARROW_COMPONENTS:
        programs["quick"] = in_blocks(
            dataclasses.replace(careful, ragged=False, dates_failures=False)
        )
        programs["has_failed"] = ScalarProgram.of(partial(_tested, _has_failed), walkers)
    if task.stoppers:
        programs["is_running"] = ScalarProgram.of(
            partial(_tested, partial(is_running, task)), walkers
        )
    return RoundKernel(block, **programs) if all(programs.values()) else None


def _inputs(task: Task) -> tuple[list[Any], list[Any], Callable[..., Task]]:
    """The arrays that a step reads: shared, and for each path. From those, the task again."""
    noise = task.noise.selected(None)
    task = dataclasses.replace(task, start=None, noise=noise, probes=())  # type: ignore[arg-type]
    marks = map_per_path(lambda values: PerPath(jax.tree.map(lambda _: "own", values)), task)
    is_own = [isinstance(leaf, str) for leaf in jax.tree.leaves(marks)]
    own, with_own = chosen_leaves(task, is_own)
    shared, _ = chosen_leaves(task, [not each for each in is_own])

    def rebuild(shared: list[Any], own: list[Any]) -> Task:
        rest = iter(shared)
        return with_own(own, lambda _: next(rest))

    return shared, own, rebuild


def _nth_block(
    plan: Plan,
    rebuild: Callable[..., Task],
    j: Array,
    steps: _Round,
    shared: list[Array],
    path: Array,
    own: list[Array],
    walkers: Walkers,
) -> Walkers:
    task = rebuild(shared, own)
    task = dataclasses.replace(task, noise=task.noise.selected(path[None]))
    origin, index = (
        steps.origin,
        steps.first + j * plan.block + np.arange(plan.block, dtype=np.int32),
    )
    if not plan.ragged:
        # With a low word of zero the compiler sees that nothing carries, and hoists the high one.
        index = index.astype(np.uint32) + origin.low
        origin = WideIndex(origin.plus(steps.first).high, np.uint32(0))
    segment = Segment(origin, None, None, None, steps.run_end, None, None)
    after, _ = take_block(plan, segment, task, _in_complex(walkers), index, steps.begin, steps.end)
    return _in_reals(after)


def _has_failed(walkers: Walkers) -> Array:
    return ~jnp.isfinite(jnp.stack(walkers.state.rows)).all(axis=0)


def _tested(test: Callable[[Walkers], Array], walkers: Walkers) -> Array:
    return test(_in_complex(walkers)).astype(np.int32)


def _in_any_thread(test: ScalarProgram, state: list[Array]) -> Array:
    return test(*state)[0].max() > 0


def _in_reals(walkers: Walkers) -> Any:
    return walkers._replace(state=[(each.real, each.imag) for each in walkers.state.packed])  # type: ignore[arg-type]


def _in_complex(walkers: Any) -> Walkers:
    return walkers._replace(state=State([lax.complex(*each) for each in walkers.state]))
