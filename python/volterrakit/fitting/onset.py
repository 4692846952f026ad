"""The lag at which an output first follows an input, from their cross-correlation."""

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import solve_toeplitz

from volterrakit.base.arguments import Floats
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows

WHITENING_LAGS = 16
# Noise passes this many standard deviations at one lag in 25 million.
SIGNIFICANT = 5.5
LEAST_LENGTH = 100
# The onset is looked for in this many samples, and in fewer past this many outputs.
ONSET_ROWS, N_OUTPUTS = 2**18, 8


def find_onsets(training: Training) -> tuple[int, ...]:
    """Each input's onset past its delay, in the most active stretch."""
    every = rows.as_runs([0, training.samples.known[-1, 1]])
    most = ONSET_ROWS * N_OUTPUTS // max(N_OUTPUTS, training.samples.n_outputs)
    runs = training.activity().spread(every, max(most, 2000), 1)
    excerpt = training.samples.stretches(runs, 0, training.work).excerpt
    outputs = excerpt.y.T[:: -(-excerpt.y.shape[1] // 3)]
    onsets = [
        min(filter(None, (find_onset(x, y) for y in outputs)), default=0) for x in excerpt.x.T
    ]
    pairs = zip(onsets, training.filters.delays, strict=True)
    return tuple(max(0, onset - delay) for onset, delay in pairs)


def find_onset(x: Floats, y: Floats) -> int:
    """The first lag at which the output follows the input, or its square for an even system."""
    if np.isfinite(x + y).sum() < LEAST_LENGTH:
        return 0
    x, n = _tamed(x), len(x)
    length = next_fast_len(n + n // 4, real=True)
    output, *inputs = (rfft(_whitened(each), length) for each in (_tamed(y), x, _tamed(x * x)))
    scores = np.zeros(n // 4)
    for spectrum in inputs:
        sizes = abs(irfft(spectrum.conj() * output, length))
        # The output cannot lead the input, so negative lags show the noise.
        noise = max(np.median(sizes[-(n // 4) :]) / 0.6745, 1e-12 * sizes.max(), 1e-300)
        scores = np.maximum(scores, sizes[: n // 4] / noise)
    # Where nothing is certain, the likeliest lag is still worth a trial.
    least = max(min(SIGNIFICANT, 0.75 * scores.max()), 0.1 * scores.max(), np.sqrt(2 * np.log(n)))
    return int(np.argmax(scores > least))


def _tamed(signal: Floats) -> Floats:
    """Centred, with gaps at zero, and clipped so that a few peaks do not decide."""
    centred = np.nan_to_num(signal - np.nanmean(signal))
    clipped = (
        centred.clip(
            *np.quantile(centred[centred != 0][:: 1 + len(signal) // 4096], [0.005, 0.995])
        )
        if centred.any()
        else centred
    )
    return clipped - clipped.mean()


def _whitened(signal: Floats) -> Floats:
    """The input's colour would smear the onset, and the output's would spread it over many lags."""
    n = len(signal)
    moments = np.array([signal[lag:] @ signal[: n - lag] for lag in range(WHITENING_LAGS + 1)])
    # The load keeps empty bands from being amplified without limit.
    loaded = np.r_[moments[0] * (1 + 1e-3) + 1e-300, moments[1:-1]]
    return np.convolve(signal, np.r_[1, -solve_toeplitz(loaded, moments[1:])], "valid")
