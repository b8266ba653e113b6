"""A small neural drift, fitted with Adam to a record of `dX = (X - X³) dt + 0.7 dW`."""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from matplotlib import pyplot

import jaxsde as js

WIDTH, STEPS = 12, 4000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", default="neural_drift.png", help="the file to write")
args = parser.parse_args()


def network(x: Array, weights: dict[str, Array]) -> Array:
    return jnp.tanh(weights["inner"] * x + weights["bias"]) @ weights["outer"]


truth = js.catalog.DoubleWell(sigma=0.7)
run = js.simulate(truth, x0=1.0, t_end=1000.0, dt=0.001, key=0, record=js.Paths(every=20))

weights = {"inner": np.ones(WIDTH), "bias": np.linspace(-3, 3, WIDTH), "outer": np.zeros(WIDTH)}
model = js.SDE(network, lambda x, sigma: sigma, {"weights": weights, "sigma": 1.0})
adam = optax.adam(optax.cosine_decay_schedule(0.05, STEPS))
fit = js.fit(model, run, optimizer=adam, max_steps=STEPS, batch_size=512)

x = np.linspace(-1.5, 1.5, 61)
drift = fit.estimate(lambda fitted: jax.vmap(fitted.coefficients)(x)[0])
print(f"Converged: {fit.converged}, since {fit.reason}")
print(f"sigma = {fit.estimate(lambda fitted: fitted.params['sigma'])}")
print(f"RMS error of the drift: {np.sqrt(np.mean((drift.value - (x - x**3)) ** 2)):.3f}")

figure, ax = pyplot.subplots(layout="constrained")
ax.fill_between(x, *drift.interval(), alpha=0.25, label="95% band")
ax.plot(x, drift.value, label="network")
ax.plot(x, x - x**3, "k--", linewidth=1, label="truth")
ax.set(xlabel="x", ylabel="drift")
ax.legend()
figure.savefig(args.plot, dpi=120)
print(f"Wrote {args.plot}")
