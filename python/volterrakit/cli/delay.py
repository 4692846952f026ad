"""Finding the dead time between inputs and an output.

The cross-correlation shows roughly where the response starts. Small models then try a few delays
up to that lag, since a response is well under way before it stands out from the noise.
"""

import numpy as np
from scipy.linalg import solve_toeplitz
from scipy.signal import correlate, lfilter

from volterrakit.base.arguments import Floats
from volterrakit.bases import Basis, Laguerre, Taps
from volterrakit.cli.channels import Channels
from volterrakit.cli.choices import Choices
from volterrakit.estimators.regressor import VolterraRegressor

N_SAMPLES = 2**18
TRIAL_WARMUP = 100
LEAST_SAMPLES = 200
WHITENING_LAGS = 16
# Noise passes this many standard deviations at one lag in 25 million.
SIGNIFICANT = 5.5
MARGINS = (0, 1, 2, 4, 8, 32)
# Errors within this share of each other count as equal.
TIE = 0.01
# The share of the error that a delay has to save. On a short record, chance saves a good part.
GAIN, SHORT_GAIN, SHORT = 0.1, 0.5, 5000


def find_delays(x: Channels, y: Channels, choices: Choices) -> list[int]:
    """One delay for each input, from a stretch in the middle of the record."""
    start = max(0, len(x) - N_SAMPLES) // 2
    output = y[start : start + N_SAMPLES]
    inputs = x[start : start + N_SAMPLES].reshape(len(output), -1)
    none = [0] * inputs.shape[1]
    if np.isfinite(inputs.sum(axis=1) + output).sum() < LEAST_SAMPLES:
        return none
    onsets = np.array([_onset(column, output) for column in inputs.T])
    if not onsets.any():
        return none
    longest = int(onsets.max())
    candidates = dict.fromkeys([*(tuple((onsets - m).clip(0).tolist()) for m in MARGINS), (*none,)])
    basis = _trial_basis(choices.lags, len(none))
    try:
        errors = [_trial_error(inputs, output, basis, each, longest) for each in candidates]
    except ValueError:
        # Gaps or silence leave this stretch too few rows to tell delays apart.
        return none
    gain = SHORT_GAIN if len(output) < SHORT else GAIN
    if choices.delay_must_pay and min(errors) > (1 - gain) * errors[-1]:
        return none
    pairs = zip(candidates, errors, strict=True)
    return next(list(delays) for delays, error in pairs if error <= (1 + TIE) * min(errors))


def _onset(x: Floats, y: Floats) -> int:
    """The first lag at which the output follows the input, or its square for an even system."""
    x, y = _centred(x), _centred(y)
    scores = np.maximum(_correlation_scores(x, y), _correlation_scores(_centred(x * x), y))
    return int(np.argmax(scores > max(SIGNIFICANT, 0.1 * scores.max())))


def _centred(signal: Floats) -> Floats:
    return np.nan_to_num(signal - np.nanmean(signal))


def _correlation_scores(x: Floats, y: Floats) -> Floats:
    """The size of the correlation up to a quarter of the length, in standard deviations of noise.

    Both signals first pass the filter that whitens x, or its colour would smear the onset.
    """
    n = len(x)
    moments = np.array([x[lag:] @ x[: n - lag] for lag in range(WHITENING_LAGS + 1)])
    if moments[0] == 0 or not y.any():
        return np.zeros(n // 4)
    # The load keeps bands that the input leaves empty from being amplified without limit.
    loaded = np.r_[moments[0] * (1 + 1e-4), moments[1:-1]]
    whitener = np.r_[1, -solve_toeplitz(loaded, moments[1:])]
    x, y = lfilter(whitener, 1, [x, y])
    sizes = abs(correlate(y, x, method="fft"))
    # The output cannot lead the input, so negative lags show the noise.
    noise = np.median(sizes[n - 1 - n // 4 : n - 1]) / 0.6745
    return sizes[n - 1 : n - 1 + n // 4] / max(noise, 1e-12 * sizes.max())


def _trial_basis(lags: int | None, n_inputs: int) -> Basis:
    """Laguerre functions forgive a delay that is too short. A few plain lags do not."""
    second = max(2, 6 // n_inputs)
    if lags and lags <= TRIAL_WARMUP:
        return Taps([lags, min(lags, second)])
    return Laguerre([10, second])


def _trial_error(
    x: Floats, y: Floats, basis: Basis, delays: tuple[int, ...], longest: int
) -> float:
    """The training error of a small model, on the same rows whatever the delays.

    All trials have the same size, so their errors compare fairly. A held-out stretch would not do
    for a sweep, whose end has other frequencies than its start.
    """
    rows = np.arange(longest, len(y))
    shifted = np.column_stack([x[rows - delay, i] for i, delay in enumerate(delays)])
    bases, warmup = [basis] * len(delays), min(TRIAL_WARMUP, len(rows) // 4)
    model = VolterraRegressor(basis=bases, warmup=warmup, missing="skip").fit(shifted, y[rows])
    return max(1 - model.score(shifted, y[rows]), 1e-9)
