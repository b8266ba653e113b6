"""Least squares on the subset of columns that the data support."""

import itertools
from functools import cache

import numpy as np


def select_columns(design: np.ndarray, values: np.ndarray, penalties: np.ndarray) -> list[int]:
    """Minimize the squared error plus the penalties of the chosen columns.

    It adds, drops and swaps columns, starting once from none and once from all.
    """
    q, r = np.linalg.qr(design)
    target, everything = q.T @ values, frozenset(range(design.shape[1]))

    @cache
    def cost(columns: frozenset[int]) -> float:
        part = r[:, sorted(columns)]
        residual = target - part @ np.linalg.lstsq(part, target)[0]
        return float(residual @ residual + penalties[list(columns)].sum())

    def descend(columns: frozenset[int]) -> frozenset[int]:
        while True:
            best = min((columns ^ {each} for each in everything), key=cost)
            if cost(best) >= cost(columns):
                swaps = itertools.product(columns, everything - columns)
                best = min((columns ^ set(pair) for pair in swaps), key=cost, default=columns)
            if cost(best) >= cost(columns):
                return columns
            columns = best

    best = min(descend(frozenset()), descend(everything), key=cost)
    return sorted(best)
