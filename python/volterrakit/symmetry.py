"""Nowak's maps between a symmetric kernel and its distinct coefficients.

A kernel with `p` axes of length `m` has one coefficient for each ascending tuple of indices, in
the order of `itertools.combinations_with_replacement(range(m), p)`. A coefficient is the sum of
the kernel over all orderings of its tuple.
"""

from math import comb

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from volterrakit import _core
from volterrakit.base.arguments import (
    MAX_DENSE_TERMS,
    MAX_ENTRIES,
    MAX_ORDER,
    Floats,
    finite_array,
    integer,
)
from volterrakit.base.work import count_threads

__all__ = ["pack", "pack_matrix", "packed_penalty", "unpack", "unpack_matrix"]


def pack_matrix(m: int, p: int) -> csr_array:
    """T_p, the sparse matrix that takes a flattened kernel to its coefficients."""
    n_terms = _check_size(m, p)
    positions = _core.positions(m, p)
    columns = np.arange(len(positions))
    return csr_array((np.ones(len(positions)), (positions, columns)), (n_terms, len(positions)))


def unpack_matrix(m: int, p: int) -> csr_array:
    """U_p, the sparse matrix that takes coefficients to the flattened symmetric kernel."""
    n_terms = _check_size(m, p)
    positions = _core.positions(m, p)
    shares = 1 / _core.multiplicities(m, p)[positions]
    return csr_array((shares, positions, np.arange(len(positions) + 1)), (len(positions), n_terms))


def pack(kernel: ArrayLike) -> Floats:
    """The coefficients of a kernel of shape `(m,) * p`, which need not be symmetric.

    Examples
    --------
    >>> pack([[1, 2], [3, 4]]).tolist()
    [1.0, 5.0, 4.0]
    """
    values = finite_array("kernel", kernel)
    if len(set(values.shape)) != 1:
        raise ValueError(f"kernel must have equally long axes, but has shape {values.shape}.")
    _check_size(len(values), values.ndim)
    return _core.pack(values.ravel(), len(values), values.ndim)


def unpack(theta: ArrayLike, m: int, p: int) -> Floats:
    """The symmetric kernel, of shape `(m,) * p`, that has the coefficients `theta`.

    Examples
    --------
    >>> unpack([1, 5, 4], m=2, p=2).tolist()
    [[1.0, 2.5], [2.5, 4.0]]
    """
    n_terms = _check_size(m, p)
    values = finite_array("theta", theta, ndim=1)
    if len(values) != n_terms:
        raise ValueError(f"theta has {len(values)} values, but m={m}, p={p} needs {n_terms}.")
    return _core.unpack(values, m, p).reshape((m,) * p)


def packed_penalty(R: ArrayLike, p: int) -> Floats:
    """U_pᵀ (R ⊗ … ⊗ R) U_p, Nowak's penalty on the coefficients. No Kronecker power is formed."""
    matrix = finite_array("R", R, ndim=2)
    p = integer("p", p, 1, MAX_ORDER)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"R must be square, but has shape {matrix.shape}.")
    n_terms = comb(len(matrix) + p - 1, p)
    if n_terms > MAX_DENSE_TERMS:
        raise ValueError(
            f"An R of size {len(matrix)} gives {n_terms:,} terms at order {p}, over the limit of "
            f"{MAX_DENSE_TERMS:,}. Use a smaller R or a lower order."
        )
    return _core.packed_power(matrix, p, count_threads(None))


def _check_size(m: int, p: int) -> int:
    m = integer("m", m, 1)
    p = integer("p", p, 1, MAX_ORDER)
    if m**p > MAX_ENTRIES:
        raise ValueError(
            f"A kernel of {m}**{p} entries is over the limit of {MAX_ENTRIES:,}. "
            f"At order {p}, m can be at most {int(MAX_ENTRIES ** (1 / p) + 1e-9)}."
        )
    return comb(m + p - 1, p)
