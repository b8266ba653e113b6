"""The Cox-Ingersoll-Ross law three ways: an ensemble, the Fokker-Planck equation, a closed form."""

import argparse

import numpy as np
from matplotlib import pyplot

import jaxsde as js

X0, T_END, DT = 0.3, 0.5, 2e-4  # Steps fine enough to hide Euler's bias.

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--paths", type=int, default=200_000)
parser.add_argument("--plot", default="three_ways.png", help="the file to write")
args = parser.parse_args()

model = js.catalog.CIR(kappa=2.0, theta=1.0, sigma=0.5)
run = js.simulate(model, X0, T_END, DT, n_paths=args.paths, key=0, record=js.Final())
fp = js.fokker_planck(model, x0=X0, t_end=T_END)
x, density = fp.grid.points, fp.evolve(X0, T_END)
exact = model.density(x, X0, T_END)

final = np.asarray(run.final, float)
print(f"{args.paths:,} paths, and {fp.grid}\n")
print(f"{'':8}{'ensemble':>10}{'± error':>10}{'density':>10}{'exact':>10}")
mean = model.mean(X0, T_END)
for order, moment in (1, mean), (2, mean**2 + model.variance(X0, T_END)):
    powers = final**order
    row = (
        powers.mean(),
        powers.std() / args.paths**0.5,
        fp.grid.integrate(x**order * density),
        moment,
    )
    print(f"{f'E[X^{order}]':8}" + "".join(f"{value:10.5f}" for value in row))
distance = fp.grid.integrate(abs(density - exact))
print(f"\nL1 distance of the density from the closed form: {distance:.1e}")

ax = fp.plot(density, ensemble=run)
ax.plot(x, exact, "C3--")
ax.legend(["ensemble", "Fokker-Planck", "closed form"])
ax.set_title(f"Cox-Ingersoll-Ross at t = {T_END:g}, from {X0:g}")
pyplot.savefig(args.plot, dpi=120)
print(f"Wrote {args.plot}")
