"""The generated noise: its bits, its layout, and its statistics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from randomgen import Philox
from scipy import special, stats

import jaxsde as js
from jaxsde.ensemble.streams import Layout, Streams
from jaxsde.numerics.gamma import gamma
from jaxsde.numerics.index import WideIndex
from jaxsde.numerics.keys import key_words
from jaxsde.numerics.normal import normal_pair
from jaxsde.numerics.philox import philox, round_keys
from tests import reference
from tests.reference import assert_within

WIENER = js.catalog.Wiener()
word = st.integers(0, 2**32 - 1)


@jax.jit
def encrypt(key, counter):
    return jnp.stack(philox(round_keys(key), tuple(counter)))


@jax.jit
def draw(streams, first_step):
    """Normals of shape (8 steps, components, paths), as the time loop gets them."""
    block = streams.normals(
        first_step.plus(jnp.arange(8)), range(2), Layout(inline=True, split=True)
    )
    return jnp.array([block(j) for j in range(8)])


def source(seed, n_paths, first_path=0):
    keys = round_keys(key_words(seed))
    return Streams(keys, WideIndex.of(first_path), n_paths)


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [  # The known-answer vectors of Random123.
        ([0] * 2, [0] * 4, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([2**32 - 1] * 2, [2**32 - 1] * 4, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0xA4093822, 0x299F31D0],
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_cipher_gives_the_published_answers(key, counter, expected):
    assert encrypt(np.uint32(key), np.uint32(counter)).tolist() == expected


@given(st.tuples(word, word), st.tuples(word, word, word, word))
def test_cipher_matches_randomgen(key, counter):
    def joined(words):
        return sum(each << 32 * i for i, each in enumerate(words))

    # randomgen counts up before it encrypts.
    known = Philox(key=joined(key), counter=(joined(counter) - 1) % 2**128, number=4, width=32)
    expected = known.random_raw(4).tolist()
    assert encrypt(np.uint32(key), np.uint32(counter)).tolist() == expected
    assert [int(each) for each in reference.philox(key, counter)] == expected


def test_polynomials_match_box_muller_in_float64():
    bits = np.random.default_rng(0).integers(0, 2**32, (2, 10**6), np.uint32)
    bits[0, :1000] >>= np.arange(1000, dtype=np.uint32) % 32  # The far tail.
    ends = np.uint32([0, 1, 2**30, 2**31 - 1, 2**31, 2**32 - 1])
    bits = np.hstack([bits, np.stack(np.meshgrid(ends, ends)).reshape(2, -1)])
    z = jax.jit(normal_pair)(*bits)
    np.testing.assert_allclose(z, reference.box_muller(*bits), rtol=0, atol=3e-6)
    assert np.abs(z).max() == pytest.approx(6.66, abs=0.005)


@pytest.mark.parametrize(
    ("n_paths", "d", "every"),
    [(1, 1, 1), (10, 3, 1), (1000, 1, 8), (1000, 1, 9), (1000, 2, 3), (100, 7, 1)],
)
def test_noise_depends_only_on_key_path_step_and_component(n_paths, d, every):
    run = js.simulate(WIENER, np.zeros(d), 40, 1, n_paths=n_paths, key=7, record=js.Paths(every))
    walk = reference.normals(7, range(40), range(n_paths), d).cumsum(axis=0)
    np.testing.assert_allclose(run.x[1:], walk[run.t[1:].astype(int) - 1], atol=3e-5)


@settings(max_examples=25)
@given(st.integers(0, 2**64 - 1), st.integers(1, 2**16 - 1), st.integers(1, 2**16 - 1))
def test_counters_carry_past_two_to_the_32(seed, step_laps, path_laps):
    step, path = step_laps * 2**32 - 4, path_laps * 2**32 - 2
    z = draw(source(seed, 4, path), WideIndex.of(step)).transpose(0, 2, 1)
    expected = reference.normals(seed, range(step, step + 8), range(path, path + 4), 2)
    np.testing.assert_allclose(z, expected, atol=3e-6)
    assert np.abs(z[4:, 2:] - reference.normals(seed, range(4), range(2), 2)).max() > 0.1


def test_paths_past_two_to_the_32_have_their_own_noise():
    first = 2**32 - 2
    run = js.simulate(WIENER, 0.0, 1, 1, n_paths=4, key=0, first_path=first)
    expected = reference.normals(0, [0], range(first, first + 4))
    np.testing.assert_allclose(run.final, expected.ravel(), atol=3e-6)


def test_kinds_of_key():
    def final(key):
        return js.simulate(WIENER, 0.0, 1, 1, n_paths=4, key=key).final.tolist()

    same = 5, np.int64(5), jnp.int32(5), jax.random.key(5), jax.random.PRNGKey(5)
    assert all(final(key) == final(5) for key in same)
    different = 5, 2**32 + 5, 6, -5, jax.random.key(5, impl="rbg"), jax.random.key(6, impl="rbg")
    assert len({tuple(final(key)) for key in different}) == len(different)


# 2**28 normals are drawn for each of four neighbouring seeds in the long run: 1.07e9 in all.
@pytest.mark.parametrize("n_draws", [2, pytest.param(128, marks=pytest.mark.long)])
def test_distribution_tails_and_correlations(n_draws):
    n_paths, n_bins, levels = 2**17, 1024, np.array([3.0, 4.0, 4.5, 5.0, 5.5])
    histogram, tails, powers, products = np.zeros(n_bins), np.zeros((2, 5)), np.zeros(4), []
    lags = [(0, 1), *((1, lag) for lag in range(1, 6)), (2, 1), (3, 1), (3, 2), (3, 4096)]
    for i in range(n_draws):
        # The axes are seed, step, component and path.
        z = np.stack([draw(source(s, n_paths), WideIndex.of(8 * i)) for s in range(4)])
        z = z.astype(float)
        cells = (special.ndtr(z.ravel()) * n_bins).astype(int)
        histogram += np.bincount(cells, minlength=n_bins)
        far = z[np.abs(z) > levels[0]]
        tails += [(sign * far[:, None] > levels).sum(axis=0) for sign in (1, -1)]
        square = z * z
        powers += [z.sum(), square.sum(), np.vdot(square, z), np.vdot(square, square)]
        excess = (square - 1) / 2**0.5
        products.append(
            [
                lagged_product(a, b, *lag)
                for lag in lags
                for a, b in ((z, z), (excess, excess), (z, excess))
            ]
        )
    n = histogram.sum()
    assert n == n_draws * 2**23
    assert 1e-4 < stats.chisquare(histogram).pvalue < 1 - 1e-4
    low, high = stats.poisson.interval(1 - 1e-5, n * stats.norm.sf(levels))
    assert ((low <= tails) & (tails <= high)).all()
    assert_within(powers / n, [0, 1, 0, 3], np.sqrt(np.array([1, 2, 15, 96]) / n))
    assert_within(np.sum(products, axis=0), 0, n_draws**0.5)


def lagged_product(a, b, axis, lag):
    """For independent values of unit variance, this has mean 0 and variance 1."""
    early, late = np.moveaxis(a, axis, 0)[:-lag], np.moveaxis(b, axis, 0)[lag:]
    return np.einsum("ijkl,ijkl", early, late) / early.size**0.5


@pytest.mark.long
def test_a_run_past_two_to_the_32_steps_does_not_repeat_its_noise():
    # Each step forgets the state, which thus shows the latest normal.
    forgetful = js.SDE(lambda x: -x, 1.0)
    run = js.simulate(forgetful, 0.0, 2**32 + 3, 1, key=1, record=js.Paths(every=2**31 + 1))
    steps = [2**31, 2**32 + 1, 2**32 + 2]
    assert run.t.tolist() == [0, *(step + 1 for step in steps)]
    np.testing.assert_allclose(run.x[1:], reference.normals(1, steps, [0]).ravel(), atol=1e-5)


def gammas(shapes):
    keys = round_keys(jnp.array([3, 4], jnp.uint32))

    def one(path, shape):
        return gamma(shape, lambda attempt: philox(keys, (attempt.astype(path.dtype), *[path] * 3)))

    return jax.vmap(one)(jnp.arange(len(shapes), dtype=jnp.uint32), shapes)


@pytest.mark.long
@pytest.mark.parametrize("shape", [0.1, 0.5, 0.999, 1.0, 1.5, 7.0, 300.0, 1e6])
def test_gamma_numbers(shape):
    samples, law = np.asarray(jax.jit(gammas)(jnp.full(2**21, shape)), float), stats.gamma(shape)
    assert stats.kstest(samples, law.cdf).pvalue > 1e-4
    assert_within((samples > law.isf(1e-4)).mean(), 1e-4, (1e-4 / samples.size) ** 0.5)


def test_gamma_numbers_end_at_any_shape():
    found = gammas(jnp.array([0.0, -1.0, np.nan, 1e30]))
    np.testing.assert_allclose(found, [0, np.nan, np.nan, 1e30], rtol=1e-6)
