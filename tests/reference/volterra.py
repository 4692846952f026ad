"""Volterra models as the papers write them: a regressor matrix, and sums over whole kernels."""

from itertools import combinations_with_replacement, pairwise

import numpy as np

from reference.filters import taps


def products(v, order):
    """Every distinct product of `order` columns of `v`."""
    tuples = np.array(list(combinations_with_replacement(range(v.shape[1]), order)))
    return np.prod(v[:, tuples], axis=2)


def regressors(outputs, sizes):
    """The constant, then each order. `outputs[i]` are input i's functions; order q uses the first
    `sizes[i][q - 1]` of them."""
    columns = [np.ones((len(outputs[0]), 1))]
    for order, counts in enumerate(zip(*sizes, strict=True), 1):
        used = np.hstack([v[:, :count] for v, count in zip(outputs, counts, strict=True)])
        if used.shape[1]:
            columns.append(products(used, order))
    return np.hstack(columns)


def spread(values):
    return (
        values.mean(axis=0),
        len(values) * values.var(axis=0),
        values.min(axis=0),
        values.max(axis=0),
    )


def energies(values, units, edges):
    centres, gains = np.transpose(units)
    squares = ((values - centres) * gains) ** 2
    return np.array([np.nansum(squares[start:end]) for start, end in pairwise(edges)])


def gram(rows, y):
    both = np.hstack([rows, y])
    return both.T @ both


def projection(rows, y):
    return rows @ np.linalg.lstsq(rows, y, rcond=None)[0]


def volterra(kernels, x):
    """Marmarelis and Zhao's eq. 6, from rest. With several inputs, kernels are (inputs, m) * q."""
    channels = np.reshape(x, (len(x), -1)).T
    y = np.full(len(x), float(kernels[0]))
    for order, kernel in enumerate(kernels[1:], 1):
        lagged = np.hstack([taps(channel, kernel.shape[-1]) for channel in channels])
        partial = lagged @ kernel.reshape(lagged.shape[1], -1)
        for _ in range(order - 1):
            partial = np.einsum("nij,ni->nj", partial.reshape(*lagged.shape, -1), lagged)
        y += partial[:, 0]
    return y


def smooth_kernels(m):
    """[k0, k1, k2] of a system with two smooth, decaying modes."""
    lags = np.arange(m) / m
    first, second = np.exp(-4 * lags) * np.cos(5 * lags), lags * np.exp(-6 * lags)
    first, second = first / np.linalg.norm(first), second / np.linalg.norm(second)
    return [0.2, first, 0.5 * np.outer(second, second) - 0.25 * np.outer(first, first)]


def crosses(rows, y, runs):
    """For each run and then each output, the sums of its products with the columns of `rows`."""
    sums = [y[start:end].T @ rows[start:end] for start, end in runs]
    return np.concatenate([np.empty((0, rows.shape[1])), *sums])
