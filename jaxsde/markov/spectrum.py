"""The slowest modes of a generator.

They are the largest modes of `exp(A t)`. The usual shift and invert finds those nearest to zero
instead. It would miss any that decay slowly while they oscillate fast, so it serves only real
spectra.
"""

from collections.abc import Callable

import numpy as np

from jaxsde.markov.elimination import LEAST_LOSS
from jaxsde.markov.flow import Flow
from jaxsde.markov.rates import Rates
from jaxsde.markov.stages import Stepper

_MOST_DENSE = 150
_TOLERANCE, _GLANCE = 1e-10, 1e-2
_SLOW = 1e-5  # Rates this far below the scale on which they were found have lost digits.


def slowest_rates(rates: Rates, count: int) -> np.ndarray:
    """The eigenvalues of `slowest_modes`, which on a line come far cheaper alone."""
    rates, n = rates.trimmed(), rates.lattice.size
    if rates.is_birth_death:
        from scipy.linalg import eigvalsh_tridiagonal

        coupling = np.sqrt(rates.jumps[1,][:-1]) * np.sqrt(rates.jumps[-1,][1:])
        last = n - count, n - 1
        values = eigvalsh_tridiagonal(-rates.departures, coupling, "i", last)[::-1]
        is_closed = not rates.loss.any()
        if (-values[int(is_closed) :] > 1e-10 * rates.fastest).all():
            values[0] *= not is_closed
            return values + 0.0
    return slowest_modes(rates, count)[0]


def slowest_modes(
    rates: Rates, count: int, *, backward: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues by falling real part, and a row for each eigenvector. Complex only if needed."""
    flow = Flow(rates, backward)
    if flow.size <= max(_MOST_DENSE, 4 * count):
        basis, scale = np.eye(flow.size), flow.fastest
    else:
        basis, scale = _slow_subspace(flow, count)
    values, vectors = _sorted(*_projected(flow.apply, basis))
    _resolve_slowest(flow, values, vectors, scale)
    values, vectors = (each[:count] for each in _sorted(values, vectors))
    if not rates.loss.any():
        values[0] = 0
    peaks = np.take_along_axis(vectors, abs(vectors).argmax(axis=1)[:, None], axis=1)
    vectors = (vectors / peaks).reshape(count, *rates.lattice.shape)
    is_real = (abs(values.imag) <= 1e-7 * abs(values)).all()
    return (values.real, vectors.real) if is_real else (values, vectors)


def _slow_subspace(flow: Flow, count: int) -> tuple[np.ndarray, float]:
    """Orthonormal rows that span at least `count` slowest modes, and the rate that sifted them."""
    from scipy.sparse.linalg import LinearOperator, eigs

    random, shape = np.random.default_rng(0), flow.rates.lattice.shape
    crossing = sum(abs(drift).mean() / n for drift, n in zip(flow.rates.drifts, shape, strict=True))
    wait = 1 / (2 * crossing + 20 * flow.fastest * count ** (2 / len(shape)) / max(shape) ** 2)

    stepper, inverts = Stepper(flow, _TOLERANCE), len(shape) < 3 and flow.has_real_spectrum

    def largest(
        k: int, known: np.ndarray, tolerance: float = _TOLERANCE
    ) -> tuple[np.ndarray, np.ndarray]:
        def waited(v: np.ndarray) -> np.ndarray:
            v = v - known.T @ (known @ v)
            v = flow.resolve(v, 1 / wait) if inverts else stepper.advance(v, np.array([wait]))[0]
            return v - known.T @ (known @ v)

        operator = LinearOperator((flow.size,) * 2, waited, dtype=float)
        start = waited(random.random(flow.size))
        values, vectors = eigs(operator, k, v0=start, ncv=2 * k + 12, tol=tolerance)
        return abs(values), _real_span(vectors.T)

    sizes, basis = largest(count, np.zeros((0, flow.size)))
    while sizes.min() < _SLOW:
        wait /= 8
        sizes, basis = largest(count, np.zeros((0, flow.size)))
    # Arnoldi's method can miss copies of a repeated eigenvalue, so look among what is left.
    while largest(1, basis, _GLANCE)[0][0] > (least := np.sort(sizes)[-count]) * (1 - 2 * _GLANCE):
        size, more = largest(1, basis)
        if size[0] <= least * (1 + 1e-8):
            break
        sizes, basis = np.append(sizes, np.repeat(size, len(more))), np.concatenate([basis, more])
    return basis, 1 / wait


def _resolve_slowest(flow: Flow, values: np.ndarray, vectors: np.ndarray, scale: float) -> None:
    """Mend, in place, modes that cross high barriers, from resolvents at ever smaller shifts."""
    n_known = int(not flow.rates.loss.any())
    slow = np.arange(len(values))
    while scale > LEAST_LOSS * flow.fastest / _SLOW:
        scale *= _SLOW
        slow = slow[abs(values[slow]) < scale]
        if len(slow) <= n_known:
            return
        basis = _real_span(vectors[slow])[: len(slow)]
        shares, vectors[slow] = _projected(lambda v, s=scale: flow.resolve(v, s), basis)  # type: ignore[misc]
        values[slow] = scale * (1 - 1 / shares)


def _projected(
    operator: Callable[[np.ndarray], np.ndarray], basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eig(basis @ np.array(list(map(operator, basis))).T)
    return values.astype(complex), (vectors.T @ basis).astype(complex)


def _real_span(vectors: np.ndarray) -> np.ndarray:
    from scipy.linalg import orth

    return orth(np.concatenate([vectors.real, vectors.imag]).T, rcond=1e-9).T


def _sorted(values: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.lexsort([-values.imag, -values.real])
    return values[order], vectors[order]
