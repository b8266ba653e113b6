"""The entry point, and the object whose methods give all results."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxsde.density import backward, forward, modes
from jaxsde.density.domain import Domain
from jaxsde.density.equation import Equation
from jaxsde.density.extent import field_and_grid
from jaxsde.density.field import Field
from jaxsde.density.grid import Grid
from jaxsde.density.plots import plot_density
from jaxsde.density.resolution import Resolver
from jaxsde.density.start import Start, read_density
from jaxsde.density.targets import Region, Targets
from jaxsde.model.sde import SDE
from jaxsde.numerics.arguments import finite_number, positive_number, real_array, whole_number
from jaxsde.numerics.arrays import is_traced, namespace
from jaxsde.numerics.host import checked
from jaxsde.numerics.keys import key_words
from jaxsde.numerics.machine import require_memory
from jaxsde.numerics.precision import standard_promotion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TOLERANCE, _DRIVEN_TOLERANCE = 1e-8, 1e-6
_MOST_MODES = 500


@standard_promotion()
def fokker_planck(
    model: SDE,
    grid: Grid | None = None,
    *,
    x0: ArrayLike | None = None,
    t_end: float | None = None,
    tolerance: float | None = None,
    grid_tolerance: float | None = 0.02,
) -> "FokkerPlanck":
    """The equation for the density of a model's state.

    Args:
        model: With a state of one to three components.
        grid: By default one that holds the stationary law.
        x0: Without a grid, a start that the chosen one must hold too.
        t_end: With `x0`, choose the grid for the density until then, not for the stationary law.
        tolerance: Of the error from stepping in time, as a share of the mass. The default is
            1e-8, or 1e-6 for a model that depends on time.
        grid_tolerance: Of the relative error from the size of the cells. A result that would
            miss it is computed on finer cells, or refused. None turns that check off.

    >>> import jaxsde as js
    >>> fp = js.fokker_planck(js.catalog.DoubleWell(), js.Grid((-3, 3, 400)))
    >>> print(f"{fp.mean_first_passage(-1.0, above=0.0):.1f}")
    18.4
    """
    if grid is None:
        field, grid = field_and_grid(model, x0, t_end)
    elif not isinstance(grid, Grid):
        raise ValueError(f"grid must be a Grid, such as Grid((-3, 3, 400)), not {grid!r}.")
    elif x0 is not None or t_end is not None:
        raise ValueError("`x0` and `t_end` serve to choose a grid. Give them or a grid, not both.")
    else:
        field = Field.of_model(model, grid.ndim)
    if tolerance is None:
        tolerance = _DRIVEN_TOLERANCE if field.uses_time else _TOLERANCE
    if not 1e-12 <= finite_number("tolerance", tolerance) <= 1e-2:
        raise ValueError(f"tolerance must lie between 1e-12 and 0.01, not {tolerance}.")
    if grid_tolerance is not None:
        grid_tolerance = positive_number("grid_tolerance", grid_tolerance)
    equation = Equation(field, Domain(grid), float(tolerance))
    if not field.uses_time:
        _ = equation.jumps  # So that a model that fails on this grid fails here.
    return FokkerPlanck(model, grid, float(tolerance), grid_tolerance, equation)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FokkerPlanck:
    """A model on a grid. Densities hold values at the cells' centers, and integrate to 1.

    Results are NumPy arrays in float64, or under `jit`, `vmap` and `grad`, JAX arrays. Where a
    method takes states `x0`, it takes any array of them, such as `grid.points`.
    """

    model: SDE
    grid: Grid
    tolerance: float
    grid_tolerance: float | None
    _equation: Equation

    def __repr__(self) -> str:
        return f"FokkerPlanck of {type(self.model).__name__} on {self.grid}"

    @property
    def generator(self) -> Any:
        """The sparse matrix `G`, a BCOO in the caller's precision, with `dp/dt = G @ p.ravel()`."""
        self._autonomous("one generator. Use `generator_at(t)`")
        return self.generator_at(0.0)

    @standard_promotion()
    def generator_at(self, t: float) -> Any:
        return self._from(t, "t").rates.to_sparse()

    @standard_promotion()
    def evolve(self, start: ArrayLike, times: ArrayLike, *, t0: float = 0.0) -> Any:
        """The density at each of the times, from a density or a state at `t0`."""
        elapsed, shaped = self._elapsed(times, t0)
        begun = Start.read(start, self.grid)
        return shaped(forward.evolve(self._resolve, self._from(t0), begun, elapsed))

    @standard_promotion()
    def transition_density(
        self, x: ArrayLike, x0: ArrayLike, times: ArrayLike, *, t0: float = 0.0
    ) -> Any:
        """The density at the states `x` at each of the times, from the one state `x0` at `t0`."""
        values = self.grid.interpolate(self.evolve(x0, times, t0=t0), x)
        return namespace(values).maximum(values, 0)

    @standard_promotion()
    def stationary(self) -> Any:
        """The density that does not change."""
        equation = self._autonomous("a stationary law. Use `evolve`")
        if self.grid.absorbs:
            raise ValueError(
                "With an absorbing side there is no stationary law. The law of the paths that "
                "survive is proportional to `eigenfunctions(1)[0]`."
            )
        return forward.stationary(self._resolve, equation)

    @standard_promotion()
    def current(self, density: ArrayLike | None = None, *, t: float = 0.0) -> Any:
        """The flux of a density, by default the stationary one, shaped as `grid.points`."""
        given = self.stationary() if density is None else read_density(density, self.grid)
        parts = self._from(t, "t").current(given)
        return parts[0] if self.grid.ndim == 1 else namespace(*parts).stack(parts, axis=-1)

    @standard_promotion()
    def expectation(
        self, function: Callable[[Any], Any], x0: ArrayLike, times: ArrayLike, *, t0: float = 0.0
    ) -> Any:
        """The mean of `function(X(t))` for each time and start. Absorbed paths count as zero."""
        elapsed, shaped = self._elapsed(times, t0)
        field, starts = Field.of_function("function", function, self.grid.ndim), self._starts(x0)
        return shaped(backward.expectation(self._resolve, self._from(t0), field, starts, elapsed))

    @standard_promotion()
    def mean_first_passage(
        self,
        x0: ArrayLike,
        *,
        below: float | None = None,
        above: float | None = None,
        axis: int = 0,
        region: Region | None = None,
    ) -> Any:
        """The mean time from each start until the first target is reached.

        The targets are the levels on the given axis, the states where `region(x)` is true, and
        the grid's absorbing sides.
        """
        equation = self._autonomous("a mean passage time. Integrate its `survival` curve")
        targets = Targets.read(self.grid, below, above, axis, region=region)
        starts = self._starts(x0)
        return backward.mean_first_passage(self._resolve, targets.absorbing(equation), starts)

    @standard_promotion()
    def survival(
        self,
        start: ArrayLike,
        times: ArrayLike,
        *,
        below: float | None = None,
        above: float | None = None,
        axis: int = 0,
        region: Region | None = None,
        t0: float = 0.0,
    ) -> Any:
        """The chance at each time that no target has been reached, from a density or a state."""
        elapsed, shaped = self._elapsed(times, t0)
        targets = Targets.read(self.grid, below, above, axis, region=region)
        equation, begun = targets.absorbing(self._from(t0)), Start.read(start, self.grid)
        return shaped(forward.survival(self._resolve, equation, begun, elapsed))

    @standard_promotion()
    def committor(
        self,
        x0: ArrayLike,
        *,
        below: float | None = None,
        above: float | None = None,
        axis: int = 0,
        reach: Region | None = None,
        avoid: Region | None = None,
    ) -> Any:
        """The chance from each start that the first target met is `above` or `reach`.

        The others are `below`, `avoid` and the grid's absorbing sides.
        """
        equation = self._autonomous("a committor")
        if above is None and reach is None:
            raise ValueError("A committor needs a target to reach: `above` or `reach`.")
        targets = Targets.read(self.grid, below, above, axis, reach=reach, avoid=avoid)
        starts = self._starts(x0)
        return backward.committor(self._resolve, targets.absorbing(equation), targets, starts)

    def eigenvalues(self, count: int) -> np.ndarray:
        """The generator's, by falling real part. They are complex only if some mode oscillates."""
        return modes.eigenvalues(self._resolve, *self._for_modes(count))[0]

    def eigenfunctions(self, count: int, *, backward: bool = False) -> np.ndarray:
        """A row for each eigenvalue, with a peak of 1: modes of densities, or of observables."""
        return modes.eigenfunctions(self._resolve, *self._for_modes(count), backward)

    def sample(self, n: int, density: ArrayLike | None = None, *, key: Any) -> np.ndarray:
        """States drawn from a density, by default the stationary one, and uniform within a cell."""
        n, words, grid = whole_number("n", n, 1), key_words(key), self.grid
        given = self.stationary() if density is None else read_density(density, grid)
        _require_concrete("sample", given, words)
        require_memory(8 * n * (2 + 3 * grid.ndim), f"A sample of {n:,}", "Draw fewer.")
        random, weights = np.random.default_rng(np.asarray(words)), np.maximum(given, 0).ravel()
        cells = random.choice(grid.size, n, p=weights / weights.sum())
        within = (random.random((n, grid.ndim)) - 0.5) * grid.spacing
        states = grid.centers.reshape(-1, grid.ndim)[cells] + within
        return states[:, 0] if grid.ndim == 1 else states

    def plot(
        self, density: ArrayLike | None = None, ax: "Axes | None" = None, *, ensemble: Any = None
    ) -> "Axes":
        """Draw a density, by default the stationary one. Of three axes it shows the first two.

        `ensemble` adds the histogram of an array of states or of a run's final ones. With one
        axis, it may also be the result of a `Histogram`, and there may be several densities.
        """
        return plot_density(
            self.grid, self.stationary() if density is None else density, ensemble, ax
        )

    @property
    def _resolve(self) -> Resolver:
        return Resolver(self.grid, self.grid_tolerance or np.inf)

    def _from(self, t: Any, name: str = "t0") -> Equation:
        return self._equation.starting_at(finite_number(name, t))

    def _starts(self, x0: Any) -> Any:
        return self.grid.read_states("x0", x0)

    def _autonomous(self, lacking: str) -> Equation:
        if self._equation.field.uses_time:
            raise ValueError(f"The model depends on time, so it does not have {lacking}.")
        return self._equation

    def _for_modes(self, count: Any) -> tuple[Equation, int]:
        equation = self._autonomous("eigenvalues")
        _require_concrete("The spectrum", equation.field)
        return equation, whole_number("count", count, 1, min(self.grid.size, _MOST_MODES))

    def _elapsed(self, times: Any, t0: Any) -> tuple[Any, Callable[[Any], Any]]:
        """The spans since `t0` as a vector, and a function that gives results the times' shape."""
        times, t0 = real_array("times", times), finite_number("t0", t0)
        if not times.size:
            raise ValueError("times is empty.")
        if self._equation.field.uses_time:
            _require_concrete("For a model that depends on time, `times`", times)

        def check(elapsed: np.ndarray) -> None:
            if not (is_fine := np.isfinite(elapsed) & (elapsed >= 0)).all():
                bad = elapsed[~is_fine][0] + t0
                raise ValueError(
                    f"times must be finite and not before t0 = {t0:g}, unlike {bad:g}."
                )

        elapsed = times.ravel() - t0
        return checked(elapsed, check, elapsed), lambda x: x.reshape(times.shape + x.shape[1:])[()]


def _require_concrete(subject: str, *values: Any) -> None:
    if is_traced(values):
        raise ValueError(f"{subject} cannot be traced by jit, vmap or grad.")
