"""The bases, straight from their transfer functions."""

from itertools import cycle

import numpy as np
from scipy.signal import lfilter


def taps(x, m, fill=0.0):
    """Rows [x(n), ..., x(n - m + 1)], with `fill` before the record."""
    padded = np.concatenate([np.full(m - 1, fill), x])
    return np.column_stack([padded[m - 1 - lag : len(padded) - lag] for lag in range(m)])


def kautz_responses(n_functions, poles, length):
    """Impulse responses, each normalised by summing its squares. One real pole gives Laguerre's."""
    passed, functions = np.eye(1, max(length, 3000))[0], []
    for pole in cycle(map(complex, poles)):
        if len(functions) >= n_functions:
            break
        if pole.imag == 0:
            denominator, numerators, all_pass = [1, -pole.real], [[1]], [pole.real, -1]
        else:
            denominator = [1, -2 * pole.real, abs(pole) ** 2]
            numerators, all_pass = [[1, -1], [1, 1]], denominator[::-1]
        functions += [lfilter(numerator, denominator, passed) for numerator in numerators]
        passed = lfilter(all_pass, denominator, passed)
    functions = np.array(functions[:n_functions])
    return (functions / np.linalg.norm(functions, axis=1, keepdims=True))[:, :length]


def convolve(x, responses, delay=0, rest=0.0):
    """Each response's output. The input is `rest` before the start and before each NaN's end."""
    outputs = np.full((len(x), len(responses)), np.nan)
    edges = np.flatnonzero(np.diff(np.r_[False, ~np.isnan(x), False]))
    for start, end in edges.reshape(-1, 2):
        moved = np.r_[np.zeros(delay), x[start:end] - rest][: end - start]
        for column, response in enumerate(responses):
            outputs[start:end, column] = np.convolve(moved, response)[: end - start]
            outputs[start:end, column] += rest * response.sum()
    return outputs
