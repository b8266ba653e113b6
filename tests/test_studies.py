"""Multilevel estimates and convergence studies."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxsde as js
from tests.reference import assert_within

long = pytest.mark.long
GBM = js.catalog.GBM(0.05, 0.2)
CALL = 0.104505835722  # Black and Scholes, at the money.


def call(x):
    return np.exp(-0.05) * jnp.maximum(x - 1, 0)


@long
def test_the_heston_price():
    def payoff(x, r):
        return jnp.exp(-r) * jnp.maximum(x[0] - 100, 0)

    found = js.multilevel(js.catalog.Heston(), [100, 0.04], 1.0, payoff, 0.005, key=0)
    assert found.error <= 0.005
    assert_within(found.estimate, 9.24252107396, found.stderr, found.bias)
    assert "bias about" in repr(found)


@long
@pytest.mark.parametrize("scheme", ["euler", "milstein"])
def test_errors_are_as_stated(scheme):
    runs = [js.multilevel(GBM, 1, 1, call, 2e-4, key=key, scheme=scheme) for key in range(60)]
    errors = np.array([each.estimate - CALL for each in runs])
    assert (errors**2).sum() / 2e-4**2 < stats.chi2(60).isf(1e-4)
    scores = (errors - errors.mean()) / [each.stderr for each in runs]
    assert 1e-4 < stats.chi2(59).cdf((scores**2).sum()) < 1 - 1e-4
    assert_within(errors.mean(), 0, stats.sem(errors), np.mean([each.bias for each in runs]))


@long
def test_the_bias_is_that_of_the_shortest_step():
    found = js.multilevel(js.SDE(lambda x: x, 0.0), 1.0, 1.0, lambda x: x, 0.01, key=0)
    assert found.estimate == pytest.approx((1 + found.dt[-1]) ** (1 / found.dt[-1]), rel=1e-6)
    assert found.bias == pytest.approx(np.e - found.estimate, rel=0.1)


@long
def test_it_takes_a_tenth_of_the_steps():
    found = js.multilevel(GBM, 1.0, 1.0, call, 5e-5, key=0, scheme="milstein")
    assert found.cost < found.plain_cost / 10
    assert_within(found.estimate, CALL, found.stderr, found.bias)


@long
@pytest.mark.parametrize(
    ("model", "x0", "function", "options", "truth"),
    [
        (
            GBM,
            1.0,
            lambda x, area: area,
            {"record": {"area": js.Integral()}},
            np.expm1(0.05) / 0.05,
        ),
        (
            js.SDE(0, 1),
            0.0,
            lambda x, r: r[1],
            {"record": {"r": js.Extremes()}},
            (2 / np.pi) ** 0.5,
        ),
        (js.SDE(0, 1), 1.0, lambda x: x == 0, {"boundary": js.Absorbing(low=0.0)}, 0.3173105),
        (js.catalog.OU(400.0, sigma=20.0), 1.0, lambda x: x * x, {}, 0.5),
        (js.catalog.OU(), 1.0, lambda x: [x, x * x], {"scheme": "shark"}, [0.3678794, 0.5676676]),
        (js.with_colored_noise(js.SDE(0, 1), 1.0), 0.0, lambda x: x * x, {}, 1 / np.e),
        (js.with_jumps(GBM, 2.0, lambda x: 0.1 * x), 1.0, lambda x: x, {}, np.exp(0.25)),
        (js.SDE(lambda x: -(x**3), 0.0), 30.0, lambda x: x, {}, (2 + 1 / 900) ** -0.5),
    ],
    ids=["asian", "maximum", "absorbed", "stiff", "array", "colored", "jumps", "unstable"],
)
def test_other_functionals(model, x0, function, options, truth):
    found = js.multilevel(model, x0, 1.0, function, 0.002, key=0, **options)
    assert np.all(found.error <= 0.002)
    assert_within(found.estimate, truth, found.stderr, 1.5 * found.bias + 1e-6)


@long
def test_an_endless_request_is_refused():
    with pytest.raises(ValueError, match="past the budget"):
        js.multilevel(GBM, 1.0, 1.0, call, 1e-9, key=0)
    with pytest.raises(ValueError, match="did not arrive"):
        js.multilevel(
            GBM, 1, 1, lambda x, at: at, 0.1, key=0, record={"at": js.FirstPassage(above=2)}
        )


@long
def test_a_convergence_study_finds_eulers_errors():
    found = js.convergence(js.catalog.GBM(1.0, 0.5), 1.0, 1.0, 1 / 16, key=0, n_paths=2**17)
    fine = (1 + 1 / 4096) ** 4096
    assert_within(found.weak, fine - (1 + found.dt) ** (1 / found.dt), found.weak_stderr)
    assert found.weak_order == pytest.approx(1, abs=0.1)
    assert "strong order 0.6" in repr(found)
    assert found.plot().get_xscale() == "log"


@long
def test_no_order_is_read_from_rounding():
    found = js.convergence(js.catalog.Wiener(), 1.0, 1.0, 0.25, key=0, n_paths=1000)
    assert np.isnan([found.strong_order, found.weak_order]).all()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (lambda: js.multilevel(GBM, 1.0, 1.0, call, 0.0, key=0), "tolerance"),
        (lambda: js.multilevel(GBM, 1.0, 1.0, 0.1, call, key=0), "function"),
        (lambda: js.multilevel(GBM, js.PerPath([1.0]), 1.0, call, 0.1, key=0), "PerPath"),
        (lambda: js.multilevel(GBM, 1, 1, call, 0.1, key=0, record=js.Moments()), "dict of"),
        (lambda: js.convergence(GBM, 1.0, 1.0, 0.1, key=0, levels=1), "levels"),
        (lambda: jax.jit(lambda x: js.convergence(GBM, x, 1, 0.1, key=0))(1.0), "under jit"),
    ],
)
def test_a_bad_study_is_refused(study, message):
    with pytest.raises(ValueError, match=message):
        study()
