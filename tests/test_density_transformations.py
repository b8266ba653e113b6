"""The Fokker-Planck equation under grad, vmap and jit, in float32 unless a test says otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsde as js
from jaxsde import catalog
from tests.densities import gaussian
from tests.records import ou

LINE = js.Grid((-3, 3, 150))
PLANE = js.Grid((-4, 4, 56), (-3, 3, 48))
RING = js.Grid((0, 2 * np.pi, 60), boundary="periodic")
BUMP = gaussian(LINE, -1, 0.1)


def well(s):
    model = js.SDE(lambda x, s: x - x**3 + 0.1 * s, lambda x, s: s * (1 + 0.05 * x), {"s": s})
    return js.fokker_planck(model, LINE)


def spiral(s):
    model = js.SDE(lambda x: -jnp.array([[1, -2 * s], [1, 3]]) @ x, jnp.array([[1, 0], [s, 1]]))
    return js.fokker_planck(model, PLANE)


def oscillator(s):
    grid = js.Grid((-2.5, 2.5, 96), (-3, 3, 96))
    return js.fokker_planck(catalog.KramersOscillator(kT=s / 2), grid)


def driven(s):
    return js.fokker_planck(js.SDE(lambda x, t: s * jnp.sin(3 * t) - x, s), LINE)


def spread(densities, grid=LINE):
    return grid.integrate(
        densities * np.broadcast_to(grid.centers[..., 0] ** 2, densities.shape)
    ).sum()


def tilted(s):
    return RING.integrate(js.fokker_planck(js.SDE(lambda x: s - jnp.sin(x), 1.0), RING).current())


def deep_passage(s):
    fp = js.fokker_planck(catalog.DoubleWell(sigma=s / 5), js.Grid((-2, 2, 600)))
    return fp.mean_first_passage(-1.0, above=0.0) ** 0.01


def deep_share(s):
    grid = js.Grid((-2, 2, 300))
    fp = js.fokker_planck(js.SDE(lambda x: x - x**3 + 0.01 * (s - 0.5), 0.1), grid)
    return grid.integrate(fp.stationary() * np.heaviside(grid.points, 0))


MAIN = {
    "evolve": lambda s: spread(well(s).evolve(-1.0, [0, 0.5, 1])),
    "stationary": lambda s: spread(well(s).stationary()),
    "passage": lambda s: well(s).mean_first_passage(-1.0, above=0.0),
}
FURTHER = {
    "long times": lambda s: spread(well(s).evolve(-1.0, [30, 1e6])),
    "start and time": lambda s: spread(well(0.5).evolve(s * BUMP, 2 * s)),
    "point": lambda s: spread(well(0.5).evolve(s + 0.005, 1.0)),
    "passage from a point": lambda s: well(0.5).mean_first_passage(
        0.01 - s, region=lambda x: x > 0.3
    ),
    "survival": lambda s: well(s).survival(BUMP, [5, 10], above=0.0).sum(),
    "committor": lambda s: well(s).committor(0.1, below=-1, above=1),
    "expectation": lambda s: well(s).expectation(lambda x: s * x**2, [0, 1], [0.5, 2]).sum(),
    "current": tilted,
    "passage over a high barrier": deep_passage,
    "share of a deep well": deep_share,
    "evolve in 2-D": lambda s: spread(spiral(s).evolve([1.0, 0.0], 1.0), PLANE),
    "stationary in 2-D": lambda s: spread(spiral(s).stationary(), PLANE),
    "passage in 2-D": lambda s: spiral(s).mean_first_passage([0.0, 0.0], above=1.0),
    "without noise": lambda s: oscillator(s).mean_first_passage([-1.0, 0.0], above=0.0),
    "driven": lambda s: spread(driven(s).evolve(0.5, [1, 2])),
    "driven, backward": lambda s: driven(s).expectation(lambda x: x * x, 0.5, 1.0),
}


def difference_quotient(function, s):
    with jax.enable_x64(True):  # Or the arrays that the test itself builds would be rounded.
        return (function(s + 1e-4) - function(s - 1e-4)) / 2e-4


@pytest.mark.long
@pytest.mark.parametrize("name", [*MAIN, *FURTHER])
def test_batches_of_gradients(name):
    function, values = (MAIN | FURTHER)[name], [0.5, 0.53]
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        batched = jax.jit(jax.vmap(jax.value_and_grad(function)))
        results, gradients = batched(jnp.array(values))
    np.testing.assert_allclose(results, list(map(function, values)), rtol=2e-5)
    np.testing.assert_allclose(gradients, [difference_quotient(function, s) for s in values], 1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", [*MAIN, "passage in 2-D"])
def test_other_orders_of_transformations(name):
    function = (MAIN | FURTHER)[name]
    exact = difference_quotient(function, 0.5)
    assert jax.grad(function)(0.5) == pytest.approx(exact, rel=1e-4)
    assert jax.jacfwd(function)(0.5) == pytest.approx(exact, rel=1e-4)
    of_batch = jax.grad(lambda s: jax.vmap(function)(s).sum())
    assert of_batch(jnp.array([0.5, 0.53]))[0] == pytest.approx(exact, rel=1e-4)
    with jax.enable_x64(True):
        assert float(jax.jit(jax.grad(function))(0.5)) == pytest.approx(exact, rel=1e-6)


def test_a_matrix_drift_is_not_rounded_on_a_gpu():
    def rates(a):
        return js.fokker_planck(catalog.VectorOU(a), PLANE).generator.data

    assert "Precision.HIGHEST" in str(jax.make_jaxpr(rates)(np.eye(2)))


def test_a_concrete_model_inside_jit_keeps_float64():
    found = []
    jax.jit(lambda: found.append(well(0.5).evolve(-1.0, 50.0)))()
    np.testing.assert_array_equal(found[0], well(0.5).evolve(-1.0, 50.0))


@pytest.mark.long
def test_checks_reach_through_transformations():
    def variance(sigma, cells=40, high=2):
        grid = js.Grid((-2, high, cells))
        return spread(js.fokker_planck(catalog.OU(sigma=sigma), grid).evolve(1.5, 0.5), grid)

    with pytest.raises(js.CoarseGridError, match="cannot be refined"):
        jax.grad(variance)(0.1)
    with pytest.raises(Exception, match=r"needs about \d+ cells"):
        jax.jit(jax.grad(variance))(0.1).block_until_ready()
    with pytest.raises(ValueError, match="noise is not finite"):
        jax.vmap(variance)(jnp.array([1.0, np.nan]))
    with pytest.warns(js.EdgeWarning):
        jax.grad(variance)(1.0, 200)
    with pytest.raises(ValueError, match="only first derivatives"):
        jax.hessian(variance)(0.4, 400, 4)
    with pytest.raises(ValueError, match="Take differences"):
        jax.grad(lambda s: spread(well(s).evolve(-1.0, 1e15)))(0.5)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jax.grad(lambda s: js.fokker_planck(catalog.OU(s), js.Grid((1e5, 1e5 + 1, 99))))(1.0)


@pytest.mark.long
def test_error_of_a_fitted_passage_time():
    fit = js.fit(catalog.OU(), ou(5000, 0.1), dt=0.1)

    def passage(model):
        return js.fokker_planck(model, js.Grid((-5, 5, 200))).mean_first_passage(0.0, above=1.0)

    def in_numpy(model):
        return passage(jax.tree.map(np.asarray, model))

    assert fit.estimate(passage).stderr == pytest.approx(fit.estimate(in_numpy).stderr, rel=1e-3)
