"""The lag at which an output first follows an input, from their cross-correlation."""

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import solve_toeplitz

from volterrakit.base.arguments import Floats
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows

WHITENING_LAGS = 16
# The share of a signal's power that keeps its empty bands from being amplified without limit.
LOAD = 1e-3
# Noise passes this many standard deviations at one lag in 25 million.
SIGNIFICANT = 5.5
LEAST_LENGTH = 100
# Clear lags that lie no further apart than this belong to one response.
LONGEST_PAUSE = 16
# The onset is looked for in this many samples, and in fewer past this many outputs.
ONSET_ROWS, N_OUTPUTS = 2**18, 8
# The time for each sample, in multiply-adds.
ONSET_COST = 3000


def find_onsets(training: Training) -> tuple[int, ...]:
    """Each input's onset past its delay."""
    pairs = zip(signed_onsets(training), training.filters.delays, strict=True)
    return tuple(max(0, late - delay) for (_, late), delay in pairs)


def signed_onsets(training: Training) -> list[tuple[int, int]]:
    """For each input, `find_onset` in the most active stretch: the earliest of a few outputs'."""
    every = rows.as_runs([0, training.samples.known[-1, 1]])
    most = ONSET_ROWS * N_OUTPUTS // max(N_OUTPUTS, training.samples.n_outputs)
    runs = training.activity().spread(every, max(most, 2000), 1)
    excerpt = training.samples.stretches(runs, 0, training.work)
    outputs = excerpt.y.T[:: -(-excerpt.y.shape[1] // 3)]

    def of_input(x: Floats) -> tuple[int, int]:
        early, late = zip(*(find_onset(x, y) for y in outputs), strict=True)
        return min(early), min(filter(None, late), default=0)

    return training.work.map(ONSET_COST * len(excerpt.x), of_input, list(excerpt.x.T))


def find_onset(x: Floats, y: Floats) -> tuple[int, int]:
    """The first lag at which the output follows the input, or its square for an even system.

    It gives one if the output may lead the input, and one if it may not. Either is 0 for none.
    """
    if np.isfinite(x + y).sum() < LEAST_LENGTH:
        return 0, 0
    changes = np.diff(y, prepend=np.nan)
    if 0 < np.nansum(changes**2) < LOAD * np.nansum((y - np.nanmean(y)) ** 2):
        # An integrator's ramp would hide its whole response under the load.
        y = changes
    x = _winsorised(x)
    n = len(x)
    most = n // 4
    length = next_fast_len(n + most, real=True)
    signals = _winsorised(y), x, _winsorised(x * x)
    output, *inputs = (rfft(_whitened(signal), length) for signal in signals)
    scores = np.zeros(2 * most)
    for spectrum in inputs:
        sizes = abs(np.roll(irfft(spectrum.conj() * output, length), most)[: 2 * most])
        # Few of the negative lags can hold a response, so they show the noise.
        noise = max(np.median(sizes[:most]) / 0.6745, 1e-12 * sizes.max(), 1e-300)
        scores = np.maximum(scores, sizes / noise)

    def is_clear(heights: Floats) -> NDArray[np.bool_]:
        # Where nothing is certain, the strongest lag is still worth a trial.
        top = heights.max()
        return heights > max(min(SIGNIFICANT, 0.75 * top), 0.1 * top, np.sqrt(2 * np.log(n)))

    # A periodic input has peaks at all lags, so a lead must start shortly before the highest.
    lags = np.flatnonzero(is_clear(scores)[: scores.argmax() + 1]) - most
    starts = lags[np.diff(lags, prepend=-n) > LONGEST_PAUSE]
    return int(min(starts[-1:].sum(), 0)), int(np.argmax(is_clear(scores[most:])))


def _winsorised(signal: Floats) -> Floats:
    """Centred, with gaps at zero, and clipped so that a few peaks do not decide."""
    centred = np.nan_to_num(signal - np.nanmean(signal))
    if centred.any():
        some = centred[centred != 0][:: 1 + len(signal) // 4096]
        centred = centred.clip(*np.quantile(some, [0.005, 0.995]))
    return centred - centred.mean()


def _whitened(signal: Floats) -> Floats:
    """The input's colour would smear the onset, and the output's would spread it over many lags."""
    n = len(signal)
    moments = np.array([signal[lag:] @ signal[: n - lag] for lag in range(WHITENING_LAGS + 1)])
    loaded = np.r_[moments[0] * (1 + LOAD) + 1e-300, moments[1:-1]]
    return np.convolve(signal, np.r_[1, -solve_toeplitz(loaded, moments[1:])], "valid")
