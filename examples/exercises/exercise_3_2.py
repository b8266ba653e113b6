"""Integrate three other equations. None of them behaves as tamely as Ornstein-Uhlenbeck."""

import warnings

import numpy as np
from matplotlib import pyplot

import jaxsde as js

figure, axes = pyplot.subplots(1, 3, figsize=(12, 3.5), layout="constrained")

cubic = js.SDE(lambda x: 4 * x**3 + 2 * x - 100, 1.0)
with warnings.catch_warnings(action="ignore", category=js.FailedPathsWarning):
    run = js.simulate(cubic, x0=0.0, t_end=0.05, dt=1e-5, n_paths=20, key=0)
print(f"1. The drift points outward, and X reaches infinity: {run.failure_report}.")
run.plot(axes[0]).set(ylim=(-20, 2), title="f = 4x³ + 2x - 100, g = 1")

bursts = js.SDE(lambda x: 5 - 2 * x, lambda x: 0.5 + x**2 / 4)
run = js.simulate(bursts, x0=0.0, t_end=20.0, dt=1e-4, n_paths=3, key=0, record=js.Paths(100))
x = np.asarray(run.x)
print(
    f"2. The density falls only as x⁻⁴: the median is {np.median(x):.1f}, the peak {x.max():.0f}."
)
run.plot(axes[1]).set(title="f = 5 - 2x, g = 1/2 + x²/4")

growth = js.SDE(lambda x: 3 * x, lambda x: x / 5)
run = js.simulate(growth, x0=1.0, t_end=1.0, dt=1e-4, n_paths=2000, key=0, record=js.Paths(100))
print(
    f"3. X grows without end: its mean at t = 1 is {run.final.mean():.1f} (exact: {np.e**3:.1f})."
)
run.plot(axes[2]).set(title="f = 3x, g = x/5")
figure.savefig("exercise_3_2.png")
