"""Advances only the paths that have not stopped, so that the slowest few cost little."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsde.ensemble.plan import Plan
from jaxsde.ensemble.step import Walkers, is_running
from jaxsde.ensemble.task import Task

# Steps between roll calls. They start short, for paths that stop at once, and grow with the run.
_SPANS = 16, 256
_SPANS_IN_AN_AGE = 4

TakeBlock = Callable[[Task, Walkers, Array], Walkers]  # The last is the block's number.


class Roster(NamedTuple):
    order: Array  # The paths that still run come first. It has room for a whole last squad.
    n_running: Array

    @classmethod
    def of_all(cls, n_paths: int, squad: int) -> Self:
        order = jnp.minimum(jnp.arange(n_paths + squad, dtype=jnp.int32), n_paths - 1)
        return cls(order, jnp.full((), n_paths, jnp.int32))

    def called(self, task: Task, walkers: Walkers) -> Self:
        """With a new count, where all paths advance together and their order does not matter."""
        return self._replace(n_running=is_running(task, walkers).sum(dtype=jnp.int32))


def advance_running(
    task: Task,
    plan: Plan,
    take_block: TakeBlock,
    n_blocks: Array | int,
    age: Array,
    walkers: Walkers,
    roster: Roster,
) -> tuple[Walkers, Roster]:
    """Take `n_blocks` blocks, or fewer if all paths stop. `age` counts the steps before them."""

    def goes_on(carry: tuple[Array, Walkers, Roster]) -> Array:
        return (carry[0] < n_blocks) & (carry[2].n_running > 0)

    def span(carry: tuple[Array, Walkers, Roster]) -> tuple[Array, Walkers, Roster]:
        first, walkers, roster = carry
        steps = (age + (first * plan.block).astype(age.dtype)) / _SPANS_IN_AN_AGE
        blocks = jnp.ceil(jnp.clip(steps, *_SPANS) / plan.block).astype(jnp.int32)
        last = jnp.minimum(first + blocks, n_blocks)

        def advance(task: Task, walkers: Walkers) -> Walkers:
            return lax.fori_loop(first, last, lambda j, each: take_block(task, each, j), walkers)

        if plan.squad == task.n_paths:
            walkers = advance(task, walkers)
            return last, walkers, roster.called(task, walkers)
        return last, *_in_squads(task, plan, advance, walkers, roster)

    return lax.while_loop(goes_on, span, (jnp.zeros((), jnp.int32), walkers, roster))[1:]


def _in_squads(
    task: Task,
    plan: Plan,
    advance: Callable[[Task, Walkers], Walkers],
    walkers: Walkers,
    roster: Roster,
) -> tuple[Walkers, Roster]:
    """Gather the running paths in groups of one size, and list those that run on."""
    size = plan.squad or 0
    places = jnp.arange(size, dtype=jnp.int32)
    nowhere = len(roster.order) + places

    def put(whole: Array, where: Array, part: Array) -> Array:
        return whole.at[..., where].set(part, mode="drop", unique_indices=True)

    def one_squad(number: Array, carry: tuple[Walkers, Roster]) -> tuple[Walkers, Roster]:
        walkers, (order, n_kept) = carry
        paths = lax.dynamic_slice_in_dim(roster.order, number * size, size)
        is_listed = number * size + places < roster.n_running
        squad = advance(task.selected(paths), jax.tree.map(lambda a: a[..., paths], walkers))
        homes = jnp.where(is_listed, paths, nowhere)
        walkers = jax.tree.map(lambda whole, part: put(whole, homes, part), walkers, squad)
        runs_on = is_listed & is_running(task, squad)
        counts = n_kept + jnp.cumsum(runs_on, dtype=jnp.int32)
        order = put(order, jnp.where(runs_on, counts - 1, nowhere), paths)
        return walkers, Roster(order, counts[-1])

    emptied = roster._replace(n_running=jnp.zeros((), jnp.int32))
    return lax.fori_loop(np.int32(0), -(-roster.n_running // size), one_squad, (walkers, emptied))
