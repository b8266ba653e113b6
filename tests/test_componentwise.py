"""Small vectors are simulated one component at a time. That must change no result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsde.numerics.componentwise import Components, componentwise
from jaxsde.numerics.inspection import has_degree

M = np.arange(9.0).reshape(3, 3)
WIDE = np.linspace(-1, 1, 120).reshape(40, 3)
SPLIT = {
    "unpacking": lambda x: jnp.array([b - a for a, b in zip(x, x[::-1], strict=True)]),
    "slices": lambda x: jnp.concatenate([x[::2], x[1:2], *jnp.split(x, [1])]),
    "roll": lambda x: jnp.roll(x, 1) * jnp.flip(x),
    "products": lambda x: M @ x + x @ M + (x @ x) * x + jnp.outer(x, x**2).T[0],
    "matrix products": lambda x: jnp.einsum("ij,ik->kj", jnp.outer(x, x + 1), M[:, :2]),
    "batched product": lambda x: jnp.einsum("ij,ij->i", M * x, M),
    "batched matrices": lambda x: jnp.einsum(
        "ibj,jkb->bik", M * x[:2, None, None], M[..., None] * x
    ),
    "sums": lambda x: x.mean() + (M * x).sum(axis=0) + (M * x).sum(axis=1) + (M * x).sum(),
    "reshapes": lambda x: jnp.stack([x, 2 * x], 1).reshape(2, 3, order="F")[None].squeeze(0),
    "choices": lambda x: jnp.where((x > 0) & (x < 1), jnp.exp(x), 2) * jnp.clip(x, -0.5, 0.5),
}
WHOLE = {
    "constant": lambda x: jnp.ones(3),
    "updates": lambda x: x.at[1].set(x[0]).cumsum() + jnp.sort(x) + x.max(),
    "network": lambda x: jax.nn.softplus(WIDE @ x) @ WIDE - x,
    "control flow": lambda x: jax.lax.cond(x[0] > 0, jnp.sin, jnp.cos, x) + x[jnp.argmax(x)],
    "empty": lambda x: jnp.concatenate([x[:0], x]) + x[3:].sum(),
}


def evaluate(function, x):
    scalars = Components.of(list(x), (3,))
    return jnp.stack(componentwise(lambda x: [function(x)], scalars)[0])


@pytest.mark.parametrize("name", SPLIT | WHOLE)
def test_values_and_gradients_are_unchanged(name):
    function = (SPLIT | WHOLE)[name]

    def both(function):
        batch = jax.vmap(lambda x: (function(x), jax.jacrev(function)(x)))
        return jax.jit(batch)(np.random.default_rng(0).normal(size=(8, 3)))

    for ours, plain in zip(
        both(lambda x: evaluate(function, x)), both(lambda x: function(x).ravel()), strict=True
    ):
        np.testing.assert_allclose(ours, plain, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", SPLIT)
def test_common_operations_leave_nothing_that_blocks_fusion(name):
    def scalars(*x):
        return componentwise(lambda x: [SPLIT[name](x)], Components.of(x, (3,)))

    used = {eqn.primitive.name for eqn in jax.make_jaxpr(scalars)(1.0, 2.0, 3.0).eqns}
    assert not used & {"concatenate", "stack", "dot_general", "reduce_sum"}


@pytest.mark.parametrize(
    ("function", "degree"),
    [
        (lambda x: np.ones((3, 3)) @ (2 - x) / jnp.sin(3.0), 1),
        (lambda x: jnp.where(np.arange(3) > 0, x, 0), 1),
        (lambda x: jnp.roll(x, 1) * x[0] + x**2, 2),
        (lambda x: jnp.square(x) * x, 3),
        (lambda x: jnp.where(x > 0, x, 0), None),
        (lambda x: x.astype(int).astype(float), None),
        (lambda x: x[x[0].astype(int)], None),
        (lambda x: 1 / x, None),
        (lambda x: x**-1, None),
        (jnp.sign, None),
        (jax.nn.relu, None),
    ],
)
def test_degrees_of_polynomials(function, degree):
    found = (k for k in range(9) if has_degree(function, np.ones(3), at_most=k))
    assert next(found, None) == degree
