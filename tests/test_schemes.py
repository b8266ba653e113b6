"""Each scheme solves the same process, at the orders that it declares."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, stats

import jaxsde as js
from tests.reference import assert_within

long = pytest.mark.long
GBM = js.catalog.GBM(mu=0.5, sigma=0.6)

# dX = A X dt + B₁ X dW₁ + B₂ X dW₂, where B₁ and B₂ do not commute.
A = np.array([[-1.0, 1.0], [-0.5, -0.6]])
B = np.array([[[0.0, 0.8], [0.1, 0.0]], [[0.6, 0.0], [0.5, -0.5]]])
GENERAL, X0 = js.SDE(lambda x: A @ x, lambda x: (B @ x).T), np.array([1.0, 0.5])

MODELS = {
    "additive": (js.SDE(lambda x, t: jnp.sin(2 * x) - x + t, lambda x, t: 1 - t / 2), 1.0),
    "commutative": (js.SDE(lambda x: 1 - 2 * x, lambda x: 0.8 * jnp.sqrt(1 + x * x)), 0.5),
    "general": (GENERAL, X0),
}
DECLARED = [
    (name, kind) for name, scheme in js.SCHEMES.items() for kind in scheme.orders if name != "exact"
]
FOR_GBM = [name for name, kind in DECLARED if kind == "commutative"]


def final(model, x0, t_end, dt, **options):
    run = js.simulate(model, x0, t_end, dt, record=js.Final(), **({"key": 0} | options))
    return np.asarray(run.final, float)


def slope(steps, errors):
    return np.polyfit(np.log(steps), np.log(errors), 1)[0]


@long
@pytest.mark.parametrize(("scheme", "kind"), DECLARED)
def test_strong_order(scheme, kind):
    reference = "shark" if kind == "additive" else "heun"
    found = js.convergence(
        *MODELS[kind],
        1.0,
        1 / 64,
        key=1,
        scheme=scheme,
        reference=reference,
        levels=4,
        n_paths=4096,
    )
    assert found.strong_order == pytest.approx(js.SCHEMES[scheme].orders[kind].strong, abs=0.15)


@long
@pytest.mark.parametrize("scheme", FOR_GBM)
def test_strong_order_against_the_closed_form(scheme):
    dw = np.random.default_rng(0).normal(0, 1024**-0.5, (1024, 4000))
    truth, counts = GBM.solution(1.0, 1.0, dw.sum(axis=0)), np.array([64, 256, 1024])
    errors = []
    for count in counts:
        coarse = dw.reshape(count, -1, 4000).sum(axis=1)
        ends = final(GBM, 1.0, 1.0, 1 / count, n_paths=4000, increments=coarse, scheme=scheme)
        errors.append(abs(ends - truth).mean())
    declared = js.SCHEMES[scheme].orders["commutative"].strong
    assert slope(1 / counts, errors) == pytest.approx(declared, abs=0.1)


def linear_case(kind, t):
    """A linear model, and E[X Xᵀ] at `t` from the linear equation that this obeys."""
    one, none = np.eye(2), np.zeros((2, 2))
    multiplied, added = {
        "additive": ([], B[1]),
        "commutative": ([B[1], 0.4 * one], none),
        "general": (B, none),
    }[kind]
    rates = np.kron(2 * A, one) + np.kron(one, 2 * A) + sum(np.kron(b, b) for b in multiplied)
    generator = np.block([[rates, (added @ added.T).reshape(4, 1)], [np.zeros(5)]])
    truth = linalg.expm(generator * t) @ [*np.outer(X0, X0).ravel(), 1]
    noise = (lambda x: (np.array(multiplied) @ x).T) if len(multiplied) else added
    return js.SDE(lambda x: 2 * A @ x, noise), truth[:4].reshape(2, 2)


def with_weak_order(order):
    return [(name, kind) for name, kind in DECLARED if js.SCHEMES[name].orders[kind].weak == order]


@long
@pytest.mark.parametrize(("scheme", "kind"), with_weak_order(1))
def test_weak_order_one(scheme, kind):
    """Quadrature over the increments gives one step's error, which is of one order more."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    z = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(1, 25, 2)
    weights, steps, errors = np.outer(weights, weights).ravel() / (2 * np.pi), [1e-3, 1e-4], []
    for dt in steps:
        model, truth = linear_case(kind, dt)
        with jax.enable_x64(True):
            ends = final(model, X0, dt, dt, n_paths=25, increments=z * dt**0.5, scheme=scheme)
        errors.append(np.linalg.norm(ends.T * weights @ ends - truth))
    assert slope(steps, errors) == pytest.approx(2, abs=0.02)


@long
@pytest.mark.parametrize(("scheme", "kind"), with_weak_order(2))
def test_weak_order_two(scheme, kind):
    (model, truth), steps, errors = linear_case(kind, 1.0), [1 / 8, 1 / 16], []
    for dt in steps:
        record = js.Expectation(lambda x: jnp.outer(x, x))
        options = {"n_paths": 2**24, "key": 2, "record": record, "scheme": scheme}
        result = js.simulate(model, X0, 1.0, dt, **options).result
        errors.append(np.linalg.norm(result.mean - truth))
        assert errors[-1] > 4.5 * np.linalg.norm(result.stderr)
    assert slope(steps, errors) == pytest.approx(2, abs=0.35)


@pytest.mark.parametrize(
    "scheme",
    ["heun", *(pytest.param(name, marks=long) for name in [*FOR_GBM, "exact"] if name != "heun")],
)
def test_no_scheme_turns_ito_into_stratonovich(scheme):
    ends = final(GBM, 1.0, 1.0, 1 / 512, n_paths=20_000, scheme=scheme)
    # Read as Stratonovich, the mean would be 0.33 higher.
    assert_within(ends.mean(), np.exp(0.5), ends.std() / 20_000**0.5, bias=0.003)


@long
@pytest.mark.parametrize("scheme", FOR_GBM)
def test_a_stratonovich_model_stays_one(scheme):
    model = js.SDE(0.0, lambda x: 0.6 * x, calculus="stratonovich")
    ends = final(model, 1.0, 1.0, 1 / 512, n_paths=20_000, scheme=scheme)
    assert_within(ends.mean(), np.exp(0.18), ends.std() / 20_000**0.5, bias=0.001)


@long
@pytest.mark.parametrize("scheme", [*FOR_GBM, "exact"])
def test_cir_near_zero(scheme):
    ends = final(js.catalog.CIR(1.0, 0.04, 0.5), 0.04, 1.0, 0.01, n_paths=10**5, scheme=scheme)
    assert_within(ends.mean(), 0.04, ends.std() / 10**2.5)


@pytest.mark.parametrize(
    ("model", "x0", "scheme", "message"),
    [
        (GBM, 1.0, "shark", "needs additive noise, and this model's is commutative"),
        (GENERAL, X0, "milstein", "this model's is general"),
        (js.catalog.Heston(), [100, 0.04], "milstein", "this model's is general"),
        (js.SDE(0.0, lambda x: x[::-1]), [0.0, 0.0], "milstein", "this model's is general"),
        (js.catalog.DoubleWell(), 0.0, "exact", "known law of transitions"),
        (js.with_colored_noise(GBM, 0.1), 1.0, "milstein", "is for white noise"),
        (GBM, 1.0, "milstien", "milstein"),
    ],
)
def test_a_scheme_that_does_not_fit_is_refused(model, x0, scheme, message):
    with pytest.raises(ValueError, match=message):
        final(model, x0, 1.0, 0.5, scheme=scheme)


@long
def test_the_noise_is_judged_under_jit_too():
    def run(model, x0):
        return js.simulate(model, x0, 1.0, 0.5, key=0, scheme="milstein").final

    with pytest.raises(ValueError, match="general"):
        jax.jit(run)(js.catalog.Heston(), jnp.array([100, 0.04]))
    basket = js.SDE(0.0, lambda x, mix: x[:, None] * mix, {"mix": np.tri(2)})
    assert np.isfinite(jax.jit(run)(basket, jnp.ones(2))).all()


@long
@pytest.mark.parametrize(
    ("model", "x0", "law"),
    [
        (js.catalog.Wiener(0.3, 2.0), 1.0, stats.norm(1.45, 2 * 1.5**0.5)),
        (
            js.catalog.OU(2.0, 0.5, 0.8),
            2.0,
            stats.norm(0.5 + 1.5 * np.exp(-3), 0.4 * np.sqrt(-np.expm1(-6))),
        ),
        (GBM, 2.0, stats.lognorm(0.6 * 1.5**0.5, scale=2 * np.exp(0.32 * 1.5))),
        *(
            (js.catalog.CIR(1.0, theta, 0.5), 0.1, stats.ncx2(16 * theta, 0.1 * e / c, scale=c))
            for theta in (0.04, 0.1, 1.0)
            for e, c in [(np.exp(-1.5), -np.expm1(-1.5) / 16)]
        ),
    ],
)
def test_exact_transitions_hold_at_any_step(model, x0, law):
    ends = final(model, x0, 1.5, 0.6, n_paths=200_000, scheme="exact")
    assert stats.kstest(ends, law.cdf).pvalue > 1e-4


@long
def test_exact_vector_transitions():
    model = js.catalog.VectorOU([[1.0, -2.0], [1.0, 3.0]], [[1.0, 0.0], [0.5, 1.0]])
    ends = final(model, [1.0, 1.0], 30.0, 4.0, n_paths=10**6, scheme="exact")
    assert_within(np.cov(ends.T), [[0.625, 0.0625], [0.0625, 0.1875]], 0.625 * 2**0.5 / 1000)


@long
@pytest.mark.parametrize(
    ("drift", "x0"),
    [
        (lambda x: -1e4 * x, 1.0),
        (lambda x: -1e4 * (x + x**3), 30.0),
        (lambda x: -1e4 * jnp.array([[2.0, 1.0], [0.0, 1.0]]) @ x, [1.0, 2.0]),
        (lambda x: -1e4 * x * (1 + x @ x), [10.0, 20.0]),
    ],
)
def test_the_implicit_scheme_solves_its_equation_when_stiff(drift, x0):
    dw = np.random.default_rng(0).normal(0, 0.1, (20, *np.shape(x0)))
    x = js.simulate(js.SDE(drift, 1.0), x0, 0.2, 0.01, increments=dw, scheme="implicit").x
    np.testing.assert_allclose(
        x[1:] - 0.01 * jax.vmap(drift)(x[1:]), x[:-1] + dw, rtol=1e-3, atol=1e-4
    )
    assert abs(x[-1]).max() < 0.01


@long
@pytest.mark.parametrize("scheme", ["milstein", "heun", "shark", "weak2", "implicit"])
def test_a_blow_up_is_reported_unless_taming_is_asked_for(scheme):
    model = js.SDE(lambda x: 4 * x**3 + 2 * x - 100, 1.0)
    with pytest.warns(js.FailedPathsWarning, match=r"100 of 100 paths failed.*t = 0\.03"):
        final(model, 0.0, 0.1, 1e-4, n_paths=100, scheme=scheme)


@long
def test_taming_keeps_a_stable_model_from_a_far_start():
    well = js.catalog.DoubleWell()
    with pytest.warns(js.FailedPathsWarning):
        final(well, 50.0, 1.0, 0.01, n_paths=20_000)
    squares = final(well, 50.0, 100.0, 0.01, n_paths=20_000, scheme="tamed") ** 2
    assert_within(squares.mean(), 0.852136152178, squares.std() / 20_000**0.5, bias=0.005)
