"""Dense factorisations that Ctrl-C can interrupt, and that can run side by side.

SciPy's Python wrappers hold the GIL, and NumPy's take twice as long. So cubic work calls
SciPy's LAPACK through the function pointers that it exports. A lower triangle in C order is an
upper one to LAPACK.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, cython_lapack, lapack

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work

# One pass over a large matrix takes as long as this many multiply-adds an entry.
PASS_COST = 200
# On a little-endian processor, this serves a LAPACK of either integer width.
_Integer = ctypes.c_int64 * 1
_ZERO = (ctypes.c_double * 2)()


def cholesky(matrix: NDArray[Any], work: Work, overwrite: bool = False) -> Floats | None:
    """The lower factor from the lower triangle, or None if it is not positive definite."""
    dtype = complex if matrix.dtype.kind == "c" else float
    convert = partial(np.array, dtype=dtype, order="C", copy=None if overwrite else True)
    factor = work.run(PASS_COST * matrix.size, convert, matrix)
    return factor if work.run(len(factor) ** 3 / 6, _factorised, factor) else None


def _factorised(matrix: NDArray[Any]) -> bool:
    size = _integer(len(matrix))
    rest = _integer(len(matrix) - 1)
    info = _Integer()
    if not matrix.size:
        return True
    kind = "z" if matrix.dtype.kind == "c" else "d"
    address = matrix.ctypes.data
    _routine(kind + "potrf")(b"U", size, address, size, info)
    # The other triangle starts at the second entry, and is set to zero.
    _routine(kind + "laset")(b"L", rest, rest, _ZERO, _ZERO, address + matrix.itemsize, size)
    return not info[0]


def guarded_cholesky(
    matrix: NDArray[Any], ridge: Floats | float, work: Work, growth: float = 100.0
) -> tuple[Floats, float]:
    """The factor of `matrix + k · diag(ridge)`, and k: the first power of `growth` that has one."""
    k = 1.0
    while k < 1e18:
        factor = add_to_diagonal(matrix.copy(), k * ridge)
        if work.run(len(factor) ** 3 / 6, _factorised, factor):
            return factor, k
        k *= growth
    raise ValueError("The terms overflow float64. Use a lower order, or remove outliers from x.")


def condition(matrix: Floats, factor: Floats | None, work: Work) -> float:
    """An estimate of the condition number of `matrix`, from its Cholesky factor."""
    if factor is None:
        return np.inf
    if not len(matrix):
        return 1.0
    # The matrices here are equilibrated, so a norm below 1 means that all columns have vanished.
    norm = max(1.0, work.run(PASS_COST * factor.size, lapack.dlange, "1", matrix.T))
    return float(norm * _inverse_norm(factor))


def has_condition_under(factor: Floats, limit: float) -> bool:
    """A quick test from the factor alone, for a diagonal of at most 1. It errs towards False."""
    # The eigenvalues sum to at most n, so the least is over the determinant divided by e.
    determinant = math.prod(factor.diagonal().tolist()) ** 2
    size = len(factor)
    return math.e * size < limit * determinant or size * _inverse_norm(factor) < limit


def _inverse_norm(factor: Floats) -> float:
    # Inverse iteration finds the weakest direction u, and the inverse is then about uuᵀ / λ.
    weakest = np.sin(np.arange(1.0, len(factor) + 1) ** 2)
    with np.errstate(all="ignore"):
        for _ in range(3):
            weakest = solve(factor, weakest / np.sqrt(weakest @ weakest))
        sizes = abs(weakest)
        inverse = sizes.sum() * sizes.max() / np.sqrt(sizes @ sizes)
    return float(inverse) if inverse < np.inf else np.inf


def solve(factor: Floats, vectors: Floats) -> Floats:
    """`(factor factorᴴ)⁻¹` times one vector, or times each row."""
    if not vectors.size:
        return vectors
    # LAPACK sees the transposes, which are the conjugates.
    is_complex = factor.dtype.kind == "c"
    if vectors.size > len(factor):
        potrs = lapack.zpotrs if is_complex else lapack.dpotrs
        return potrs(factor.T, vectors.T.conj())[0].T.conj()
    trsv = blas.ztrsv if is_complex else blas.dtrsv
    halfway = trsv(factor.T, vectors.ravel().conj(), trans=2)
    return trsv(factor.T, halfway, overwrite_x=True).conj().reshape(vectors.shape)


def invert_lower(factor: Floats, work: Work) -> Floats:
    """The inverse of a lower triangular matrix."""
    inverse = work.run(PASS_COST * factor.size, partial(np.array, order="C"), factor)
    size = _integer(len(inverse))
    stride = _integer(max(len(inverse), 1))
    trtri = _routine("ztrtri" if factor.dtype.kind == "c" else "dtrtri")
    work.run(len(factor) ** 3 / 6, trtri, b"U", b"N", size, inverse.ctypes, stride, _Integer())
    return inverse


def multiply(a: Floats, b: Floats, work: Work) -> Floats:
    return work.run(a.size * b.shape[-1], np.matmul, a, b)


def eigh(matrix: Floats, work: Work) -> tuple[Floats, Floats]:
    return work.run(4 * len(matrix) ** 3, np.linalg.eigh, matrix)


def scaled(matrix: Floats, scales: Floats) -> Floats:
    """`diag(scales) @ matrix @ diag(scales)`"""
    result = matrix * scales
    result *= scales[:, None]
    return result


def less_outer(matrix: Floats, share: float, vector: Floats) -> Floats:
    """`matrix - share · vector vectorᵀ`, in the place of a matrix in C order."""
    if not matrix.size:
        return matrix
    return blas.dger(-share, vector, vector, a=matrix.T, overwrite_a=True).T


def add_to_diagonal(matrix: Floats, values: Floats | float) -> Floats:
    """Changes `matrix` in place, and returns it."""
    np.einsum("...ii->...i", matrix)[...] += values
    return matrix


def add_ridge(matrix: Floats, ridge: Floats | float = 0.0) -> Floats:
    """As `add_to_diagonal`, with just enough more to outweigh the matrix's rounding errors."""
    return add_to_diagonal(matrix, ridge + 1e-13 * np.einsum("...ii->...i", matrix))


@lru_cache(1024)
def _integer(value: int) -> Any:
    return _Integer(value)


@cache
def _routine(name: str) -> Callable[..., None]:
    capsule = cython_lapack.__pyx_capi__[name]
    api = ctypes.pythonapi
    text = ctypes.c_char_p
    name_of = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, text)(
        ("PyCapsule_GetPointer", api)
    )
    signature = name_of(capsule)
    pointers = [ctypes.c_void_p] * signature.count(b"*")
    return ctypes.CFUNCTYPE(None, *pointers)(address_of(capsule, signature))
