"""Functions of one variable: power series, with ascending powers along the last axis, and the
quantiles that summarise the values which a unit took in training.
"""

from functools import cache
from math import comb

import numpy as np
from numpy.polynomial import chebyshev

from volterrakit.base.arguments import Floats

MAX_DEGREE = 20
SIGMOIDS = {"tanh": np.tanh, "arctan": np.arctan}

LEVELS = (1 - np.cos(np.linspace(0, np.pi, 129))) / 2
# The share of the values that each quantile stands for.
MASSES = np.diff(np.r_[0, (LEVELS[1:] + LEVELS[:-1]) / 2, 1])


@cache
def hermite(degree: int) -> Floats:
    """Row q holds the powers of the Hermite polynomial h_q, of unit variance for Gaussian input."""
    rows = np.eye(degree + 1)
    for q in range(1, degree):
        rows[q + 1] = (np.roll(rows[q], 1) - np.sqrt(q) * rows[q - 1]) / np.sqrt(q + 1)
    return rows


def shifted(polynomials: Floats, offset: Floats | float, gain: Floats | float = 1.0) -> Floats:
    """Each polynomial g as one of t, where `s = offset + gain · t`."""
    result = polynomials.copy()
    degree = result.shape[-1] - 1
    for done in range(degree):
        for q in range(degree - 1, done - 1, -1):
            result[..., q] += offset * result[..., q + 1]
    return result * np.asarray(gain)[..., None] ** np.arange(degree + 1)


def smoothed(polynomials: Floats, variance: Floats) -> Floats:
    """Each polynomial g as `s -> E g(s + z)`, for Gaussian z of that variance."""
    result = polynomials.copy()
    degree = result.shape[-1] - 1
    moment = np.ones_like(variance)
    for k in range(2, degree + 1, 2):
        moment = moment * (k - 1) * variance
        ways = np.array([comb(q, k) for q in range(k, degree + 1)])
        result[..., :-k] += moment[..., None] * ways * polynomials[..., k:]
    return result


def taylor(sigmoid: str, at: Floats, degree: int) -> Floats:
    """The Taylor coefficients of "tanh" or "arctan" about each point of `at`."""
    if sigmoid == "arctan":
        # The derivative is Im 1/(s - i), whose series is geometric.
        orders = np.arange(1, degree + 1)
        higher = -((1 / (1j - at[..., None])) ** orders).imag / orders
        return np.concatenate([np.arctan(at)[..., None], higher], axis=-1)
    # From tanh' = 1 - tanh². The first derivative is formed apart, since that cancels in the tails.
    decay = np.exp(-2 * abs(at))
    terms = [np.tanh(at), 4 * decay / (1 + decay) ** 2]
    for k in range(1, degree):
        terms.append(-sum(terms[i] * terms[k - i] for i in range(k + 1)) / (k + 1))
    return np.stack(terms[: degree + 1], axis=-1)


def summarise(values: Floats) -> Floats:
    """`(n_columns, len(LEVELS))`. The first and last quantile are the range."""
    return np.quantile(values, LEVELS, axis=0).T


def fitted_series(sigmoid: str, quantiles: Floats, degree: int, at: float) -> Floats:
    """The polynomial nearest the sigmoid over one distribution, expanded about `at`."""
    middle = (quantiles[-1] + quantiles[0]) / 2
    half = np.ptp(quantiles) / 2 or 1.0
    roots = np.sqrt(MASSES)
    columns = chebyshev.chebvander((quantiles - middle) / half, degree) * roots[:, None]
    coefs = np.linalg.lstsq(columns, roots * SIGMOIDS[sigmoid](quantiles))[0]
    powers = np.zeros(degree + 1)
    trimmed = chebyshev.cheb2poly(coefs)
    powers[: len(trimmed)] = trimmed
    return shifted(powers, (at - middle) / half, 1 / half)
