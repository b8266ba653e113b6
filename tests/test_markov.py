"""The algorithms on rates, against dense linear algebra and exact arithmetic."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm

from jaxsde.markov.elimination import Elimination
from jaxsde.markov.equilibrium import stationary_law
from jaxsde.markov.lattice import Lattice, opposite
from jaxsde.markov.propagation import propagate
from jaxsde.markov.rates import Rates
from jaxsde.markov.sensitivity import Sensitivity
from jaxsde.markov.spectrum import slowest_modes


def random_rates(random, shape, periodic, *, wide=False, loss=0.1, decades=1):
    lattice = Lattice(shape, periodic)
    moves = [lattice.along(axis) for axis in range(len(shape))]
    moves += [lattice.along(0, 2), (1, -1, 0)[: len(shape)]] * wide
    jumps = {
        each: 10 ** -(decades * random.random(shape)) * lattice.stays(each)
        for move in moves
        for each in (move, opposite(move))
    }
    return Rates(jumps, loss * random.random(shape), lattice)


def dense(rates):
    """Written apart from the library's own products."""
    shape = rates.lattice.shape
    matrix = np.diag(-rates.loss.ravel())
    for move, rate in rates.jumps.items():
        for source, index in enumerate(np.ndindex(shape)):
            target = np.ravel_multi_index(np.add(index, move), shape, mode="wrap")
            matrix[target, source] += rate[index]
            matrix[source, source] -= rate[index]
    return matrix


@st.composite
def lattices(draw):
    d = draw(st.integers(1, 3))
    sides = st.integers(2, {1: 90, 2: 11, 3: 5}[d])
    shape, periodic = (tuple(draw(each) for _ in range(d)) for each in (sides, st.booleans()))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    return random_rates(random, shape, periodic, wide=draw(st.booleans())), random.random(shape)


@settings(max_examples=40)
@given(lattices())
def test_elimination_solves_both_ways(case):
    rates, b = case
    matrix, elimination = dense(rates), Elimination(rates)
    np.testing.assert_allclose(-matrix @ elimination.solve(b).ravel(), b.ravel(), atol=1e-11)
    backward = elimination.solve(b, backward=True)
    np.testing.assert_allclose(-matrix.T @ backward.ravel(), b.ravel(), atol=1e-11)


@settings(max_examples=25)
@given(lattices(), st.floats(-3, 2), st.booleans())
def test_propagation_is_the_exponential(case, log_time, backward):
    rates, v = case
    times, matrix = 10**log_time * np.array([1, 0, 0.3]), dense(rates)
    found = propagate(rates, v, times, 1e-9, backward=backward).reshape(3, -1)
    exact = [expm((matrix.T if backward else matrix) * t) @ v.ravel() for t in times]
    assert abs(found - exact).sum(axis=1).max() < 1e-9 * v.sum()


def test_stiff_rates_over_many_decades_of_time():
    random = np.random.default_rng(0)
    rates = random_rates(random, (7, 6), (True, False), loss=1e-8, decades=6)
    v, times = random.random((7, 6)), np.geomspace(1e-2, 1e8, 21)
    exact = [expm(dense(rates) * t) @ v.ravel() for t in times]
    found = propagate(rates, v, times, 1e-8).reshape(21, -1)
    assert abs(found - exact).sum(axis=1).max() < 1e-8 * v.sum()


def test_stationary_law_keeps_every_digit_of_tiny_probabilities():
    rates = random_rates(np.random.default_rng(1), (6, 4), (False, True), loss=0, decades=40)
    rows = [[Fraction(x) for x in row] for row in dense(rates)]
    n = len(rows)
    for k in range(n - 1, 0, -1):  # Exact elimination of one state after another.
        out = sum(rows[i][k] for i in range(k))
        rows[k] = [x / out for x in rows[k]]
        for i in range(k):
            rows[i][:k] = [rows[i][j] + rows[i][k] * rows[k][j] for j in range(k)]
    law = [Fraction(1)]
    for k in range(1, n):
        law.append(sum(rows[k][j] * law[j] for j in range(k)))
    exact = np.array([float(x / sum(law)) for x in law])
    assert exact.min() < 1e-20
    np.testing.assert_allclose(stationary_law(rates).ravel(), exact, rtol=1e-10)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("times", [[0.0, 2.0, 0.5], [3e6, 1.0]], ids=["polynomial", "rational"])
def test_derivatives_of_propagation(times, backward):
    random, times = np.random.default_rng(2), np.array(times)
    rates, change = (random_rates(random, (5, 4), (True, False), loss=1e-7) for _ in range(2))
    (v, dv), cotangent = random.random((2, 5, 4)), random.random((len(times), 5, 4))
    d_times = random.random(len(times))
    a, da = (dense(each).T if backward else dense(each) for each in (rates, change))
    joint = np.block([[a, da], [0 * a, a]])
    both = [expm(joint * t) @ np.append(dv, v) for t in times]
    exact = [x[:20] + dt * a @ x[20:] for x, dt in zip(both, d_times, strict=True)]

    sensitivity = Sensitivity(1e-10, backward)
    pushed = sensitivity.push(rates, v, times, change, dv, d_times)
    np.testing.assert_allclose(pushed.reshape(len(times), -1), exact, atol=1e-7)
    pulled = sensitivity.pull(rates, v, times, cotangent)
    paired = sum(jax.tree.leaves(jax.tree.map(np.vdot, pulled, (change, dv, d_times))))
    assert paired == pytest.approx(np.vdot(cotangent, exact), rel=1e-7)


@pytest.mark.parametrize("backward", [False, True])
def test_slowest_modes(backward):
    rates = random_rates(np.random.default_rng(3), (14, 13), (True, True), wide=True)
    matrix = dense(rates).T if backward else dense(rates)
    values, vectors = slowest_modes(rates, 5, backward=backward)
    np.testing.assert_allclose(values.real, np.sort(np.linalg.eigvals(matrix).real)[:-6:-1], 1e-7)
    vectors = vectors.reshape(5, -1)
    np.testing.assert_allclose(vectors @ matrix.T, values[:, None] * vectors, atol=1e-7)
