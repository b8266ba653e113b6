"""Inputs on which a Fokker-Planck solver goes wrong without a word, and bad input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

import jaxsde as js
from jaxsde import catalog
from tests.densities import dense_generator, distance, gaussian, mean_and_covariance, unchecked

OU = catalog.OU()
DEEP_WELLS = catalog.DoubleWell(sigma=0.1)
DRIVEN = js.SDE(lambda x, t: jnp.sin(t) - x, 1.0)
LINE = js.Grid((-4, 4, 100))


def test_coarse_cells_give_the_true_variance_from_a_point():
    fp = js.fokker_planck(catalog.OU(sigma=0.02**0.5), js.Grid((-2, 2, 40)))
    density = fp.evolve(1.5, 0.5)
    assert density.min() >= 0
    assert fp.grid.integrate(density) == pytest.approx(1, abs=1e-10)
    variance = mean_and_covariance(fp.grid, density)[1].item()
    assert variance == pytest.approx(0.01 * (1 - np.exp(-1)), rel=0.02)


def test_cells_too_coarse_to_hold_the_density_name_enough():
    model = catalog.OU(sigma=0.06)
    with pytest.raises(js.CoarseGridError, match=r"needs about [\d,]+ cells") as caught:
        js.fokker_planck(model, js.Grid((-2, 2, 40))).evolve(1.5, 0.5)
    fp = js.fokker_planck(model, caught.value.grid)
    assert distance(fp.grid, fp.evolve(1.5, 0.5), model.density(fp.grid.points, 1.5, 0.5)) < 0.02


def test_a_tighter_grid_tolerance_is_met():
    fp = js.fokker_planck(catalog.DoubleWell(), js.Grid((-3, 3, 100)), grid_tolerance=1e-6)
    assert fp.mean_first_passage(-1.0, above=0.0) == pytest.approx(18.4261584524, rel=1e-6)
    assert fp.eigenvalues(2)[1] == pytest.approx(-0.0568183252522, rel=1e-6)


def test_two_states_with_huge_rates():
    fp = js.fokker_planck(js.SDE(0.0, 2e5**0.5), js.Grid((0, 1, 2), boundary="reflecting"))
    np.testing.assert_allclose(dense_generator(fp), 4e5 * np.array([[-1, 1], [1, -1]]))
    np.testing.assert_allclose(fp.evolve([2.0, 0.0], 1.0) / 2, 0.5, rtol=1e-10)


def test_deep_wells_share_the_mass():
    fp = js.fokker_planck(DEEP_WELLS, js.Grid((-3, 3, 400)))
    density = fp.stationary()
    assert density.min() >= 0
    assert fp.grid.integrate(density * (fp.grid.points > 0)) == pytest.approx(0.5, abs=1e-10)


def test_deep_wells_share_the_mass_without_reversibility():
    def drift(x):
        return jnp.array([x[0] - x[0] ** 3, 0.2 * jnp.sin(x[1]) + 0.3])

    grid = js.Grid((-1.6, 1.9, 140), (0, 2 * np.pi, 12), boundary=[None, "periodic"])
    density = js.fokker_planck(js.SDE(drift, jnp.array([0.1, 1.0])), grid).stationary()
    assert grid.integrate(density * (grid.points[..., 0] > 0)) == pytest.approx(0.5, abs=1e-8)


def test_a_barrier_of_fifty_times_the_noise():
    fp = js.fokker_planck(DEEP_WELLS, js.Grid((-2, 2, 400)))
    kramers = np.pi / 2**0.5 * np.exp(50)  # Its own error is of the order of 1 / 50.
    passage, rate = fp.mean_first_passage(-1.0, above=0.0), -fp.eigenvalues(2)[1]
    assert passage == pytest.approx(kramers, rel=0.02)
    assert rate * passage == pytest.approx(1, rel=2e-3)
    times = np.array([1e3, 1e22, 1e40])
    crossed = fp.grid.integrate(fp.evolve(-1.0, times) * (fp.grid.points > 0))
    np.testing.assert_allclose(crossed, -np.expm1(-rate * times) / 2, atol=1e-8)


def test_noise_that_varies_between_walls():
    model = js.SDE(0.0, lambda x: jnp.sqrt(2 + 2 * x))
    fp = js.fokker_planck(model, js.Grid((0, 1, 100), boundary="reflecting"))
    np.testing.assert_allclose(fp.stationary(), 1 / (1 + fp.grid.points) / np.log(2), rtol=1e-5)


def test_a_component_without_noise():
    model = js.SDE(lambda x: jnp.array([x[1], -x[0] - x[1]]), jnp.array([0, 2**0.5]))
    fp = js.fokker_planck(model, js.Grid((-5, 5, 64), (-5, 5, 64)))
    for density in fp.stationary(), fp.evolve([1.0, 0.0], 1e6):
        assert density.min() >= 0
        assert distance(fp.grid, density, gaussian(fp.grid, 0, 1)) < 5e-3


def test_transport_without_any_noise():
    fp = js.fokker_planck(js.SDE(1.0, 0.0), js.Grid((0, 10, 200), boundary="periodic"))
    moved = fp.evolve(gaussian(fp.grid, 3, 0.25), 13.0)
    assert distance(fp.grid, moved, gaussian(fp.grid, 6, 0.25)) < 0.01


def test_a_density_that_is_infinite_at_zero():
    model = catalog.CIR(1.0, 0.04, 0.5)
    fp = js.fokker_planck(model, js.Grid((0, 2, 1000)))
    mean, variance = mean_and_covariance(fp.grid, fp.stationary())
    np.testing.assert_allclose([mean.item(), variance.item()], [0.04, 0.005], rtol=0.01)


def test_a_narrow_peak_near_zero_is_not_taken_for_that():
    fp = js.fokker_planck(catalog.CIR(sigma=0.06), js.Grid((0, 7, 38)))
    with pytest.raises(js.CoarseGridError, match=r"after a time of 0\.4"):
        fp.evolve(0.4, 0.4)


def test_a_peak_within_one_cell_is_refused_even_at_its_center():
    with pytest.raises(js.CoarseGridError, match="too narrow"):
        js.fokker_planck(OU, LINE).evolve(LINE.points[60], 1e-4)


def test_a_long_step_does_not_erase_a_lasting_oscillation():
    fp = unchecked(js.SDE(1.0, 0.003), (0, 1, 200), boundary="periodic")
    start = 1 + 1e-5 * np.cos(2 * np.pi * fp.grid.points)
    exact = expm(dense_generator(fp) * 30) @ start
    assert distance(fp.grid, exact, 1) > 1e-7
    with pytest.MonkeyPatch.context() as patch:  # Prefer the resolvent from the shortest steps.
        patch.setattr("jaxsde.markov.stages._SQUARED_TERMS_PER_JUMP", 1e5)
        assert distance(fp.grid, fp.evolve(start, 30.0), exact) < 1e-8


@settings(max_examples=25)
@given(st.floats(-2, 1), st.floats(-4, 12), st.integers(0, 2**32))
def test_evolution_keeps_mass_and_sign_at_any_drift_and_time(log_noise, log_time, seed):
    fp = unchecked(catalog.DoubleWell(sigma=10**log_noise), (-3, 3, 60))
    start = np.random.default_rng(seed).random(60) ** 20
    density = fp.evolve(start, 10**log_time)
    assert density.min() >= 0
    assert density.sum() == pytest.approx(start.sum(), rel=1e-9)
    if log_time < 3:
        exact = expm(dense_generator(fp) * 10**log_time) @ start
        assert abs(density - exact).sum() < 1e-8 * start.sum()


def test_strong_drift_from_far_out():
    fp = unchecked(catalog.DoubleWell(sigma=0.02**0.5), (-3, 3, 400))
    start, times = gaussian(fp.grid, 2.7, 0.002), np.linspace(0, 1, 21)
    step, exact = expm(dense_generator(fp) * times[1]), [start]
    for _ in times[1:]:
        exact.append(step @ exact[-1])
    assert distance(fp.grid, fp.evolve(start, times), exact).max() < 1e-8


@pytest.mark.parametrize(
    "call",
    [
        lambda fp: fp.stationary(),
        lambda fp: fp.evolve(0.5, 2.0),
        lambda fp: fp.mean_first_passage(0.0, above=1.0),
        lambda fp: fp.survival(0.0, 2.0, above=1.0),
        lambda fp: fp.expectation(lambda x: x, 0.0, 2.0),
        lambda fp: fp.eigenvalues(2),
    ],
)
def test_a_grid_that_cuts_off_probability_says_so(call):
    with pytest.warns(js.EdgeWarning, match=r"mass at its edge.* is [\d.]+% at -1\.") as caught:
        call(js.fokker_planck(OU, js.Grid((-1, 4, 100))))
    assert caught[0].filename == __file__


def test_a_side_that_is_struck_between_the_wanted_times():
    swing = js.SDE(lambda x, t: 6 * jnp.sin(t) - 3 * x, 0.5)
    with pytest.warns(js.EdgeWarning, match="at 1.5"):
        js.fokker_planck(swing, js.Grid((-2, 1.5, 120)), tolerance=1e-3).evolve(0.0, 3.5)


@pytest.mark.parametrize(
    "model",
    [
        catalog.OU(1.0, 101_325.0, 1e-3),
        catalog.OU(1e-3, 0.0, 1e7),
        catalog.OU(1e6, 0.0, 1e-4),
        DEEP_WELLS,
        catalog.CIR(),
        pytest.param(catalog.KramersOscillator(), marks=pytest.mark.long),
    ],
)
def test_the_chosen_grid_holds_the_law_in_any_units(model):
    fp = js.fokker_planck(model)
    exact = model.stationary_density(fp.grid.points)
    assert fp.grid.integrate(exact) == pytest.approx(1, abs=1e-6)
    assert distance(fp.grid, fp.stationary(), exact) < (1e-5 if fp.grid.ndim == 1 else 5e-3)


def test_the_chosen_grid_finds_distant_wells_and_follows_a_start():
    fp = js.fokker_planck(js.SDE(lambda x: -x * (x - 5) * (x - 10), 1.0))
    assert fp.grid.integrate(fp.grid.points * fp.stationary()) == pytest.approx(5)
    model = catalog.GBM()
    fp = js.fokker_planck(model, x0=50.0, t_end=2.0)
    assert distance(fp.grid, fp.evolve(50.0, 2.0), model.density(fp.grid.points, 50, 2)) < 1e-4


def test_the_chosen_grid_ends_only_where_paths_do():
    def box(drift, noise=1.0):
        return js.fokker_planck(js.SDE(drift, noise)).grid.box[0]

    assert box(lambda x: 1 / x - x)[0] == 0
    assert box(lambda x: 0.5 - x, lambda x: jnp.sqrt(x * (1 - x)) / 2) == (0, 1)
    assert box(lambda x: jnp.sin(x) / x - x)[0] < -2


def test_a_target_that_is_never_reached():
    fp = js.fokker_planck(js.SDE(lambda x: -x, 0.02), js.Grid((-2, 2, 200)))
    assert fp.mean_first_passage(0.0, above=1.0) == np.inf


def test_a_changed_global_and_a_new_value(compilations):
    rate = 1.0
    model = js.SDE(lambda x: -rate * x, 1.0)
    first = js.fokker_planck(model, LINE).eigenvalues(2)[1]
    rate = 2.0
    compilations.clear()
    assert js.fokker_planck(model, LINE).eigenvalues(2)[1] == pytest.approx(2 * first, rel=0.01)
    assert not compilations


def test_shapes_and_types():
    fp = js.fokker_planck(OU, LINE)
    start = gaussian(LINE, 1, 0.1)
    densities = fp.evolve(start, [2.0, 0.0, 1.0, 2.0])
    assert (type(densities), densities.dtype, densities.shape) == (np.ndarray, np.float64, (4, 100))
    np.testing.assert_array_equal(densities[1], start)
    np.testing.assert_allclose(densities[[0, 3]], [fp.evolve(densities[2], 1.0)] * 2, atol=1e-9)
    assert isinstance(fp.mean_first_passage(0.0, above=1.0), float)
    assert fp.eigenvalues(3)[0] == 0
    change = fp.generator @ start
    assert change.dtype == np.float32
    np.testing.assert_allclose(change, (fp.evolve(start, 1e-6) - start) / 1e-6, atol=1e-3)
    assert repr(fp) == "FokkerPlanck of OU on Grid((-4, 4, 100))"
    vector = js.fokker_planck(js.SDE(lambda x: jnp.array([-x[0]]), 1.0), LINE)
    np.testing.assert_allclose(vector.stationary(), fp.stationary())


def test_plots():
    from matplotlib import pyplot

    fp = js.fokker_planck(OU, LINE)
    ax = fp.plot(ensemble=fp.sample(20_000, key=0))
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), fp.stationary())
    assert ax.patches[0].get_data().values.max() == pytest.approx(np.pi**-0.5, rel=0.1)
    assert len(fp.plot(fp.evolve(1.0, [1, 2, 3])).lines) == 3
    plane = js.fokker_planck(OU, js.Grid((-4, 4, 40), (-4, 4, 30)))
    mesh, _, _ = plane.plot(ensemble=plane.sample(1000, key=0)).collections
    np.testing.assert_allclose(mesh.get_array(), plane.stationary().T)
    pyplot.close("all")


def on_line(model=OU, **options):
    return js.fokker_planck(model, LINE, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: on_line().evolve(LINE.points, 1.0), "not negative, but it is -3.96 at x = -3.96"),
        (lambda: on_line().evolve(np.full(100, np.nan), 1.0), "must be finite"),
        (lambda: on_line().evolve(np.zeros(100), 1.0), "zero everywhere"),
        (lambda: on_line().evolve(np.ones(99), 1.0), r"shape \(99,\).*shape \(100,\)"),
        (lambda: on_line().evolve(5.0, 1.0), "5.0 lies outside"),
        (lambda: on_line().evolve("a", 1.0), "real numbers"),
        (lambda: on_line().evolve(0.0, [1, -1]), "not before t0 = 0, unlike -1"),
        (lambda: on_line().evolve(0.0, np.inf), "must be finite"),
        (lambda: on_line().evolve(0.0, []), "empty"),
        (lambda: on_line(js.SDE(0.0, jnp.sqrt)), "noise is not finite in 50 of 100 cells"),
        (lambda: on_line(js.SDE(lambda x: 1 / x, 1.0)), "drift is not finite"),
        (lambda: on_line(js.SDE(lambda x: jnp.array([x[1]]), 1.0)), "The drift failed"),
        (lambda: on_line(catalog.OU(js.PerPath([1.0]))), "PerPath"),
        (lambda: on_line(DRIVEN).stationary(), "depends on time.*stationary"),
        (lambda: on_line(DRIVEN).generator, "generator_at"),
        (lambda: on_line(js.SDE(0.0, 0.0)).stationary(), "no single stationary law"),
        (lambda: on_line().mean_first_passage(0.0), "nothing to reach"),
        (lambda: on_line().mean_first_passage(0.0, above=9), "above = 9 lies outside"),
        (lambda: on_line().mean_first_passage(0.0, below=1, above=0), "leave nothing"),
        (lambda: on_line().mean_first_passage(0.0, region=lambda x: x > 9), "No cell"),
        (lambda: on_line().committor(0.0, below=-1), "target to reach"),
        (lambda: on_line().expectation(jnp.log, 1.0, 1.0), "function is not finite"),
        (lambda: on_line().eigenvalues(101), "count must be"),
        (lambda: on_line(tolerance=0), "tolerance must"),
        (lambda: on_line(x0=1.0), "not both"),
        (lambda: unchecked(OU, (0, 1, 9), boundary="absorbing").stationary(), "absorbing side"),
        (lambda: js.fokker_planck(OU, (-3, 3, 9)), "must be a Grid"),
        (lambda: js.fokker_planck(catalog.Wiener()), "no stationary law"),
        (lambda: js.fokker_planck(DRIVEN), "`x0` and `t_end`"),
        (lambda: js.Grid(-3, 3, 9), r"takes \(low, high, cells\)"),
        (lambda: js.Grid(*[(0, 1, 9)] * 4), "1 to 3 axes"),
        (lambda: js.Grid((1, 0, 9)), "below its high"),
        (lambda: js.Grid((0, 1, 2.5)), "whole number"),
        (lambda: js.Grid((0, 1, 9), boundary="open"), "must be one of"),
        (lambda: js.Grid((0, 1, 9), boundary=("periodic", None)), "both sides"),
        (lambda: jax.grad(lambda s: on_line(catalog.OU(s)).eigenvalues(2)[1])(1.0), "traced"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_work_too_large_for_memory():
    with pytest.raises(MemoryError, match="10,000 × 10,000 × 10,000 cells needs"):
        js.fokker_planck(OU, js.Grid(*[(-3, 3, 10**4)] * 3))
    with pytest.raises(MemoryError, match="at 10,000,000 times"):
        js.fokker_planck(OU, js.Grid((-4, 4, 10**5))).evolve(0.0, np.zeros(10**7))
