"""The noise model: an autoregression on a fit's residuals.

Noise that drifts makes rows less than independent. Every judgement that counts rows asks this
model by how much: whether a larger model pays, and how wide error bars are.

References
----------
Burg, *Maximum entropy spectral analysis* (1975).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.system.disturbance import Autoregression

MAX_NOISE_ORDER = 16
# An autoregression needs this many rows for each of its coefficients.
ROWS_PER_LAG = 10


@dataclass(frozen=True, eq=False)
class Noise(Autoregression):
    variance: float

    @classmethod
    def white(cls, variance: float = 1.0) -> Self:
        return cls(np.ones(1), variance, variance)

    @classmethod
    def of(cls, errors: Floats, times: NDArray[np.int64]) -> Self:
        """By Burg's method, at the order with the least Bayesian information criterion.

        `times` ascend, and no lag spans a gap in them. Unlike Yule–Walker, it takes nothing to be
        zero outside a stretch, so it holds for poles near 1. The mean is not removed.
        """
        forward = backward = errors
        whitener = np.ones(1)
        best = cls.white(float(errors @ errors) / len(errors))
        # How many rows of its stretch lie before each row.
        ages = np.arange(len(times))
        ages -= np.maximum.accumulate(ages * (np.diff(times, prepend=times[0]) != 1))
        is_unbroken = ages[-1] == len(ages) - 1
        criterion = least = 0.0
        for order in range(1, MAX_NOISE_ORDER + 1):
            forward = forward[1:]
            backward = backward[:-1]
            n_rows = len(forward)
            if not is_unbroken:
                follows = ages[order:] >= order
                forward = forward * follows
                backward = backward * follows
                n_rows = int(np.count_nonzero(follows))
            energy = forward @ forward + backward @ backward
            if n_rows < ROWS_PER_LAG * order or not 0 < energy < np.inf:
                break
            # A constant or a ramp would reach ±1, which is a pole on the unit circle.
            reflection = min(max(float(-2 * (forward @ backward) / energy), -1 + 1e-12), 1 - 1e-12)
            forward, backward = forward + reflection * backward, backward + reflection * forward
            whitener = np.append(whitener, 0)
            whitener = whitener + reflection * whitener[::-1]
            criterion += n_rows * np.log1p(-(reflection**2)) + np.log(n_rows)
            if criterion < least:
                least = criterion
                best = cls(whitener, float(forward @ forward) / n_rows, best.variance)
        return best

    def scaled(self, ratio: float) -> Self:
        return replace(self, innovation=ratio * self.innovation, variance=ratio * self.variance)

    @property
    def is_white(self) -> bool:
        return len(self.whitener) == 1

    @property
    def slow_power(self) -> float:
        """The spectrum at zero frequency: the variance of a mean of n rows, times n."""
        return self.innovation / max(self.whitener.sum() ** 2, 1e-12)

    @cached_property
    def autocorrelation_time(self) -> float:
        """The spectrum's peak over its mean: the most samples per independent sample."""
        if not self.variance:
            return 1.0
        gains = abs(np.fft.rfft(self.whitener, 512)) ** 2
        return max(1.0, float(self.innovation / max(gains.min(), 1e-12) / self.variance))

    def colour(self, columns: Floats) -> Floats:
        """The filter that makes this noise, at unit variance, from white noise down each column."""
        from scipy.signal import lfilter

        return lfilter([np.sqrt(self.innovation / self.variance)], self.whitener, columns, axis=0)


def noises_of(errors: Floats, times: NDArray[np.int64]) -> list[Noise]:
    """Of each column, with rows that lie the usual step apart taken as neighbours."""
    places = positions(times)
    return [Noise.of(np.ascontiguousarray(column), places) for column in errors.T]


def spaced(values: Floats, times: NDArray[np.int64]) -> Floats:
    """The rows with zeros in their gaps and after them, so that no lag joins two stretches."""
    places = positions(times)
    series = np.zeros((places[-1] + 1 + MAX_NOISE_ORDER, *values.shape[1:]), values.dtype)
    series[places] = values
    return series


def positions(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where `spaced` puts each row. An output may be measured only at every so many samples."""
    steps = np.diff(times, prepend=times[0])
    usual = max(1, int(np.median(steps[-1000:])))
    return np.cumsum(np.minimum(-(-steps // usual), MAX_NOISE_ORDER + 1))
