"""Work against precision: the time that each scheme needs for an error, beside diffrax."""

import dataclasses
import math
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import linalg

import jaxsde as js
from benchmarks.timing import markdown, take_turns, verdicts

UNIT = "Milliseconds (and steps) for 65,536 paths to t = 1"
PEER_PACKAGES = ("diffrax",)

_REFINEMENT = 16  # Of the reference run.
_FINEST_TREE = 2.0**-16
_MIXING = np.array([[[0.0, 0.8], [0.1, 0.0]], [[0.6, 0.0], [0.5, -0.5]]], np.float32)
_PULL = np.array([[-2.0, 2.0], [-1.0, -1.2]], np.float32)


@dataclasses.dataclass(frozen=True)
class Problem:
    """The model is written out for each library, so that neither pays for the other's form."""

    model: js.SDE
    x0: Any
    drift: Callable[[Array], Array]
    noise: Callable[[Array], Any]
    stratonovich_drift: Callable[[Array], Array]
    schemes: tuple[str, ...]  # The first is the reference for strong errors.
    solvers: tuple[str, ...]  # Likewise.


def _well(x: Array) -> Array:
    return x - x**3


def _mixed(x: Array) -> Array:
    return (_MIXING * x).sum(axis=-1).T


def _pulled(pull: np.ndarray) -> Callable[[Array], Array]:
    return lambda x: (pull * x).sum(axis=-1)


def _general_second_moment() -> float:
    one = np.eye(2)
    rates = np.kron(_PULL, one) + np.kron(one, _PULL) + sum(np.kron(b, b) for b in _MIXING)
    return np.trace((linalg.expm(rates) @ np.kron(GENERAL.x0, GENERAL.x0)).reshape(2, 2))


_ANY_NOISE = "heun", "weak2", "euler", "tamed", "implicit"
ADDITIVE = Problem(
    js.SDE(_well, 1.0),
    0.5,
    _well,
    jnp.ones_like,
    _well,
    ("shark", "milstein", *_ANY_NOISE),
    ("ShARK", "SRA1", "SEA", "Heun"),
)
GEOMETRIC = Problem(
    js.catalog.GBM(0.5, 0.6),
    1.0,
    lambda x: 0.5 * x,
    lambda x: 0.6 * x,
    lambda x: 0.32 * x,
    ("milstein", *_ANY_NOISE),
    ("SlowRK", "ItoMilstein", "Heun"),
)
GENERAL = Problem(
    js.SDE(_pulled(_PULL), _mixed),
    np.array([1.0, 0.5], np.float32),
    _pulled(_PULL),
    _mixed,
    _pulled(_PULL - (_MIXING @ _MIXING).sum(axis=0) / 2),
    _ANY_NOISE,
    ("Heun", "GeneralShARK", "SPaRK", "Euler"),
)


@dataclasses.dataclass(frozen=True)
class Goal:
    name: str
    problem: Problem
    error: float  # The root mean square error of a path's end ...
    second_moment: float | None = None  # ... or, given this truth, the relative error of that.
    n_paths: int = 2**16


WORKLOADS = (
    Goal("additive, strong", ADDITIVE, 1e-3),
    Goal("commutative, strong", GEOMETRIC, 1e-2),
    Goal("general, strong", GENERAL, 5e-3),
    Goal(
        "commutative, weak",
        dataclasses.replace(GEOMETRIC, schemes=("exact", *GEOMETRIC.schemes)),
        1e-2,
        math.exp(1.36),
    ),
    Goal("general, weak", GENERAL, 1e-2, _general_second_moment()),
)


def shrunk(work: Goal) -> Goal:
    problem = work.problem
    few = dataclasses.replace(problem, schemes=problem.schemes[:1], solvers=problem.solvers[:1])
    return dataclasses.replace(work, problem=few, error=work.error * 10, n_paths=2**10)


def our_ends(problem: Problem, scheme: str, n_paths: int, n_steps: int, seed: int) -> np.ndarray:
    options: Any = {"n_paths": n_paths, "key": seed, "scheme": scheme, "progress": False}
    run = js.simulate(problem.model, problem.x0, 1.0, 1 / n_steps, record=js.Final(), **options)
    return np.asarray(run.final)


def our_strong_error(problem: Problem, scheme: str, n_steps: int) -> float:
    options: Any = {"scheme": scheme, "reference": problem.schemes[0], "levels": 2, "key": 0}
    found = js.convergence(problem.model, problem.x0, 1.0, 2 / n_steps, n_paths=4096, **options)
    return found.strong[-1]


def their_ends(problem: Problem, solver: str, n_paths: int, *, on_tree: bool = False) -> Any:
    """From steps and a seed to the paths' ends. A tree is slow, but serves any step."""
    method, shape = getattr(diffrax, solver)(), np.shape(problem.x0)
    is_ito = isinstance(method, diffrax.AbstractItoSolver)
    drift = problem.drift if is_ito else problem.stratonovich_drift
    with_area = on_tree or isinstance(method, diffrax.AbstractSRK)
    area = diffrax.SpaceTimeLevyArea if with_area else diffrax.BrownianIncrement

    def end(n_steps: Array, key: Array) -> Array:
        path: Any = diffrax.UnsafeBrownianPath(shape, key, area)
        if on_tree:
            path = diffrax.VirtualBrownianTree(0.0, 1.0, _FINEST_TREE, shape, key, area)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: drift(x)),
            diffrax.ControlTerm(lambda t, x, _: problem.noise(x), path),
        )
        options: Any = {"adjoint": diffrax.ForwardMode(), "max_steps": None, "throw": False}
        x0 = jnp.asarray(problem.x0)
        return diffrax.diffeqsolve(terms, method, 0.0, 1.0, 1 / n_steps, x0, **options).ys[0]

    @jax.jit
    def ends(n_steps: Array, seed: Array) -> Array:
        return jax.vmap(end, (None, 0))(n_steps, jax.random.split(jax.random.key(seed), n_paths))

    return lambda n_steps, seed: np.asarray(ends(n_steps, seed))


def their_strong_error(reference: Any, ends: Any, n_steps: int) -> float:
    differences = ends(n_steps, 0) - reference(_REFINEMENT * n_steps, 0)
    return math.sqrt((differences**2).sum() / len(differences))


def weak_error(truth: Any, ends: Callable[[int, int], np.ndarray], n_steps: int) -> float:
    """Of the mean squared length. Sixty-four runs bring the sampling error to about 0.1%."""
    samples = np.concatenate([ends(n_steps, seed) for seed in range(64)], dtype=float)
    return abs((samples**2).sum() / len(samples) / truth - 1)


def steps_for(goal: float, error_at: Callable[[int], float]) -> int:
    """Double the steps until the error is met, and interpolate between the last two."""
    steps, before = 2, None
    while (error := error_at(steps)) > goal:
        steps, before = 2 * steps, error
    if before is None:
        return steps
    return math.ceil(steps / 2 ** (math.log(goal / error) / math.log(before / error)))


def measure(work: Goal, repeats: int) -> dict[str, Any]:
    problem, truth = work.problem, work.second_moment
    ends = {name: partial(our_ends, problem, name, work.n_paths) for name in problem.schemes}
    ends |= {name: their_ends(problem, name, work.n_paths) for name in problem.solvers}
    errors: dict[str, Any] = {name: partial(weak_error, truth, each) for name, each in ends.items()}
    if truth is None:
        trees = [their_ends(problem, name, 512, on_tree=True) for name in problem.solvers]
        errors = {name: partial(our_strong_error, problem, name) for name in problem.schemes}
        for name, tree in zip(problem.solvers, trees, strict=True):
            errors[name] = partial(their_strong_error, trees[0], tree)
    steps = {name: steps_for(work.error, error_at) for name, error_at in errors.items()}
    runners = {name: partial(ends[name], count) for name, count in steps.items()}
    seconds, _ = take_turns(runners, repeats, np.mean)
    warm = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    ours, theirs = ({n: warm[n] for n in names} for names in (problem.schemes, problem.solvers))
    return {
        "workload": work.name,
        "error": work.error,
        "steps": steps,
        "jaxsde_seconds": ours,
        "diffrax_seconds": theirs,
        "speedup": {"diffrax": min(theirs.values()) / min(ours.values())},
        "targets": {"diffrax": 2},
    }


def table(rows: list[dict[str, Any]]) -> str:
    def ranked(row: dict[str, Any], library: str) -> str:
        times = sorted(row[f"{library}_seconds"].items(), key=lambda pair: pair[1])
        return "; ".join(f"{name} {1e3 * t:,.0f} ({row['steps'][name]:,})" for name, t in times)

    def cells(row: dict[str, Any]) -> list[str]:
        timings = ranked(row, "jaxsde"), ranked(row, "diffrax")
        return [
            row["workload"],
            f"{row['error']:g}",
            *timings,
            verdicts(row["speedup"], row["targets"]),
        ]

    header = ["Noise and kind of error", "Error", "jaxsde", "diffrax", "Best against best (target)"]
    return markdown(header, [cells(row) for row in rows])


def memory() -> dict[str, tuple[str, dict[str, Any]]]:
    return {}
