"""The noise model: an autoregression on a fit's residuals.

Noise that drifts makes rows less than independent. Every judgement that counts rows asks this
model by how much: whether an order pays, whether levels differ, and how wide error bars are.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular, toeplitz

from volterrakit.base.arguments import Floats
from volterrakit.system.disturbance import Autoregression

MAX_NOISE_ORDER = 16
# An autoregression needs this many rows for each of its coefficients.
ROWS_PER_LAG = 10
# In deviance, which is the rows times the log of the error: what a useless change can gain.
CRITICAL_DEVIANCE = 8.0
# A gain of this much in the log of the error needs no look at the noise.
DECISIVE = 1.0


@dataclass(frozen=True, eq=False)
class Noise:
    """`whitener`, as a filter over the residuals, leaves white noise of variance `innovation`."""

    whitener: Floats
    innovation: float
    variance: float

    @classmethod
    def of(cls, residuals: Floats, times: NDArray[np.int64]) -> Self:
        """By Yule–Walker, at the order with the least Bayesian information criterion."""
        n = len(residuals)
        series = spaced(residuals, times)
        n_lags = 1 + min(MAX_NOISE_ORDER, n // ROWS_PER_LAG)
        moments = np.correlate(series, series[:-MAX_NOISE_ORDER])[:n_lags] / n
        factor, failed = lapack.dpotrf(toeplitz(moments), lower=True)
        # The factor's diagonal holds the innovation's deviation at each order.
        deviations = factor.diagonal()[: failed - 1 if failed else None]
        if not len(deviations):
            return cls(np.ones(1), 0.0, 0.0)
        criteria = 2 * n * np.log(deviations) + np.log(n) * np.arange(len(deviations))
        size = 1 + int(np.argmin(criteria))
        last = solve_triangular(
            factor[:size, :size], np.eye(size)[-1], lower=True, trans=1, check_finite=False
        )
        return cls(last[::-1] / last[-1], float(deviations[size - 1] ** 2), float(moments[0]))

    @property
    def is_white(self) -> bool:
        return len(self.whitener) == 1

    @property
    def slow_power(self) -> float:
        """The spectrum at zero frequency: the variance of a mean of n rows, times n."""
        return self.innovation / max(self.whitener.sum() ** 2, 1e-12)

    @property
    def peak_ratio(self) -> float:
        """The spectrum's peak over its mean: the most samples per independent sample."""
        if not self.variance:
            return 1.0
        gains = abs(np.fft.rfft(self.whitener, 512)) ** 2
        return float(self.innovation / max(gains.min(), 1e-12) / self.variance)

    def colour(self, columns: Floats) -> Floats:
        """The filter that makes this noise, at unit variance, from white noise down each column."""
        from scipy.signal import lfilter

        return lfilter([np.sqrt(self.innovation / self.variance)], self.whitener, columns, axis=0)


def autoregression_of(errors: Floats, times: NDArray[np.int64]) -> Autoregression:
    """By Burg's method, at the order with the least Bayesian information criterion.

    `times` ascend, and no lag spans a gap in them. Unlike Yule–Walker, it takes nothing to be zero
    outside a stretch, so it holds for poles near 1. The result is stable. The mean is not removed.
    """
    forward = backward = errors
    whitener = np.ones(1)
    best = Autoregression(whitener, float(np.mean(errors**2)))
    criterion = least = 0.0
    for order in range(1, MAX_NOISE_ORDER + 1):
        follows = np.diff(times) == 1
        times = times[1:][follows]
        forward = forward[1:][follows]
        backward = backward[:-1][follows]
        energy = forward @ forward + backward @ backward
        if len(times) < ROWS_PER_LAG * order or not energy:
            break
        # A constant or a ramp would reach ±1, which is a pole on the unit circle.
        reflection = np.clip(-2 * (forward @ backward) / energy, -1 + 1e-12, 1 - 1e-12)
        forward, backward = forward + reflection * backward, backward + reflection * forward
        whitener = np.r_[whitener, 0] + reflection * np.r_[0, whitener[::-1]]
        criterion += len(times) * np.log1p(-(reflection**2)) + np.log(len(times))
        if criterion < least:
            least = criterion
            best = Autoregression(whitener, float(np.mean(forward**2)))
    return best


def adjusted_deviance(gain: float, noise: Noise, other: Noise, n_rows: int) -> float:
    """The part of a gain in deviance that drifting noise cannot account for.

    The noises are those of the better and the worse model, on the same `n_rows` rows. A record
    holds only a few swings of a slow drift, which a wrong model can match by chance in every fold.
    It cannot also match what is new in each sample.
    """
    whitened = n_rows * np.log((other.innovation + 1e-300) / (noise.innovation + 1e-300))
    return min(gain, max(whitened, gain / noise.peak_ratio))


def spaced(values: Floats, times: NDArray[np.int64]) -> Floats:
    """The rows with zeros in their gaps and after them, so that no lag joins two stretches."""
    series = np.zeros((positions(times)[-1] + 1 + MAX_NOISE_ORDER, *values.shape[1:]), values.dtype)
    series[positions(times)] = values
    return series


def positions(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Where `spaced` puts each row."""
    return np.cumsum(np.minimum(np.diff(times, prepend=times[0]), MAX_NOISE_ORDER + 1))
