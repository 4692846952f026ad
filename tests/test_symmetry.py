from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volterrakit as vk
from reference import nowak
from reference.volterra import products
from support import assert_close, generators, instruction_sets
from volterrakit import _core

shapes = st.tuples(st.integers(1, 6), st.integers(1, 5)).filter(lambda s: s[0] ** s[1] <= 625)


@given(shapes)
def test_tables(shape):
    assert _core.tuples(*shape).tolist() == np.ravel(nowak.tuples(*shape)).tolist()
    assert _core.positions(*shape).tolist() == nowak.positions(*shape).tolist()
    assert _core.insertions(*shape).tolist() == nowak.insertions(*shape)
    assert_close(_core.multiplicities(*shape), nowak.pack_matrix(*shape).sum(axis=1))


@given(shapes)
def test_matrices_match_and_t_undoes_u(shape):
    t, u = vk.symmetry.pack_matrix(*shape), vk.symmetry.unpack_matrix(*shape)
    assert_close(t.toarray(), nowak.pack_matrix(*shape))
    assert_close(u.toarray(), nowak.unpack_matrix(*shape))
    assert_close((t @ u).toarray(), np.eye(t.shape[0]))


@given(shapes, generators)
def test_maps_match_and_equation_6_equals_equation_2(shape, rng):
    m, p = shape
    kernel, d = np.asfortranarray(rng.normal(size=(m,) * p)), rng.normal(size=m)
    theta = vk.symmetry.pack(kernel)
    assert_close(theta, nowak.pack_matrix(m, p) @ kernel.ravel())
    assert_close(vk.symmetry.unpack(theta, m, p).ravel(), nowak.unpack_matrix(m, p) @ theta)
    assert_close(products(d[None], p)[0] @ theta, kernel.ravel() @ reduce(np.kron, [d] * p))


@given(shapes, generators)
def test_equation_11_and_its_derivative(shape, rng):
    m, p = shape
    r, direction = rng.normal(size=(2, m, m))
    assert_close(vk.symmetry.packed_penalty(r, p), nowak.product_penalty(r, p))
    assert_close(_core.packed_power(r, p, 2, direction), nowak.sum_penalty(direction, p, r))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: vk.symmetry.pack(np.ones((2, 3))), "equally long"),
        (lambda: vk.symmetry.unpack(np.ones(4), 2, 2), "needs 3"),
        (lambda: vk.symmetry.pack_matrix(1000, 4), "at most 100"),
        (lambda: vk.symmetry.packed_penalty(np.eye(100), 3), "171,700 terms"),
        (lambda: vk.symmetry.packed_penalty(np.ones((2, 3)), 2), "square"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@instruction_sets
@given(shapes, generators, st.integers(1, 40), st.integers(1, 60), st.sampled_from("CF"))
def test_tensors_at_chosen_columns(shape, rng, n_tensors, n_chosen, order):
    entries = np.asarray(rng.normal(size=(len(nowak.tuples(*shape)), n_tensors)), order=order)
    matrix, chosen = (
        rng.normal(size=(shape[0], 9)),
        rng.integers(9, size=(n_chosen, shape[1]), dtype=np.uint32),
    )
    assert_close(
        _core.at_columns(entries, matrix, chosen, 2), nowak.at_columns(entries, matrix, chosen)
    )
