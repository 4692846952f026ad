"""Dense factorisations that Ctrl-C can interrupt.

Cubic work goes through NumPy, which releases the GIL. SciPy's wrappers hold it, so they get only
quadratic work and small blocks.
"""

import numpy as np
from scipy.linalg import blas, lapack

from volterrakit.arguments import Floats
from volterrakit.work import Work

SMALL = 256


def cholesky(matrix: Floats, work: Work) -> Floats | None:
    """The lower factor, or None if the matrix is not positive definite."""
    try:
        # The transposes let NumPy copy the symmetric matrix to LAPACK's order without striding.
        return work.run(len(matrix) ** 3 / 6, np.linalg.cholesky, matrix.T)
    except np.linalg.LinAlgError:
        return None


def condition(matrix: Floats, factor: Floats | None) -> float:
    """An estimate of the condition number of `matrix`, from its Cholesky factor."""
    if factor is None:
        return np.inf
    if not len(matrix):
        return 1.0
    # The matrices here are equilibrated, so a norm below 1 means that all columns have vanished.
    norm = max(1.0, lapack.dlange("1", matrix.T))
    reciprocal = lapack.dpocon(factor.T, norm)[0]
    return 1 / reciprocal if reciprocal > 0 else np.inf


def solve(factor: Floats, vector: Floats) -> Floats:
    """`(factor @ factor.T)⁻¹ @ vector`"""
    if not len(vector):
        return vector
    return blas.dtrsv(factor.T, blas.dtrsv(factor.T, vector, trans=1), overwrite_x=True)


def invert_lower(factor: Floats, work: Work) -> Floats:
    """The inverse of a lower triangular matrix."""
    inverse = np.zeros_like(factor)

    def fill(start: int, end: int) -> None:
        whole, middle = slice(start, end), (start + end) // 2
        if end - start <= SMALL:
            inverse[whole, whole] = lapack.dtrtri(factor[whole, whole].T)[0].T
            return
        top, bottom = slice(start, middle), slice(middle, end)
        fill(start, middle)
        fill(middle, end)
        coupling = multiply(factor[bottom, top], inverse[top, top], work)
        np.negative(multiply(inverse[bottom, bottom], coupling, work), out=inverse[bottom, top])

    if len(factor):
        fill(0, len(factor))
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


def add_to_diagonal(matrix: Floats, values: Floats | float) -> Floats:
    """Changes `matrix` in place, and returns it."""
    np.einsum("ii->i", matrix)[:] += values
    return matrix
