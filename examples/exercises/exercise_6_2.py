"""Estimate the three models of exercise 3.2.

One long record will not do for any of them: the first explodes, the second has bursts that no
fixed step can follow for long, and the third never returns. Many short paths serve instead.
"""

import numpy as np
from matplotlib import pyplot

import jaxsde as js

# The model, the span of the starts and of the bins, the length of a path, and the step.
CASES = {
    "f = 4x³ + 2x - 100, g = 1": (
        js.SDE(lambda x: 4 * x**3 + 2 * x - 100, 1.0),
        (-2, 2),
        2e-3,
        2e-6,
    ),
    "f = 5 - 2x, g = 1/2 + x²/4": (
        js.SDE(lambda x: 5 - 2 * x, lambda x: 0.5 + x**2 / 4),
        (0, 4),
        0.05,
        5e-5,
    ),
    "f = 3x, g = x/5": (js.SDE(lambda x: 3 * x, lambda x: x / 5), (1, 5), 0.05, 5e-5),
}

figure, axes = pyplot.subplots(3, 2, figsize=(9, 10), layout="constrained")
for row, (name, (model, span, t_end, dt)) in zip(axes, CASES.items(), strict=True):
    starts = js.PerPath(np.linspace(*span, 50_000))
    record = js.KramersMoyal(20, span, every=50)
    km = js.simulate(model, starts, t_end, dt, key=0, record=record).result
    print(f"{name}\n{km.polynomial(drift=3, d2=4)}\n")
    km.plot(row, model=model)
    row[0].set_title(name)
figure.savefig("exercise_6_2.png")
