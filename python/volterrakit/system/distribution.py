"""A summary of the values that a unit took in training: its quantiles, closest in the tails."""

import numpy as np
from numpy.polynomial import chebyshev

from volterrakit.base.arguments import Floats
from volterrakit.system import series

LEVELS = (1 - np.cos(np.linspace(0, np.pi, 129))) / 2
# The share of the values that each quantile stands for.
MASSES = np.diff(np.r_[0, (LEVELS[1:] + LEVELS[:-1]) / 2, 1])


def summarise(values: Floats) -> Floats:
    """`(n_columns, len(LEVELS))`. The first and last quantile are the range."""
    return np.quantile(values, LEVELS, axis=0).T


def fitted_series(sigmoid: str, quantiles: Floats, degree: int, at: float) -> Floats:
    """The polynomial nearest the sigmoid over one distribution, expanded about `at`."""
    middle, half = (quantiles[-1] + quantiles[0]) / 2, np.ptp(quantiles) / 2 or 1.0
    roots = np.sqrt(MASSES)
    columns = chebyshev.chebvander((quantiles - middle) / half, degree) * roots[:, None]
    coefs = np.linalg.lstsq(columns, roots * series.SIGMOIDS[sigmoid](quantiles))[0]
    powers = np.zeros(degree + 1)
    trimmed = chebyshev.cheb2poly(coefs)
    powers[: len(trimmed)] = trimmed
    return series.shifted(powers, (at - middle) / half, 1 / half)
