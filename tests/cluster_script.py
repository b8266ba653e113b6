"""One of two processes that run the same study. It writes its results as JSON."""

import json
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jaxlib import _jax

import jaxsde as js
from tests.records import cir


def study(devices, folder=None):
    model, x = js.catalog.OU(), cir(400_000, 0.01)
    record = {"x": js.Paths(5), "m": js.Moments(5)}
    options = {"n_paths": 1001, "key": 3, "devices": devices}
    run = js.simulate(model, 0.0, 1.0, 0.1, record=record, checkpoint=folder, **options)
    km = js.kramers_moyal(x, 0.01, bins=5, lags=1, devices=devices)
    fit = js.fit(js.catalog.OU(1.0, 1.0, 1.0), x, 0.01, likelihood="euler", devices=devices)

    def variance(model):
        return js.simulate(model, 0.0, 1.0, 0.1, record=js.Moments(None), **options).result.variance

    slope = jax.jit(jax.grad(variance))(model).params["sigma"]
    results = {"x": run.x, "final": run.final, "variance": run["m"].variance, "slope": slope}
    results |= {"count": km.count, "d2": km.d2, "fit": list(fit.params.values())}
    if jax.process_index() == 0:
        assert len(fit.residuals) == fit.count  # It must not wait for the other process.
    return {name: np.asarray(value).tolist() for name, value in results.items()}


def refusal(**options):
    try:
        js.simulate(js.catalog.OU(), 0.0, 1.0, 0.1, n_paths=1001, devices=jax.devices(), **options)
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    address, process, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    jax.config.update("jax_num_cpu_devices", 2)
    # Gloo would listen on whatever address the host's name has.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    found = {
        "study": study(jax.devices(), folder),
        "other keys": refusal(key=process),
        "one refuses": refusal(key=0, checkpoint=folder if process else folder / "fresh"),
    }
    (folder / f"{process}.json").write_text(json.dumps(found))
