"""Nowak's equations with dense matrices and real Kronecker products."""

from functools import reduce
from itertools import combinations_with_replacement, product

import numpy as np


def tuples(m, p):
    return list(combinations_with_replacement(range(m), p))


def positions(m, p):
    place = {each: index for index, each in enumerate(tuples(m, p))}
    return np.array([place[tuple(sorted(each))] for each in product(range(m), repeat=p)])


def insertions(m, p):
    longer = tuples(m, p)
    return [longer.index(tuple(sorted((*each, i)))) for each in tuples(m, p - 1) for i in range(m)]


def pack_matrix(m, p):
    return np.eye(len(tuples(m, p)))[:, positions(m, p)]


def unpack_matrix(m, p):
    return np.linalg.pinv(pack_matrix(m, p))


def product_penalty(r, p):
    """Eq. 11."""
    u = unpack_matrix(len(r), p)
    return u.T @ reduce(np.kron, [r] * p) @ u


def sum_penalty(r, p, others=None):
    """R on each axis in turn, and `others` (the identity by default) on the rest."""
    others, u = np.eye(len(r)) if others is None else others, unpack_matrix(len(r), p)
    terms = [reduce(np.kron, [r if i == axis else others for i in range(p)]) for axis in range(p)]
    return u.T @ sum(terms) @ u


def solver(rows, penalty, strength):
    """Eq. 13: the matrix that takes y to the coefficients."""
    return np.linalg.solve(rows.T @ rows + len(rows) * strength * penalty, rows.T)


def gcv(rows, y, penalty, strength):
    hat = rows @ solver(rows, penalty, strength)
    return np.mean((y - hat @ y) ** 2) / (1 - np.trace(hat) / len(y)) ** 2


def blocked_errors(rows, y, fit):
    """The summed squared error on each of five blocks; `fit(rows, y)` gives coefficients."""
    bounds, errors = np.arange(6) * len(y) // 5, []
    for held in np.split(np.arange(len(y)), bounds[1:-1]):
        coefs = fit(np.delete(rows, held, axis=0), np.delete(y, held))
        errors.append(np.sum((y[held] - rows[held] @ coefs) ** 2))
    return np.array(errors)


def at_columns(entries, matrix, chosen):
    """Each column of `entries` as a dense tensor, against the Kronecker product of some columns."""
    dense = entries[positions(len(matrix), chosen.shape[1]).ravel()]
    return np.column_stack([reduce(np.kron, matrix.T[row]) @ dense for row in chosen])
