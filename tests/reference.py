"""Slow, plain versions of the noise and of Euler-Maruyama, in NumPy float64."""

import numpy as np

LOW = np.uint64(2**32 - 1)


def philox(key, counter):
    """Philox-4x32-10 in 64-bit arithmetic. test_noise.py checks it against randomgen's."""
    a, b, c, d = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    k0, k1 = map(int, key)
    for _ in range(10):
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = (q >> 32) ^ b ^ np.uint64(k0), q & LOW, (p >> 32) ^ d ^ np.uint64(k1), p & LOW
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return a, b, c, d


def box_muller(radius_bits, angle_bits):
    uniform = ((radius_bits >> 1).astype(np.float32) + np.float32(0.5)).astype(float) / 2**31
    radius = np.sqrt(-2 * np.log(uniform))
    angle = (angle_bits.astype(np.uint32) << 1).view(np.int32) * np.pi / 2**32
    return radius * np.sin(angle), radius * np.cos(angle) * np.where(angle_bits >> 31, -1, 1)


def normals(seed, steps, paths, n_components=1):
    """The noise as docs/noise.md defines it, of shape (steps, paths, components)."""
    axes = (np.array(values, np.uint64) for values in (steps, paths, range(n_components)))
    step, path, component = np.meshgrid(*axes, indexing="ij")
    counter = component, (step - step % 4) & LOW, path & LOW, (path >> 32) << 16 | step >> 32
    a, b, c, d = philox(divmod(seed, 2**32), counter)
    return np.choose((step % 4).astype(int), [*box_muller(a, b), *box_muller(c, d)])


def euler(drift, noise, x0, t, dw):
    """All states, for functions of (x, t) that take a batch of paths and give diagonal noise."""
    states = [np.broadcast_to(x0, dw.shape[1:]).astype(float)]
    for now, dt, increment in zip(t[:-1], np.diff(t), dw, strict=True):
        x = states[-1]
        states.append(x + drift(x, now) * dt + noise(x, now) * increment)
    return np.stack(states)


def assert_within(value, truth, stderr, bias=0.0):
    """Within 4.5 standard errors, beyond a bias that the caller has bounded."""
    excess = np.abs(np.asarray(value, float) - truth) - bias
    assert np.all(excess <= 4.5 * stderr), f"{value} is not {truth} ± {stderr} (bias {bias})"
