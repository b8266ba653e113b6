"""How often the 95% intervals of `kramers_moyal` hold the truth, and how large its errors are."""

from collections.abc import Callable, Iterable

import jax.numpy as jnp
import numpy as np

import jaxsde as js
from benchmarks.timing import markdown
from tests.records import ou, ou_at

Curve = Callable[[np.ndarray], np.ndarray]
OU = np.negative, lambda x: np.full_like(x, 0.5)
WELL = lambda x: x - x**3, lambda x: 0.15 + 0.1 * x**2


def row(name: str, n: int, dt: float, estimates: Iterable, truth: tuple[Curve, Curve]) -> list[str]:
    drift, d2 = truth
    misses = [
        (km.drift - drift(km.x), km.drift_stderr, km.d2 / d2(km.x) - 1, km.d2_stderr / d2(km.x))
        for km in estimates
    ]
    a, a_error, b, b_error = np.concatenate(misses, axis=1)
    shares = [
        f"{np.mean(abs(miss) < 1.96 * error):.1%}" for miss, error in ((a, a_error), (b, b_error))
    ]
    sizes = [f"{np.mean(a**2) ** 0.5:.2f}", f"{np.mean(b**2) ** 0.5:.1%}"]
    return [name, f"{n:,}", f"{dt:g}", str(len(misses)), *shares, *sizes]


def irregular(n: int, dt: float, seed: int) -> object:
    t = np.random.default_rng([seed, 1]).exponential(dt, n).cumsum()
    return js.kramers_moyal(ou_at(t, seed), t=t)


def well(n: int, dt: float, seed: int) -> object:
    model = js.SDE(WELL[0], lambda x: jnp.sqrt(2 * WELL[1](x)))
    starts, record = js.PerPath(np.linspace(-1.3, 1.3, n // 1000)), js.Paths(200)
    return js.kramers_moyal(
        js.simulate(model, starts, 1000 * dt, dt / 200, key=seed, record=record)
    )


if __name__ == "__main__":
    rows = [
        row("OU, rate 1", n, dt, (js.kramers_moyal(ou(n, dt, i), dt=dt) for i in range(200)), OU)
        for n, dt in [(1000, 0.1), (10**5, 0.01), (10**5, 0.1), (10**5, 0.3), (10**6, 0.1)]
    ]
    rows.append(
        row("OU, Poisson times", 10**5, 0.1, (irregular(10**5, 0.1, i) for i in range(200)), OU)
    )
    for n, dt in [(10**6, 0.02), (10**5, 0.1), (10**6, 0.2)]:
        rows.append(row("Double well", n, dt, (well(n, dt, i) for i in range(30)), WELL))
    header = ["Process", "Samples", "dt", "Records", "Drift", "d2", "RMS error of drift", "of d2"]
    print(markdown(header, rows))
