"""Calibrates Heston's model to option prices, by gradients through a Monte Carlo run."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import jaxsde as js

SPOT, RATE, STRIKES = 100.0, 0.03, np.array([80.0, 90.0, 100.0, 110.0, 120.0])
EXPIRIES, DT, STEPS_BETWEEN_EXPIRIES = np.array([0.5, 1.0, 1.5, 2.0]), 1 / 64, 32
PATHS, UPDATES = 2**16, 40

# The market is the same model, priced by its Fourier integral.
TRUTH = {"v0": 0.03, "kappa": 2.0, "theta": 0.06, "xi": 0.4, "rho": -0.7}
START = {"v0": 0.1, "kappa": 1.0, "theta": 0.1, "xi": 0.2, "rho": 0.0}


def heston(params: dict) -> tuple[js.catalog.Heston, list]:
    rest = {name: value for name, value in params.items() if name != "v0"}
    return js.catalog.Heston(r=RATE, **rest), [SPOT, params["v0"]]


def exact_calls(params: dict) -> np.ndarray:
    model, x0 = heston(params)
    return model.call_price(x0, EXPIRIES[:, None], STRIKES)


def simulated_calls(params: dict) -> Array:
    """With one key, the prices are a smooth function of the parameters."""
    # A put has less variance than a call, and parity turns one into the other.
    puts = js.Expectation(lambda x: jnp.maximum(STRIKES - x[0], 0), every=STEPS_BETWEEN_EXPIRIES)
    run = js.simulate(
        *heston(params), EXPIRIES[-1], DT, n_paths=PATHS, key=0, record=puts, antithetic=True
    )
    return SPOT + np.exp(-RATE * EXPIRIES)[:, None] * (run.result.mean[1:] - STRIKES)


def constrained(free: dict) -> dict:
    return {name: (jnp.tanh if name == "rho" else jnp.exp)(value) for name, value in free.items()}


market = exact_calls(TRUTH)
optimizer = optax.lbfgs()


def loss(free: dict) -> Array:
    return jnp.mean((simulated_calls(constrained(free)) - market) ** 2)


@jax.jit
def update(free: dict, state: optax.OptState) -> tuple[dict, optax.OptState]:
    value, grad = optax.value_and_grad_from_state(loss)(free, state=state)
    changes, state = optimizer.update(grad, state, free, value=value, grad=grad, value_fn=loss)
    return optax.apply_updates(free, changes), state


free = {name: (jnp.arctanh if name == "rho" else jnp.log)(value) for name, value in START.items()}
state = optimizer.init(free)
for _ in range(UPDATES):
    free, state = update(free, state)

found = jax.tree.map(float, constrained(free))
print(f"{'':6}{'start':>8}{'found':>8}{'truth':>8}")
for name in TRUTH:
    print(f"{name:6}{START[name]:8.3f}{found[name]:8.3f}{TRUTH[name]:8.3f}")
errors = (np.sqrt(np.mean((exact_calls(each) - market) ** 2)) for each in (START, found))
print("RMS error of the prices: {:.3f} at the start, {:.3f} at the end".format(*errors))
