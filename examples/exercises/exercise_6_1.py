"""Estimate the drift and noise of an Ornstein-Uhlenbeck record, and vary the interval."""

import numpy as np
from matplotlib import pyplot

import jaxsde as js

STEP = 0.001
ou = js.SDE(lambda x: -x, 1.0)
x = np.asarray(js.simulate(ou, 0.0, t_end=20_000.0, dt=STEP, key=0, record=js.Paths(10)).x)

at = js.kramers_moyal(x, dt=0.01, bins=[-0.55, -0.45], lags=1)
print(f"At x = -0.5: drift {at.drift[0]:.3f} ± {at.drift_stderr[0]:.3f} (true: 0.5), ", end="")
print(f"d2 {at.d2[0]:.3f} ± {at.d2_stderr[0]:.3f} (true: 0.5)\n")

print("The direct estimate falls short as the interval grows. The default does not.")
print(f"{'dt':>6}{'direct rate':>14}{'direct noise':>14}{'default rate':>14}{'default noise':>14}")
figure, axes = pyplot.subplots(2, 2, figsize=(9, 7), layout="constrained")
for every in 1, 10, 30:
    print(f"{0.01 * every:6.2f}", end="")
    for row, lags in zip(axes, (1, None), strict=True):
        km = js.kramers_moyal(x[::every], dt=0.01 * every, bins=20, range=(-1, 1), lags=lags)
        print(f"{-np.polyfit(km.x, km.drift, 1)[0]:14.3f}{km.noise.mean():14.3f}", end="")
        km.plot(row, model=ou if every == 30 else None, label=f"dt = {0.01 * every:g}")
        row[0].set_title("direct" if lags else "default")
    print()
figure.savefig("exercise_6_1.png")
