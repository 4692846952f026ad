"""Algebra on symmetric tensors, stored as one entry for each ascending tuple along the last axis.

An *entry* is the tensor's value at the tuple. A *coefficient* is that times the tuple's number of
orderings. Leading axes are carried along.
"""

from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base.arguments import Floats

Array = NDArray[Any]


def n_tuples(m: int, p: int) -> int:
    return comb(m + p - 1, p)


def tuples(m: int, p: int) -> NDArray[np.uint32]:
    return _core.tuples(m, p).reshape(n_tuples(m, p), p)


def insertions(m: int, p: int) -> NDArray[np.uint32]:
    """`table[a, i]` is the position of the p-tuple made of the (p - 1)-tuple a and the index i."""
    return _core.insertions(m, p).reshape(-1, m)


def locate(m: int, chosen: Array) -> Array:
    """The position of each row of `chosen` among all the tuples of its length."""
    positions = np.zeros(len(chosen), dtype=np.uint32)
    for p, column in enumerate(chosen.T, 1):
        positions = insertions(m, p)[positions, column]
    return positions


def orderings(chosen: Array) -> Floats:
    """Of each row, which must ascend."""
    counts, repeats = np.ones((2, len(chosen)))
    for p in range(1, chosen.shape[1]):
        repeats = 1 + repeats * (chosen[:, p] == chosen[:, p - 1])
        counts *= (p + 1) / repeats
    return counts.round()


def parents(m: int, p: int) -> tuple[Array, Array]:
    """For each p-tuple, the position of the tuple without its last index, and that index."""
    last = tuples(m, p)[:, -1]
    return np.cumsum(last == m - 1) - (last == m - 1), last


def products(values: Array, p: int) -> Array:
    """Every distinct product of p values along the last axis."""
    result = np.ones((*values.shape[:-1], 1))
    for order in range(1, p + 1):
        parent, last = parents(values.shape[-1], order)
        result = result[..., parent] * values[..., last]
    return result


def contract(entries: Array, vector: Floats, p: int) -> Array:
    """Sums one of the p axes against `vector`."""
    return entries[..., insertions(len(vector), p)] @ vector


def trace(entries: Array, matrix: Floats, p: int) -> Array:
    """Sums two of the p axes against `matrix`."""
    m = len(matrix)
    once = entries[..., insertions(m, p)] @ matrix
    return once[..., insertions(m, p - 1), np.arange(m)].sum(axis=-1)


def substitute(entries: Array, matrix: Array, p: int) -> Array:
    """Multiplies each of the p axes by `matrix`, whose shape is (old length, new length)."""
    old, new = matrix.shape
    # The last two axes are tuples of the old indices that remain, and of the new ones so far.
    mixed = entries[..., None]
    for done in range(1, p + 1):
        opened = mixed[..., insertions(old, p - done + 1), :]
        parent, last = parents(new, done)
        mixed = np.tensordot(opened, matrix, (-2, 0))[..., parent, last]
    return mixed[..., 0, :]


def to_dense(entries: Array, m: int, p: int) -> Array:
    if np.iscomplexobj(entries):
        return to_dense(entries.real, m, p) + 1j * to_dense(entries.imag, m, p)
    return _core.unpack(entries * _core.multiplicities(m, p), m, p).reshape((m,) * p)
