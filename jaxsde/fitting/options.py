"""The arguments of `fit` that choose how it searches, checked."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxsde.fitting.descent import Descent
from jaxsde.fitting.parameters import Parameters
from jaxsde.fitting.search import Limits
from jaxsde.fitting.sums import MOST_DIRECTIONS
from jaxsde.numerics.arguments import whole_number
from jaxsde.numerics.keys import key_words

_SEARCH_STEPS, _DESCENT_STEPS, _MOST_STEPS = 500, 1000, 10**6
_MOST_POLISHED = 16  # Parameters. More are likely a network's, whose maximum overfits.
_MOST_BATCH = 2**24


class Method(NamedTuple):
    """An optimizer's descent, then the search, or only one of them."""

    descent: Descent | None
    limits: Limits
    searches: bool

    @classmethod
    def of(
        cls,
        parameters: Parameters,
        optimizer: Any,
        max_steps: Any,
        batch_size: Any,
        key: Any,
        polish: Any,
    ) -> Self:
        size, limits = len(parameters.start), Limits(parameters.active_bounds, _SEARCH_STEPS)
        steps = None if max_steps is None else whole_number("max_steps", max_steps, 1, _MOST_STEPS)
        if polish and size > MOST_DIRECTIONS:
            raise ValueError(f"polish takes up to {MOST_DIRECTIONS} free parameters, not {size}.")
        if optimizer is None:
            if batch_size is not None:
                raise ValueError(
                    "Minibatches need an optimizer, such as optimizer=optax.adam(1e-2)."
                )
            if size <= MOST_DIRECTIONS:
                return cls(None, limits._replace(most_steps=steps or _SEARCH_STEPS), searches=True)
            import optax

            optimizer = optax.lbfgs()
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ValueError(
                f"optimizer must be one from optax, such as optax.adam(1e-2), not {optimizer!r}."
            )
        batch = (
            None if batch_size is None else whole_number("batch_size", batch_size, 1, _MOST_BATCH)
        )
        descent = Descent(optimizer, steps or _DESCENT_STEPS, batch, np.asarray(key_words(key)))
        return cls(descent, limits, size <= _MOST_POLISHED if polish is None else bool(polish))
