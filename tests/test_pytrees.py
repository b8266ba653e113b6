"""Classes with like fields must never share a compiled program."""

import dataclasses
import itertools

import jax

from jaxsde.ensemble.schemes.protocol import Scheme
from jaxsde.numerics.pytrees import pytree


def test_jit_tells_many_like_classes_apart():
    number_of = jax.jit(lambda node: node.x + node.number)
    for number in range(60):  # Enough for hashes to collide.
        kind = dataclasses.make_dataclass("Like", ["x"], namespace={"number": number})
        assert number_of(pytree(kind)(0)) == number


def test_no_two_schemes_have_the_same_structure():
    schemes = [kind(*[None] * len(dataclasses.fields(kind))) for kind in Scheme.__subclasses__()]
    assert len(schemes) > 5
    for a, b in itertools.combinations(schemes, 2):
        assert jax.tree.structure(a) != jax.tree.structure(b)


def test_static_fields_are_kept_and_leaves_are_named():
    @pytree
    @dataclasses.dataclass(frozen=True)
    class Node:
        label: str = dataclasses.field(metadata={"static": True})
        x: int

    assert jax.tree.map(lambda x: x + 1, Node("a", 1)) == Node("a", 2)
    assert jax.tree.structure(Node("a", 1)) != jax.tree.structure(Node("b", 1))
    [(path, _)] = jax.tree.leaves_with_path(Node("a", 1))
    assert jax.tree_util.keystr(path) == ".x"
