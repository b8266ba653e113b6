"""Fits by an optimizer of the user's choice."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxsde as js
from tests.records import ou
from tests.test_fit import ONES, assert_recovers, regression, values

pytestmark = pytest.mark.filterwarnings("error::jaxsde.FitWarning")

X = ou(30_000, 0.05)


@pytest.mark.long
def test_adam_gives_the_same_rate_in_any_units():
    fit = js.fit(
        ONES, 50 + 0.01 * X, 0.05, optimizer=optax.adam(0.01), max_steps=100, batch_size=64
    )
    assert fit.params["kappa"] == pytest.approx(regression(X, 0.05)[0], 1e-4)
    assert len(fit.history) > 100


@pytest.mark.long
def test_minibatches_alone_reach_the_maximum_across_gaps():
    x = np.where(np.arange(len(X)) % 3, X, np.nan)
    adam = optax.adam(optax.cosine_decay_schedule(0.05, 1500))
    options = {"optimizer": adam, "max_steps": 1500, "batch_size": 1024, "polish": False}
    fit = js.fit(ONES, x, 0.05, **options)
    assert_recovers(fit, 1, 0, 1)
    assert js.fit(ONES, x, 0.05).log_likelihood - fit.log_likelihood < 1.5
    assert js.fit(ONES, x, 0.05, **options).params == fit.params
    assert js.fit(ONES, x, 0.05, key=1, **options).params != fit.params


@pytest.mark.long
def test_an_optimizer_that_falls_short_is_not_called_converged():
    with pytest.warns(js.FitWarning, match="times its sampling noise"):
        fit = js.fit(ONES, X, 0.05, optimizer=optax.sgd(1e-3), max_steps=5, polish=False)
    assert not fit.converged


@pytest.mark.long
def test_a_line_search_and_bounds():
    options = {"optimizer": optax.lbfgs(), "max_steps": 30, "polish": False}
    fit = js.fit(ONES, X, 0.05, **options)
    np.testing.assert_allclose(values(fit.params), regression(X, 0.05), 1e-3)
    options |= {"optimizer": optax.adam(0.01), "max_steps": 400, "bounds": {"sigma": (1.5, 9)}}
    assert js.fit(js.catalog.OU(1, 0, 2), X, 0.05, **options).at_bound == ("sigma",)


@pytest.mark.long
def test_a_network_too_large_for_standard_errors():
    def drift(x, layers):
        inner, bias, outer = layers
        return jax.nn.relu(inner * x + bias) @ outer

    layers = np.tile([1.0, -1.0], 25), np.linspace(-2, 2, 50), np.zeros(50)
    model = js.SDE(drift, lambda x, s: s, {"layers": layers, "s": 1.5})
    adam = optax.adam(optax.cosine_decay_schedule(0.01, 1000))
    fit = js.fit(model, X, 0.05, likelihood="euler", optimizer=adam, batch_size=512)
    x = jnp.linspace(-1, 1, 21)
    assert fit.converged
    assert np.abs(jax.vmap(fit.model.coefficients)(x)[0] + x).max() < 0.2
    assert np.isnan(fit.stderr["s"])
    assert "stderr" not in str(fit)
    assert fit.residuals.std() == pytest.approx(1, abs=0.01)
