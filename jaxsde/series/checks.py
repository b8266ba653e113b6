"""Faults of a record that stand in the way of any estimate."""

from typing import Any

_MOST_ROUNDING_SHARE = 0.02  # Of the mean squared increment.


def is_coarse(position: Any, power: Any, resolution: float) -> Any:
    """Whether rounding near `position` is a notable part of the mean squared increment."""
    # The variance that rounding adds to a difference, averaged over the spacings near there.
    return ((resolution * position) ** 2 / 12 > _MOST_ROUNDING_SHARE * power) & (power > 0)


def coarse_values() -> ValueError:
    return ValueError(
        "The values are so far from zero that their floating-point type is too coarse for "
        "their increments. Record or simulate them in float64, or about a nearer origin."
    )


def constant_series(component: int, state_shape: tuple[int, ...]) -> ValueError:
    subject = f"Component {component} of the series" if state_shape else "The series"
    return ValueError(f"{subject} is constant, so it has no drift or noise to estimate.")
