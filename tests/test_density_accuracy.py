"""Results of the Fokker-Planck equation against closed forms, and their order in the cell size."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm
from scipy.special import exprel

import jaxsde as js
from jaxsde import catalog
from tests.densities import (
    SPIRAL,
    SPIRAL_COVARIANCE,
    assert_second_order,
    dense_generator,
    distance,
    gaussian,
    mean_and_covariance,
    unchecked,
)
from tests.reference import assert_within

WELL = catalog.DoubleWell()
TRANSITIONS = {  # The model, the box, the start, the time and three states.
    "OU": (catalog.OU(1.5, 0.5, 0.8), (-3, 5), 2.0, 0.7, [0.5, 1, 1.5]),
    "GBM": (catalog.GBM(0.1, 0.3), (0, 10), 1.0, 2.0, [0.8, 1.2, 2]),
    "CIR": (catalog.CIR(2.0, 1.0, 0.5), (0, 3), 0.3, 0.5, [0.4, 0.7, 1.1]),
}
DENSITIES = {
    "OU": [0.441731080229, 0.920506413594, 0.504588314702],
    "GBM": [0.863564753165, 0.772294144071, 0.182811562005],
    "CIR": [0.308666096314, 2.2276027812, 0.343676812885],
}


@pytest.mark.parametrize("name", TRANSITIONS)
def test_transition_densities(name):
    (model, box, x0, t, x), exact = TRANSITIONS[name], DENSITIES[name]

    def error(n):
        return js.fokker_planck(model, js.Grid((*box, n))).transition_density(x, x0, t) - exact

    assert_second_order(error, 200, below=1e-3)


def test_double_well_moment():
    fp = js.fokker_planck(WELL, js.Grid((-3, 3, 100)))
    moment = fp.grid.integrate(fp.grid.points**2 * fp.stationary())
    assert moment == pytest.approx(0.852136152178, rel=1e-10)
    assert abs(fp.current()).max() < 1e-13


@pytest.mark.parametrize(
    ("result", "exact"),
    [
        (lambda fp: fp.mean_first_passage(-1.0, above=0.0), 18.4261584524),
        (lambda fp: fp.mean_first_passage(1.0, below=-1.0), 41.0342802687),
        (lambda fp: fp.mean_first_passage(-1.0, region=lambda x: x > 1), 41.0342802687),
        (lambda fp: fp.eigenvalues(3)[1:], [-0.0568183252522, -1.01956997294]),
    ],
)
def test_double_well_passage_and_spectrum(result, exact):
    def error(n):
        return result(js.fokker_planck(WELL, js.Grid((-3, 3, n)))) / exact - 1

    assert_second_order(error, 200, below=2e-4)


@pytest.mark.parametrize("grid", [js.Grid((-5, 60, 2000)), None])
def test_median_under_heavy_tails(grid):
    fp = js.fokker_planck(js.SDE(lambda x: 5 - 2 * x, lambda x: 0.5 + x**2 / 4), grid)
    below = np.cumsum(fp.stationary()) * fp.grid.cell_volume
    assert np.interp(0.5, below, fp.grid.edges[0][1:]) == pytest.approx(2.14092811401, abs=2e-4)


def test_covariance_without_reversibility():
    def error(n):
        fp = js.fokker_planck(SPIRAL, js.Grid((-4, 4, n), (-2.5, 2.5, n)))
        return mean_and_covariance(fp.grid, fp.stationary())[1] - SPIRAL_COVARIANCE

    assert_second_order(error, 64, below=4e-3)


def test_current_without_reversibility():
    fp = js.fokker_planck(SPIRAL, js.Grid((-4, 4, 128), (-2.5, 2.5, 128)))
    a, b = SPIRAL.params["A"], SPIRAL.params["B"]
    velocity = fp.grid.points @ (b @ b.T / 2 @ np.linalg.inv(SPIRAL_COVARIANCE) - a).T
    exact = velocity * gaussian(fp.grid, 0, SPIRAL_COVARIANCE)[..., None]
    assert abs(fp.current() - exact).max() < 0.01 * abs(exact).max()


def test_kramers_oscillator():
    points, exact = [[1, 0], [0, 0], [0.5, 0.5]], [0.404251691784, 0.148715886466, 0.139705646394]

    def error(n):
        fp = js.fokker_planck(catalog.KramersOscillator(), js.Grid((-2.5, 2.5, n), (-3, 3, n)))
        density = fp.stationary()
        assert density.min() >= 0
        moment = mean_and_covariance(fp.grid, density)[1][0, 0]
        return np.append(fp.grid.interpolate(density, points) - exact, moment - 0.832745487128)

    assert_second_order(error, 64, below=1.5e-3)


def test_velocity_in_a_tilted_periodic_potential():
    def error(n):
        grid = js.Grid((0, 2 * np.pi, n), boundary="periodic")
        current = js.fokker_planck(js.SDE(lambda x: 0.8 - jnp.sin(x), 1.0), grid).current()
        assert np.ptp(current) < 1e-12
        return grid.integrate(current) - 0.419115340265

    assert_second_order(error, 100, below=3e-5)


def test_brownian_passage():
    fp = js.fokker_planck(catalog.Wiener(0.5), js.Grid((-14, 2, 800)))
    assert fp.mean_first_passage(0.0, above=1.0) == pytest.approx(2, rel=1e-4)
    assert fp.survival(0.0, 1.5, above=1.0) == pytest.approx(1 - 0.627133729544, abs=1e-4)
    assert fp.mean_first_passage([1.0, 1.5], above=1.0).tolist() == [0, 0]
    assert fp.survival(1.5, [0, 1], above=1.0).tolist() == [0, 0]


def test_absorbing_sides():
    fp = js.fokker_planck(catalog.Wiener(), js.Grid((0, 1, 200), boundary="absorbing"))
    x = fp.grid.points
    np.testing.assert_allclose(fp.mean_first_passage(x), x * (1 - x), atol=1e-5)
    np.testing.assert_allclose(fp.eigenvalues(2), -np.array([1, 4]) * np.pi**2 / 2, rtol=1e-4)
    mode = np.sin(np.pi * x)
    np.testing.assert_allclose(fp.eigenfunctions(1)[0], mode, atol=1e-4)
    np.testing.assert_allclose(fp.evolve(mode, 0.2), mode * np.exp(-(np.pi**2) / 10), atol=1e-4)
    assert fp.survival(mode, 0.2) == pytest.approx(np.exp(-(np.pi**2) / 10), rel=1e-4)


def test_committor():
    def scale(x):
        return quad(lambda y: np.exp((y**4 / 4 - y**2 / 2) / 0.125), -1, x)[0]

    fp, x = js.fokker_planck(WELL, js.Grid((-3, 3, 400))), [-2, -0.5, 0.1, 0.8, 2]
    exact = np.clip([scale(each) / scale(1) for each in x], 0, 1)
    np.testing.assert_allclose(fp.committor(x, below=-1, above=1), exact, atol=1e-4)
    found = fp.committor(x, avoid=lambda x: x < -1, reach=lambda x: x > 1)
    np.testing.assert_allclose(found, exact, atol=1e-4)


def test_exit_from_a_disk_under_correlated_noise():
    model = js.SDE(0.0, [[1.0, 0.0], [0.5, 0.8]])  # The mean of |X|² grows at the rate 1.89.
    starts = np.array([[0, 0], [0.3, -0.4]])

    def error(n):
        fp = unchecked(model, (-1.1, 1.1, n), (-1.1, 1.1, n))
        times = fp.mean_first_passage(starts, region=lambda x: x @ x > 1)
        return times - (1 - np.sum(starts**2, axis=1)) / 1.89

    # The error jumps about with where the circle cuts the cells, so take a longer step.
    assert_second_order(error, 20, below=2e-4, ratio=4)


def test_walls_under_correlated_noise():
    d2, slope = np.array([[0.5, 0.3], [0.3, 0.5]]), np.array([1.0, -2.0])
    model = js.SDE(d2 @ slope, np.linalg.cholesky(2 * d2))

    def error(n):
        fp = unchecked(model, (0, 1, n), (0, 1.2, n))
        exact = np.exp(fp.grid.points @ slope)
        return distance(fp.grid, fp.stationary(), exact / fp.grid.integrate(exact))

    assert_second_order(error, 24, below=5e-4)


def test_strong_correlation_on_unequal_cells():
    model = catalog.VectorOU(np.eye(2), [[1.0, 0.0], [-0.9, 0.44]])

    def error(n):
        fp = unchecked(model, (-4, 4, 2 * n), (-4, 4, n))
        density = fp.stationary()
        assert density.min() >= 0
        return distance(fp.grid, density, gaussian(fp.grid, 0, model.stationary_covariance()))

    assert_second_order(error, 50, below=0.02)


def test_expectations_by_the_backward_equation():
    model, starts, times = catalog.OU(1.5, 0.5, 0.8), np.array([2.0, -1.0]), np.array([0, 0.7])
    fp = js.fokker_planck(model, js.Grid((-3, 5, 400)))
    exact = model.mean(starts, times[:, None]) ** 2 + model.variance(starts, times[:, None])
    np.testing.assert_allclose(fp.expectation(lambda x: x**2, starts, times), exact, rtol=1e-3)


def test_repeated_eigenvalues_and_their_functions():
    fp = js.fokker_planck(catalog.OU(), js.Grid((-4, 4, 64), (-4, 4, 64)))
    np.testing.assert_allclose(fp.eigenvalues(6), [0, -1, -1, -2, -2, -2], rtol=0.01)
    line = js.fokker_planck(catalog.OU(), js.Grid((-5, 5, 200)))
    x = line.grid.points
    density, observable = (line.eigenfunctions(2, backward=way)[1] for way in (False, True))
    assert abs(np.corrcoef(density, x * np.exp(-(x**2)))[0, 1]) > 1 - 1e-6
    assert abs(np.corrcoef(observable[40:-40], x[40:-40])[0, 1]) > 1 - 1e-6


def test_slow_modes_that_oscillate_fast_are_found():
    ring_and_decay = js.SDE(lambda x: jnp.array([5.0, -x[1]]), jnp.array([0.5, 1.0]))
    grid = js.Grid((0, 2 * np.pi, 40), (-4, 4, 12), boundary=["periodic", None])
    fp = js.fokker_planck(ring_and_decay, grid, grid_tolerance=None)
    exact = np.linalg.eigvals(dense_generator(fp))
    found = fp.eigenvalues(3)
    np.testing.assert_allclose(found.real, np.sort(exact.real)[:-4:-1], atol=1e-8)
    assert found[1].imag > 4


def test_coefficients_that_change_in_time():
    def rate(t):
        return 1 + jnp.where(t > 1.4, 2.0, 0.0)

    model = js.SDE(lambda x, t: 2 * jnp.sin(3 * t) - rate(t) * x, lambda x, t: 1 + t / 4)

    def moments(t, state):
        k = 1 + 2 * (t > 1.4)
        return [2 * np.sin(3 * t) - k * state[0], (1 + t / 4) ** 2 - 2 * k * state[1]]

    mean, variance = solve_ivp(moments, (1, 2), [0.5, 0], rtol=1e-10, atol=1e-12).y[:, -1]
    fp = js.fokker_planck(model, js.Grid((-4, 4, 200)))
    exact = stats.norm.pdf(fp.grid.points, mean, variance**0.5)
    assert distance(fp.grid, fp.evolve(0.5, 2.0, t0=1.0), exact) < 3e-3
    assert fp.expectation(lambda x: x, 0.5, 2.0, t0=1.0) == pytest.approx(mean, abs=2e-3)


@pytest.mark.parametrize(
    ("tolerance", "others"),
    [(1e-6, []), (1e-4, [(0, 1, 2)]), pytest.param(1e-7, [(0, 1, 2)], marks=pytest.mark.long)],
    ids=["implicit", "exponential", "exponential and tight"],
)
def test_driven_steps_meet_their_tolerance(tolerance, others):
    model = js.SDE(lambda x, t: 3 * jnp.sin(9 * t) * jnp.exp(-t) - 8 * x, 3.0)
    fp = unchecked(model, (-4, 4, 30), *others, tolerance=tolerance)
    line, h = js.Grid((-4, 4, 30)), 8 / 30

    def change(t, p):
        w = (3 * np.sin(9 * t) * np.exp(-t) - 8 * line.edges[0][1:-1]) * h / 4.5
        flux = 4.5 / h**2 * (p[:-1] / exprel(-w) - p[1:] / exprel(w))
        return -np.diff(flux, prepend=0, append=0)

    start = gaussian(fp.grid, 1.0, 0.2)
    first, found = (fp.grid.marginal(each, 0) for each in (start, fp.evolve(start, [0.7, 2])))
    exact = solve_ivp(change, (0, 2), first, "DOP853", [0.7, 2], rtol=1e-11, atol=1e-13).y.T
    assert distance(line, found, exact).max() < tolerance


@pytest.mark.parametrize("d", [1, pytest.param(2, marks=pytest.mark.long)])
def test_stiff_driving(d):
    model = js.SDE(lambda x, t: 1e6 * (jnp.sin(t) - x), 700.0)
    fp = js.fokker_planck(model, js.Grid(*[(-3, 4, 50)] * d))
    start, exact = (gaussian(fp.grid, mean, 0.245) for mean in (0, np.sin(1 - 1e-6)))
    assert distance(fp.grid, fp.evolve(start, 1.0), exact) < 1e-6


@pytest.mark.parametrize("d", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_short_pulse_is_not_stepped_over(d):
    model = js.SDE(lambda x, t: jnp.where(abs(t - 3.36) < 0.01, 5.0, 0.0), 0.3)
    fp = js.fokker_planck(model, js.Grid(*[(-5, 5, 100)] * d), tolerance=1e-4)
    mean, _ = mean_and_covariance(fp.grid, fp.evolve(gaussian(fp.grid, 0, 0.3), 10.0))
    np.testing.assert_allclose(mean, 0.1, atol=1e-3)


@pytest.mark.long
def test_times_that_are_whole_periods_apart():
    model = js.SDE(lambda x, t: jnp.cos(2 * np.pi * t) - x / 10, 0.3)
    fp = unchecked(model, (-4, 4, 40), (-4, 4, 4), tolerance=1e-3)
    densities = fp.evolve(gaussian(fp.grid, 0, 0.5), np.arange(25) * 4.0)
    assert abs(mean_and_covariance(fp.grid, densities[-1])[0][0]) < 0.01  # Unless it is aliased.


def test_samples():
    fp = js.fokker_planck(SPIRAL, js.Grid((-4, 4, 128), (-2.5, 2.5, 128)))
    states = fp.sample(20_000, gaussian(fp.grid, [1, 0], SPIRAL_COVARIANCE / 2), key=0)
    products = np.einsum("ni,nj->nij", states - [1, 0], states - [1, 0])
    assert_within(products.mean(axis=0), SPIRAL_COVARIANCE / 2, stats.sem(products))
    line = js.fokker_planck(catalog.OU())
    assert stats.kstest(line.sample(5000, key=1), stats.norm(0, 0.5**0.5).cdf).pvalue > 1e-3
    assert np.array_equal(line.sample(5, key=2), line.sample(5, key=2))


@pytest.mark.long
def test_three_axes():
    model = catalog.VectorOU(2 * np.eye(3) + np.eye(3, k=1), np.eye(3) + 0.3 * np.eye(3, k=-1))
    start, mean = 0.1 * np.eye(3), np.array([0.5, 0.0, -0.5])
    decay = expm(-0.4 * model.params["A"])

    def errors(n):
        fp = unchecked(model, *[(-2.5, 2.5, n)] * 3)
        later = gaussian(fp.grid, decay @ mean, decay @ start @ decay.T + model.covariance(0.4))
        final = gaussian(fp.grid, 0, model.stationary_covariance())
        evolved = fp.evolve(gaussian(fp.grid, mean, start), 0.4)
        return distance(fp.grid, evolved, later), distance(fp.grid, fp.stationary(), final)

    assert_second_order(lambda n: errors(n)[0], 24, below=0.02)
    assert_second_order(lambda n: errors(n)[1], 24, below=0.02)
    ball = js.fokker_planck(catalog.Wiener(), js.Grid(*[(-1.1, 1.1, 24)] * 3))
    exit_time = ball.mean_first_passage([0, 0, 0], region=lambda x: x @ x > 1)
    assert exit_time == pytest.approx(1 / 3, rel=5e-3)


@pytest.mark.long
def test_heston_call():
    model, x0 = catalog.Heston(), [100, 0.04]
    fp = js.fokker_planck(model, js.Grid((0, 300, 300), (0, 0.4, 400)))
    payoff = fp.expectation(lambda x: jnp.maximum(x[0] - 100, 0), x0, 1.0)
    assert np.exp(-0.03) * payoff == pytest.approx(9.24252107396, rel=2e-3)


@pytest.mark.long
def test_passage_with_inertia_agrees_with_an_ensemble():
    model, x0, dt = catalog.KramersOscillator(), np.array([-1.0, 0.0]), 0.002
    fp = js.fokker_planck(model, js.Grid((-2.5, 2.5, 160), (-3, 3, 160)))
    run = js.simulate(model, x0, 6.0, dt, n_paths=40_000, key=0, record=js.Paths(every=10))
    stayed = np.asarray(run.x[..., 0]).max(axis=0) < 0
    assert_within(stayed.mean(), fp.survival(x0, 6.0, above=0.0), stats.sem(stayed))
    times = np.linspace(0, 200, 401)
    area = np.trapezoid(fp.survival(x0, times, above=0.0), times)
    assert fp.mean_first_passage(x0, above=0.0) == pytest.approx(area, rel=1e-3)
