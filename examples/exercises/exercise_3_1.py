"""Integrate the Ornstein-Uhlenbeck equation `dX = -X dt + dW`, then do it again."""

import numpy as np
from matplotlib import pyplot

import jaxsde as js

ou = js.SDE(lambda x: -x, 1.0)
figure, ax = pyplot.subplots(figsize=(9, 3.5), layout="constrained")
paths = []
for key, color in (0, "black"), (1, "gray"):
    run = js.simulate(ou, x0=0.0, t_end=1000.0, dt=0.01, key=key)
    paths.append(np.asarray(run.x))
    ax.plot(run.t[:2001], paths[-1][:2001], color=color, linewidth=0.7, label=f"key={key}")
    print(
        f"key={key}: mean {paths[-1].mean():+.2f}, variance {paths[-1].var():.2f} (exact: 0, 0.5)"
    )

print(f"The two share their law, not their path: correlation {np.corrcoef(paths)[0, 1]:+.2f}")
ax.set(xlabel="t", ylabel="x")
ax.legend()
figure.savefig("exercise_3_1.png")
