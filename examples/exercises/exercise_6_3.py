"""Find the drift and noise behind a record. Here it is simulated, so the answer can be checked."""

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot

import jaxsde as js

hidden = js.SDE(lambda x: x - 2 * x**3, lambda x: 0.2 + jnp.maximum(0.25 - x**2, 0))
run = js.simulate(hidden, 0.0, t_end=20_000.0, dt=0.001, key=0, record=js.Paths(10))
x, t = np.asarray(run.x), run.t

km = js.kramers_moyal(x, t=t, lags=1)
print(km.polynomial(drift=5, d2=2))

# The noise has kinks, which no polynomial follows. Splines do.
model = km.to_sde()
points = np.array([-0.8, -0.4, 0.0, 0.4, 0.8])
print(f"\n{'x':>5}{'drift':>9}{'true':>8}{'noise':>9}{'true':>8}")
found, true = (jax.vmap(each.coefficients)(points) for each in (model, hidden))
for values in zip(points, found[0], true[0], found[1], true[1], strict=True):
    print("{:5.1f}{:9.3f}{:8.3f}{:9.3f}{:8.3f}".format(*values))

figure, axes = pyplot.subplots(2, 2, figsize=(9, 7), layout="constrained")
km.plot(axes[0], model=hidden)
js.kramers_moyal(x, t=t, lags=20).plot_lags(axes[1])
figure.savefig("exercise_6_3.png")
