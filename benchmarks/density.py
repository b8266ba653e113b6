"""The Fokker-Planck equation beside SciPy. As a program, it times one first call."""

import dataclasses
import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.integrate import solve_ivp
from scipy.sparse.linalg import eigs, expm_multiply, spsolve
from scipy.special import exprel

import jaxsde as js
from benchmarks.timing import cost_of, markdown, print_cost, take_turns, verdicts

UNIT = "Milliseconds"
PEER_PACKAGES = ("scipy",)

MODELS = {
    "wells": js.SDE(lambda x: x - x**3, 0.5),
    "drift": js.SDE(lambda x: -x, 0.02**0.5),
    "spiral": js.catalog.VectorOU([[3.0, -2.0], [1.0, 3.0]], [[1.0, 0.0], [0.5, 1.0]]),
    "cascade": js.catalog.VectorOU(2 * np.eye(3) + np.eye(3, k=1)),
    "driven": js.SDE(lambda x, t: jnp.sin(10 * t) - 3 * x, 1.0),
    "oscillator": js.catalog.KramersOscillator(),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """On cells between -3 and 3, and to t = 1 from a Gaussian with the given center and width."""

    name: str
    model: str
    cells: tuple[int, ...]
    task: str = "evolve"
    target: float = 2
    start: tuple[float, float] = (-1.0, 0.2)
    n_times: int = 1
    error: float = 1e-8
    grid_tolerance: float | None = 0.02


WORKLOADS = [
    Workload("double well to t = 1", "wells", (2000,), target=100),
    Workload("double well, few cells", "wells", (200,)),
    Workload("double wells in 2-D", "wells", (256, 256), target=20),
    Workload("drift dominates", "drift", (2000,), start=(2.0, 0.05)),
    Workload("Kramers oscillator", "oscillator", (256, 256), start=(0.5, 0.2)),
    Workload("100 times", "wells", (2000,), n_times=100),
    Workload("100 times in 2-D", "wells", (256, 256), n_times=100),
    Workload("linear in 3-D", "cascade", (64, 64, 64), start=(-0.5, 0.4)),
    Workload("drift that changes in time", "driven", (400,), "driven", error=1e-6),
    Workload("stationary", "wells", (2000,), "stationary"),
    Workload("stationary in 2-D", "wells", (256, 256), "stationary"),
    Workload("stationary, not reversible", "spiral", (256, 256), "stationary"),
    Workload("stationary oscillator", "oscillator", (256, 256), "stationary"),
    Workload("stationary in 3-D", "cascade", (32, 32, 32), "stationary", grid_tolerance=None),
    Workload("three eigenvalues", "wells", (2000,), "eigenvalues"),
    Workload("three eigenvalues in 2-D", "spiral", (128, 128), "eigenvalues"),
]


def shrunk(work: Workload) -> Workload:
    cells = tuple(n // 4 for n in work.cells)
    return dataclasses.replace(work, cells=cells, grid_tolerance=None)


def runners_of(work: Workload) -> dict[str, Callable[[], np.ndarray]]:
    """Both libraries start from a finished generator. The last runner builds its own as well."""
    grid = js.Grid(*[(-3, 3, n) for n in work.cells])
    center, width = work.start
    p0 = np.exp(-np.sum((grid.centers - center) ** 2, axis=-1) / (2 * width**2))
    p0 /= grid.integrate(p0)
    times = np.linspace(0, 1, work.n_times + 1)[1:]

    def equation() -> js.FokkerPlanck:
        return js.fokker_planck(MODELS[work.model], grid, grid_tolerance=work.grid_tolerance)

    @functools.cache
    def generator() -> sparse.sparray:
        with jax.enable_x64(True):
            matrix = equation().generator
        found = sparse.coo_array((np.array(matrix.data), np.array(matrix.indices).T))
        return found.tocsr() if work.task == "evolve" else found.tocsc()

    def evolved() -> np.ndarray:
        if work.n_times == 1:
            return expm_multiply(generator(), p0.ravel())
        return expm_multiply(generator(), p0.ravel(), times[0], 1, work.n_times)

    def driven() -> np.ndarray:
        (h,), faces = grid.spacing, grid.edges[0][1:-1]

        def rates(t: float) -> tuple[np.ndarray, np.ndarray]:
            w = (np.sin(10 * t) - 3 * faces) * h / 0.5
            return 0.5 / h**2 / exprel(-w), 0.5 / h**2 / exprel(w)

        def change(t: float, p: np.ndarray) -> np.ndarray:
            up, down = rates(t)
            return -np.diff(up * p[:-1] - down * p[1:], prepend=0, append=0)

        def jacobian(t: float, p: np.ndarray) -> sparse.sparray:
            up, down = rates(t)
            diagonals = [up, -np.append(up, 0) - np.append(0, down), down]
            return sparse.diags_array(diagonals, offsets=[-1, 0, 1], format="csc")

        tolerances = {"rtol": work.error / 2, "atol": work.error / 2 * p0.mean()}
        return solve_ivp(change, (0, 1), p0, "Radau", jac=jacobian, **tolerances).y[:, -1]

    def stationary() -> np.ndarray:
        # Pinning one cell keeps the matrix sparse, and this ordering is SuperLU's best for it.
        pin = np.zeros(grid.shape)
        pin[tuple(n // 2 for n in grid.shape)] = 1
        matrix = sparse.diags_array(pin.ravel(), format="csc") - generator()
        found = spsolve(matrix, pin.ravel(), permc_spec="MMD_AT_PLUS_A")
        return found / found.sum() / grid.cell_volume

    def eigenvalues() -> np.ndarray:
        return np.sort(eigs(generator(), 3, sigma=0.01, return_eigenvectors=False).real)[::-1]

    own, peer = {
        "evolve": (lambda fp: fp.evolve(p0, times), evolved),
        "driven": (lambda fp: fp.evolve(p0, times), driven),
        "stationary": (lambda fp: fp.stationary(), stationary),
        "eigenvalues": (lambda fp: fp.eigenvalues(3).real, eigenvalues),
    }[work.task]
    built = functools.cache(equation)
    return {
        "SciPy": peer,
        "jaxsde": lambda: own(built()),
        "from the model": lambda: own(equation()),
    }


def measure(work: Workload, repeats: int) -> dict[str, Any]:
    runners = {name: lambda _, run=run: run() for name, run in runners_of(work).items()}
    seconds, results = take_turns(runners, repeats, lambda x: np.reshape(x, (work.n_times, -1)))
    own, peer = results["jaxsde"], results["SciPy"]
    error = float((abs(own - peer).sum(axis=1) / abs(peer).sum(axis=1)).max())
    # On coarse cells the ripples that jaxsde cuts off are larger than that.
    if work.grid_tolerance and not error < work.error:
        raise SystemExit(f"{work.name}: the results differ by {error:.1e}.")
    warm = {name: statistics.median(each[1:]) for name, each in seconds.items()}
    return dataclasses.asdict(work) | {
        "seconds": warm,
        "first_call_seconds": cost_of(__name__, work.name, str(work in WORKLOADS))["seconds"],
        "l1_difference": error,
        "speedup": {"SciPy": warm["SciPy"] / warm["jaxsde"]},
        "targets": {"SciPy": work.target},
    }


def table(rows: list[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[str]:
        return [
            row["name"],
            " × ".join(f"{n:,}" for n in row["cells"]),
            *(f"{seconds * 1e3:,.1f}" for seconds in row["seconds"].values()),
            verdicts(row["speedup"], row["targets"]),
            f"{row['l1_difference']:.0e}",
            f"{row['first_call_seconds']:.2f} s",
        ]

    header = ["Work", "Cells", *rows[0]["seconds"], "Speed-up (target)", "Error", "First call"]
    return markdown(header, [cells(row) for row in rows])


def memory() -> dict[str, tuple[str, dict[str, Any]]]:
    return {"three_axes": ("A density on 64³ cells", cost_of(__name__, "linear in 3-D", "True"))}


if __name__ == "__main__":
    name, is_whole = sys.argv[1:]
    chosen = next(work for work in WORKLOADS if work.name == name)
    run = runners_of(chosen if is_whole == "True" else shrunk(chosen))["jaxsde"]
    started = time.perf_counter()
    run()
    print_cost(started)
