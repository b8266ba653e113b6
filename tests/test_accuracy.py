"""Simulations against exact values, the scheme's orders, and diffrax."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsde as js
from jaxsde import catalog
from tests.reference import assert_within

N = 200_000
A, B = np.array([[1.0, -2.0], [1.0, 3.0]]), np.array([[1.0, 0.0], [0.5, 1.0]])


@pytest.mark.parametrize(
    ("model", "x0", "t", "mean", "variance"),
    [
        (catalog.OU(1.5, 0.5, 0.8), 2.0, 0.7, 1.02490662367, 0.187209295306),
        (catalog.GBM(0.1, 0.3), 1.0, 2.0, 1.22140275816, 0.294213733109),
        (catalog.CIR(2.0, 1.0, 0.5), 0.3, 0.5, 0.74248439118, 0.0336939309784),
    ],
    ids=["OU", "GBM", "CIR"],
)
def test_scalar_models_reach_their_exact_laws(model, x0, t, mean, variance):
    edges = mean + variance**0.5 * np.linspace(-1.5, 1.5, 13)
    record = {
        "x": js.Moments(every=None),
        "square": js.Expectation(lambda x: (x - mean) ** 2),
        "law": js.Histogram(edges),
    }
    # With 4,000 steps, Euler's bias is under a third of a standard error.
    run = js.simulate(model, x0, t, t / 4000, n_paths=N, key=1, record=record)
    assert_within(run["x"].mean, mean, run["x"].stderr)
    assert_within(run["x"].variance, variance, run["square"].stderr)
    x = np.linspace(edges[:-1], edges[1:], 101)
    expected = N * np.trapezoid(model.density(x, x0, t), x, axis=0)
    assert_within(run["law"].counts, expected, expected**0.5)


@pytest.mark.long
def test_two_dimensional_ou_reaches_its_covariances():
    run = js.simulate(
        catalog.VectorOU(A, B), [0, 0], 4, 1e-3, n_paths=N, key=2, record=js.Paths(500)
    )
    before, after = np.asarray(run.x[-2:], float)
    for other, truth in [
        (after, [[0.625, 0.0625], [0.0625, 0.1875]]),
        (before, [[0.33405596345, 0.0973400110641], [-0.101077138064, 0.0164406594031]]),
    ]:
        products = after[:, :, None] * other[:, None, :]
        assert_within(products.mean(axis=0), truth, products.std(axis=0) / N**0.5)


def test_heston_call_price():
    payoff = js.Expectation(lambda x: jnp.exp(-0.03) * jnp.maximum(x[0] - 100, 0))
    model = catalog.Heston(r=0.03, kappa=2, theta=0.04, xi=0.3, rho=-0.7)
    price = js.simulate(model, [100, 0.04], 1, 1 / 500, n_paths=10**6, key=3, record=payoff).result
    assert_within(price.mean, 9.24252107396, price.stderr)


@pytest.mark.parametrize(
    ("model", "x0", "truth"),
    [
        (catalog.DoubleWell(), 1.0, 0.852136152178),
        (catalog.KramersOscillator(), [1.0, 0.0], [0.832745487128, 0.25]),
    ],
    ids=["double well", "Kramers"],
)
def test_stationary_second_moments(model, x0, truth):
    record = js.Expectation(jnp.square)
    square = js.simulate(model, x0, 20, 1e-3, n_paths=10**4, key=4, record=record).result
    assert_within(square.mean, truth, square.stderr)


@pytest.mark.long
def test_strong_order_is_one_half():
    model, n_paths, counts = catalog.GBM(0.1, 0.8), 4000, [32, 64, 128, 256, 512]
    fine = np.random.default_rng(0).normal(size=(512, n_paths)) / 512**0.5
    exact = model.solution(1.0, 1.0, fine.sum(axis=0))
    errors = []
    for n in counts:
        dw = fine.reshape(n, -1, n_paths).sum(axis=1)
        run = js.simulate(model, 1.0, 1, 1 / n, n_paths=n_paths, increments=dw, record=js.Final())
        errors.append(np.abs(run.final - exact).mean())
    # Each error is known to 2.5%, which leaves the slope a standard error of 0.012.
    assert_within(-np.polyfit(np.log(counts), np.log(errors), 1)[0], 0.5, 0.012)


@pytest.mark.long
def test_weak_order_is_one():
    model, counts = catalog.GBM(1.0, 0.2), np.array([16, 32, 64, 128])
    results = [
        js.simulate(model, 1.0, 1, 1 / n, n_paths=10**7, key=n, record=js.Moments(None)).result
        for n in counts
    ]
    means, stderr = np.array([(each.mean, each.stderr) for each in results]).T
    assert_within(means, (1 + 1 / counts) ** counts, stderr)
    slope = -np.polyfit(np.log(counts), np.log(np.e - means), 1)[0]
    assert_within(slope, 1, 0.008, bias=0.025)  # These steps give 0.977 without any noise.


@pytest.mark.parametrize(
    ("drift", "noise", "x0", "motions"),
    [
        (lambda x, t: x - x**3 + jnp.sin(3 * t), lambda x, t: 0.5 + 0.2 * x**2, 0.3, ()),
        (lambda x, t: -A @ x, lambda x, t: jnp.outer(jnp.cos(x), jnp.arange(3) + t), [1, 2], (3,)),
        (lambda x, t: jnp.roll(x, 1) - x**3, lambda x, t: jnp.diag(jnp.tanh(x)), [1] * 9, (9,)),
    ],
    ids=["scalar", "matrix noise", "nine components"],
)
def test_agrees_with_diffrax_path_by_path(drift, noise, x0, motions):
    t = 0.5 + np.arange(129) / 128
    dw = np.random.default_rng(0).normal(size=(128, 5, *motions)) / 128**0.5
    w = np.concatenate([np.zeros_like(dw[:1]), dw.cumsum(axis=0)])

    def with_diffrax(w):
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, x, _: drift(x, t)),
            diffrax.ControlTerm(lambda t, x, _: noise(x, t), diffrax.LinearInterpolation(t, w)),
        )
        start, saveat = jnp.array(x0, float), diffrax.SaveAt(ts=t)
        return diffrax.diffeqsolve(
            terms, diffrax.Euler(), 0.5, 1.5, 1 / 128, start, saveat=saveat
        ).ys

    with jax.enable_x64(True):
        run = js.simulate(js.SDE(drift, noise), x0, 1.5, 1 / 128, t0=0.5, n_paths=5, increments=dw)
        np.testing.assert_allclose(run.x, jax.vmap(with_diffrax, 1, 1)(w), rtol=0, atol=1e-12)


def test_stratonovich_noise_follows_the_chain_rule():
    model = js.SDE(0.0, lambda x: 0.5 * x, calculus="stratonovich")  # X = exp(W / 2).
    result = js.simulate(model, 1.0, 1, 1e-3, n_paths=N, key=0, record=js.Moments(None)).result
    assert_within(result.mean, np.exp(1 / 8), result.stderr)
