"""A million paths of `dX = (X - X³) dt + 0.5 dW`, beside the exact stationary law."""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot

import jaxsde as js

T_END, DT = 12.0, 0.002  # Long enough to forget the start; fine enough to hide Euler's bias.
ORDERS = (1, 2, 4)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--paths", type=int, default=10**6)
parser.add_argument("--plot", default="double_well.png", help="the file to write")
args = parser.parse_args()

well = js.catalog.DoubleWell()
record = {
    "powers": js.Expectation(lambda x: jnp.stack([x**order for order in ORDERS])),
    "law": js.Histogram(100, range=(-2, 2)),
}
started = time.perf_counter()
run = js.simulate(well, x0=0.0, t_end=T_END, dt=DT, n_paths=args.paths, key=0, record=record)
seconds = time.perf_counter() - started

print(f"{args.paths:,} paths of {run.clock.n_steps:,} steps; {run.failure_report}\n")
print(f"{'':8}{'simulated':>10}{'± error':>10}{'exact':>10}")
for order, mean, stderr in zip(ORDERS, run["powers"].mean, run["powers"].stderr, strict=True):
    print(f"{f'E[X^{order}]':8}{mean:10.5f}{stderr:10.5f}{well.stationary_moment(order):10.5f}")
rate = args.paths * run.clock.n_steps / seconds / 1e6
print(
    f"\n{seconds:.1f} s on the {jax.default_backend().upper()}, compilation included: "
    f"{rate:,.0f} million path-steps a second"
)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4), layout="constrained")
# The same key gives the same paths, so these are the first of the million.
js.simulate(well, 0.0, T_END, DT, n_paths=12, key=0, record=js.Paths(every=10)).plot(left)
left.set_title("The first 12 paths")
x = np.linspace(-2, 2, 400)
run["law"].plot(right).plot(x, well.stationary_density(x), "k", linewidth=1)
right.legend(["simulated", "exact"])
right.set_title(f"All paths at t = {T_END:g}")
figure.savefig(args.plot, dpi=120)
print(f"Wrote {args.plot}")
