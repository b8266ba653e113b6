"""The SDE: signatures, parameters, calculus, and life as a pytree."""

import dataclasses
import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsde as js


def drift_at(model, x, t=0.0):
    return model.coefficients(x, t)[0].tolist()


def test_arguments_go_by_name():
    params = {"a": 2.0, "b": 3.0}
    assert drift_at(js.SDE(lambda y, b, t, a: a * y + b * t, 1, params), 1, 10.0) == 32
    assert drift_at(js.SDE(lambda x, *, a, b, c=7: a + b + c, 1, params), 1) == 12
    assert drift_at(js.SDE(lambda x, **rest: rest["a"] * rest["b"], 1, params), 1) == 6
    assert drift_at(js.SDE(partial(lambda k, x: k * x, 4), jnp.ones_like), 2) == 8
    assert drift_at(js.SDE(jnp.negative, jnp.sin), 2) == -2
    assert drift_at(js.SDE(lambda x: [x[1], -x[0]], 1), [1, 2]) == [2, -1]
    assert js.SDE(0, lambda x, t: t).uses_time
    assert not js.SDE(lambda x: x, 1).uses_time


def test_models_are_immutable_values():
    model = js.catalog.OU(kappa=2)
    changed = model.with_params(kappa=3)
    assert (model.params["kappa"], changed.params["kappa"]) == (2, 3)
    assert changed.mean(1.0, 1.0) == pytest.approx(np.exp(-3))
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.params = {}


def test_a_model_can_be_sent_to_another_process():
    model = js.catalog.OU(kappa=2)
    copy = pickle.loads(pickle.dumps(model))
    assert jax.tree.structure(copy) == jax.tree.structure(model)
    assert drift_at(copy, 1.0) == -2


def test_leaves_are_the_parameters():
    def network(x, net):
        return jnp.tanh(net["w"] * x) @ net["v"]

    model = js.SDE(network, 0.5, {"net": {"w": jnp.zeros(3), "v": jnp.arange(3.0)}})
    assert len(jax.tree.leaves(model)) == 2
    gradient = jax.grad(lambda model: model.coefficients(2.0)[0])(model)
    assert gradient.params["net"]["w"].tolist() == [0, 2, 4]


def test_jit_traces_once_for_rebuilt_models():
    traces = []

    @jax.jit
    def drift(model):
        traces.append(model)
        return model.coefficients(1.0)[0]

    assert [drift(js.catalog.OU(kappa=k)) for k in (1, 2, 3)] == [-1, -2, -3]
    assert len(traces) == 1


@pytest.mark.parametrize(
    "noise",
    [
        lambda x: jnp.array([1.0, 2.0, 3.0]),
        lambda x: jnp.where(x > 0, jnp.sin(x), x**2) * jnp.array([1.0, 2.0, 3.0]),
        lambda x: x[::-1] * x,
        lambda x: x * x.sum(),
        lambda x: jnp.linalg.norm(x),
        lambda x: jnp.outer(x**2, x[:2]),
    ],
    ids=["constant", "elementwise", "reversed", "coupled", "scalar", "matrix"],
)
def test_stratonovich_correction(noise):
    def matrix(x):
        g = noise(x)
        return g if g.ndim == 2 else g * jnp.eye(3)

    x = jnp.array([0.3, -0.7, 1.1])
    expected = 1 + jnp.einsum("jk,ikj->i", matrix(x), jax.jacfwd(matrix)(x)) / 2
    model = js.SDE(1.0, noise, calculus="stratonovich")
    np.testing.assert_allclose(drift_at(model, x), expected, rtol=1e-5)
