"""A model of smoothing splines through the binned estimates."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsde.model.sde import SDE
from jaxsde.moments.confined import confined_sde
from jaxsde.moments.observations import Observations
from jaxsde.moments.splines import basis


def smooth_sde(observations: Observations) -> SDE:
    splines, is_periodic = observations.splines, observations.is_periodic
    columns = zip(observations.values.T, observations.variances.T, strict=True)
    coefficients = [splines.fit(values, 1 / variances) for values, variances in columns]

    def curves(u: list[Any], coefficients: Any) -> list[Any]:
        index, value = basis(u, is_periodic)
        near = jnp.asarray(coefficients).T.at[index].get(mode="promise_in_bounds")
        return list(value @ near)

    fitted = splines.design @ np.transpose(coefficients)
    return confined_sde(observations, curves, np.array(coefficients), fitted)
