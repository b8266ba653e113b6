"""Bad input gets an error that says what to change, before anything is compiled."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsde as js

OU = js.catalog.OU()
RNG = np.random.default_rng(0)


def assigning(x):
    change = np.zeros(2)
    change[0] = x[1]
    return change


class Mean(js.Recorder):
    every = 1

    def update(self, state, t, x):
        return None, x.mean()


class Forgetful(Mean):
    def update(self, state, t, x):
        return x


class Growing(Mean):
    def update(self, state, t, x):
        return x, None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": lambda x: -x}, "must be an SDE"),
        ({"dt": 0}, "dt must be positive"),
        ({"dt": -0.1}, "dt must be positive"),
        ({"dt": math.nan}, "dt must be one finite number"),
        ({"dt": "0.1"}, "dt must be one finite number"),
        ({"dt": 1e-300}, "past the limit"),
        ({"t_end": -1}, "later than t0"),
        ({"t_end": math.inf}, "t_end must be one finite number"),
        ({"n_paths": 0}, "n_paths must be a whole number"),
        ({"n_paths": 2.5}, "n_paths must be a whole number"),
        ({"n_paths": 10**15}, "n_paths must be a whole number from 1 to"),
        ({"first_path": 2**48}, "first_path"),
        ({"key": None}, "Pass a `key`"),
        ({"key": 0.5}, "key must be an integer"),
        ({"key": 2**64}, "64 bits"),
        ({"key": np.arange(4)}, "One key serves all paths"),
        ({"scheme": "euller"}, "Did you mean 'euler'"),
        ({"devices": "cpu"}, "list of JAX devices"),
        ({"x0": np.zeros((4, 2))}, "PerPath"),
        ({"x0": []}, "scalar or a vector"),
        ({"x0": math.nan}, "x0 must be finite"),
        ({"x0": 1e50}, "x0 .*float32"),
        ({"model": OU.with_params(sigma=1e-50)}, "sigma .*float32"),
        ({"x0": "1"}, "x0 must hold numbers"),
        ({"x0": 1j}, "real and imaginary parts"),
        ({"x0": js.PerPath([1, 2, 3])}, "each of the 4 paths"),
        ({"x0": lambda key: np.random.default_rng(key).normal()}, "function x0"),
        ({"model": OU.with_params(mu=js.PerPath([1, 2]))}, "mu is marked PerPath"),
        ({"model": OU.with_params(mu=np.zeros(4))}, r"drift has shape \(4,\).*PerPath"),
        ({"increments": np.zeros((4, 10))}, r"needs \(10, 4\)"),
        ({"model": js.SDE(lambda x: x[:2], 1), "x0": [1, 2, 3]}, r"drift has shape \(2,\)"),
        ({"model": js.SDE(lambda x: x.sum(), 1), "x0": [1, 2, 3]}, r"drift has shape \(\)"),
        ({"model": js.SDE(0, [1, 2]), "x0": [1, 2, 3]}, r"\(3,\) or \(3, m\)"),
        ({"model": js.SDE(0, np.ones((2, 3))), "x0": [1, 2, 3]}, r"noise has shape \(2, 3\)"),
        ({"model": js.SDE(0, [1, 2])}, "must be a scalar"),
        ({"model": js.SDE(lambda x: [x[1], x[2]], 1), "x0": [1, 2]}, "index 2 .* length 2"),
        ({"model": js.catalog.Lorenz(), "x0": [1, 2]}, r"state of shape \(2,\)"),
        ({"model": js.catalog.Lorenz()}, r"state of shape \(\)"),
        ({"model": js.SDE(lambda x: np.sin(x), 1)}, "drift .* jax.numpy"),
        ({"model": js.SDE(np.sin, 1)}, "drift .* jax.numpy"),
        ({"model": js.SDE(0, math.sqrt)}, "noise .* jax.numpy"),
        ({"model": js.SDE(assigning, 1), "x0": [1, 2]}, "jax.numpy"),
        ({"model": js.SDE(lambda x: 1 if x > 0 else -1, 1)}, "jnp.where"),
        ({"model": js.SDE(0, lambda x: max(x, 0))}, "jnp.maximum"),
        ({"model": js.SDE(lambda x: RNG.normal() - jnp.sinh(x), 0)}, "np.random"),
        ({"x0": lambda key: RNG.normal(size=11)}, "np.random"),
        ({"model": js.SDE(lambda x: None, 1)}, "returned None"),
        ({"model": js.SDE(lambda x: 1j * x, 1)}, "complex"),
        ({"record": js.Moments}, r"such as Moments\(\)"),
        ({"record": [js.Moments()]}, "dict of them"),
        ({"record": js.Expectation(lambda x: np.exp(x))}, "Expectation .* jax.numpy"),
        ({"record": Mean()}, "needs a `merge`"),
        ({"record": Forgetful()}, r"return \(state, row\)"),
        ({"record": Growing()}, "shaped as `init`"),
    ],
)
def test_bad_arguments(changes, message, compilations):
    arguments = {"model": OU, "x0": 0.0, "t_end": 1.0, "dt": 0.1, "n_paths": 4, "key": 0}
    with pytest.raises(ValueError, match=message):
        js.simulate(**arguments | changes)
    assert not any("advance" in str(each) for each in compilations)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: js.SDE(lambda x, sigam: x, 1, {"sigma": 1}), "'sigam'.*Did you mean 'sigma'"),
        (lambda: js.SDE(lambda x, a=1: x, 1, {"A": 2}), "takes the parameter 'A'"),
        (lambda: js.SDE(lambda t, x: x, 1), "state first"),
        (lambda: js.SDE(lambda a, x: x, lambda x, a: a, {"a": 1}), "state first"),
        (lambda: js.SDE(lambda: 1, 1), "state first"),
        (lambda: js.SDE(lambda x, t: x, 1, {"t": 1}), "reserved"),
        (lambda: js.SDE("-x", 1), "function or finite real numbers"),
        (lambda: js.SDE(0, 1, calculus="other"), "'ito' or 'stratonovich'"),
        (lambda: OU.with_params(sigmaa=1), "Did you mean 'sigma'"),
        (lambda: OU.with_params(sigma="1"), "must hold numbers"),
        (lambda: OU.with_params(sigma=None), "must hold numbers"),
        (lambda: js.Paths(every=0), "positive integer"),
        (lambda: js.Moments(every=0.1), "counts steps"),
        (lambda: js.Histogram(50), r"range=\(low, high\)"),
        (lambda: js.Histogram([0, 2, 1]), "must increase"),
        (lambda: js.catalog.CKLS(gamma=1.5).mean(1, 1), "gamma up to 1"),
        (lambda: jax.jit(lambda dt: js.simulate(OU, 0, 1, dt, key=0))(0.1), "static_argnames"),
        (lambda: jax.jit(lambda n: js.simulate(OU, 0, 1, 1, n_paths=n, key=0))(2), "n_paths"),
    ],
)
def test_bad_constructions(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_asking_for_what_was_not_recorded():
    run = js.simulate(OU, jnp.zeros(()), 1, 1, key=0, record={"moments": js.Moments()})
    with pytest.raises(AttributeError, match="stored no paths"):
        _ = run.x
    with pytest.raises(KeyError, match="Did you mean 'moments'"):
        run["moment"]
