"""Well-known models, with their exact results where those exist.

Each is an `SDE`, so its exact results follow `with_params`. They are computed in NumPy float64,
and `t` in them is the time since the start. `transition` is what the exact likelihood reads.
"""

from jaxsde.model.catalog.finance import CIR, CKLS, GBM, Heston
from jaxsde.model.catalog.linear import OU, VectorOU, Wiener
from jaxsde.model.catalog.physics import DoubleWell, KramersOscillator, Lorenz

__all__ = [
    "CIR",
    "CKLS",
    "GBM",
    "OU",
    "DoubleWell",
    "Heston",
    "KramersOscillator",
    "Lorenz",
    "VectorOU",
    "Wiener",
]
