"""What makes a recording misleading, and what to do about it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.fft import irfft, rfft, rfftfreq

from volterrakit import _core
from volterrakit.analysis.identification.validation_data import (
    LEAST_PHASES,
    Repeats,
    ValidationData,
    standardised,
)
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.bases import Taps
from volterrakit.bases.basis import linear_terms
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Samples
from volterrakit.system.system import System

# The clocks are compared in this many stretches, of a length within these limits.
N_CLOCK_STRETCHES, LEAST_STRETCH, MOST_STRETCH = 16, 256, 2**14
# A stretch with less than this share of their mean power is silent.
SILENT = 0.01
# A slip must be this many standard errors, and this many samples over the whole record.
SURE_SLIP, LEAST_SLIP = 6.0, 0.05
# The lags of the autoregressions that look for feedback, and the inputs that they look at.
OWN_LAGS, OTHER_LAGS, MOST_INPUTS = 32, 12, 8
# Feedback must gain this much deviance for each lag, and account for this share of an input.
SURE_FEEDBACK, LEAST_FEEDBACK = 5.0, 0.01
# An input is narrow if this share of its power lies in under that share of all frequencies.
NEARLY_ALL, NARROW = 0.999, 0.15
# A dead time is worth a word from this many samples on.
LONG_DELAY = 10


@dataclass(frozen=True)
class Finding:
    """Something that makes a recording misleading.

    Attributes
    ----------
    kind : str
        "feedback", "periodic", "clock drift", "drift", "outliers", "narrow band" or "delay".
    message : str
        What was found, and what to do.
    """

    kind: str
    message: str


class Slip(NamedTuple):
    # The samples by which the output falls behind in each sample, and in the whole record.
    rate: float
    total: float
    # The NMSE that this alone would cause.
    harm: float

    @property
    def finding(self) -> Finding:
        way = "later" if self.rate > 0 else "earlier"
        return Finding(
            "clock drift",
            f"The two clocks are {abs(self.rate) * 1e6:.3g} ppm apart: by the end of the record, "
            f"the output comes {abs(self.total):.2g} samples {way}. Resample the output at the "
            f"times n × {1 + self.rate:.9f}, or record both signals on one clock.",
        )


def find_slip(samples: Samples, delay: int, work: Work) -> Slip | None:
    """From the shift between the cross-correlations of neighbouring stretches."""
    start, end = max(samples.x.records.tolist(), key=lambda span: span[1] - span[0])
    start, end = start + max(0, delay), end + min(0, delay)
    if (size := min((end - start) // N_CLOCK_STRETCHES, MOST_STRETCH)) < LEAST_STRETCH:
        return None
    firsts = np.linspace(start, end - size, N_CLOCK_STRETCHES).astype(np.int64)

    def spectra(shift: int, of_input: bool) -> np.ndarray:
        excerpt = samples.stretches(rows.merge(np.add.outer(firsts - shift, [0, size])), 0, work)
        values = (excerpt.x[:, :MOST_INPUTS] if of_input else excerpt.y[:, :1])[
            rows.indices(excerpt.runs)
        ]
        values = np.ma.masked_invalid(values.reshape(N_CLOCK_STRETCHES, size, -1))
        centred = (values - values.mean(axis=1, keepdims=True)) / (values.std(axis=(0, 1)) + 1e-300)
        return rfft(centred.filled(0) * np.hanning(size)[:, None], axis=1)

    inputs = spectra(delay, True)
    angles = 2 * np.pi * rfftfreq(size)
    cross = inputs.conj() * spectra(0, False)
    levels = np.sum(abs(inputs) ** 2, axis=(1, 2))
    # A silent stretch gives any shift at all.
    is_heard = np.minimum(levels[1:], levels[:-1]) > SILENT * levels.mean()
    if np.count_nonzero(is_heard) < N_CLOCK_STRETCHES // 2:
        return None
    turns = np.sum(cross[1:] * cross[:-1].conj(), axis=2)[is_heard]
    shifts = (irfft(turns, 4 * size).argmax(axis=1) / 4 + size / 2) % size - size / 2
    for _ in range(3):
        aligned = turns * np.exp(1j * np.outer(shifts, angles))
        shifts -= (aligned.imag @ angles / (abs(aligned.real @ angles**2) + 1e-300)).clip(
            -0.25, 0.25
        )
    middle = np.sort(shifts)[2:-2]
    error = np.std(shifts.clip(middle[0], middle[-1])) * np.sqrt(len(shifts)) / len(middle)
    times = firsts - firsts.mean()
    rate = float(middle.mean() / np.diff(times).mean())
    # Against all the stretches together, a shift is known far better than against one.
    for _ in range(3):
        steady = cross * np.exp(1j * rate * np.outer(times, angles))[..., None]
        turns = np.sum(steady * steady.sum(axis=0).conj(), axis=2)
        weights = np.maximum(turns.real @ angles**2, 1e-300)
        centred = times - np.average(times, weights=weights)
        rate -= float(centred @ (turns.imag @ angles) / (weights @ centred**2))
    if abs(middle.mean()) <= SURE_SLIP * error or abs(total := rate * (end - start)) < LEAST_SLIP:
        return None
    powers = np.sum(abs(cross) ** 2, axis=(0, 2))
    return Slip(rate, total, float(min(1, total**2 / 12 * (powers @ angles**2) / powers.sum())))


def past_gain(target: Floats, other: Floats, own_lags: int = OWN_LAGS) -> tuple[float, float]:
    """By how much another signal's past lowers the log of the error in predicting a signal from
    its own, and how many rows that rests on."""
    x = standardised(np.column_stack([target, other]))
    runs = rows.as_runs(rows.from_mask(np.isfinite(x.sum(axis=1))) + np.array([OWN_LAGS, 0]))
    if (n_rows := rows.count(runs)) < 10 * OWN_LAGS:
        return 0.0, n_rows
    filters = _core.Filters([(Taps(n).compile(), 1, 0.0, 1.0, 0.0) for n in (OWN_LAGS, OTHER_LAGS)])
    block = _core.Block(filters, x, x[:, :1], [(0.0, 1.0)], runs)
    gram = _core.Moments(linear_terms(filters.width), 1).gram(block, 1)
    kept = np.r_[: 1 + own_lags, 1 + OWN_LAGS : len(gram)]
    factor = np.linalg.cholesky(gram[np.ix_(kept, kept)] + 1e-9 * n_rows * np.eye(len(kept)))
    gain = np.log1p(np.sum(factor[-1, 1 + own_lags : -1] ** 2) / factor[-1, -1] ** 2)
    # Signals that are loud at the same times agree by chance more than steady ones.
    powers = x[rows.indices(runs)] ** 2
    overlap = np.mean(powers[1:, 0] * powers[:-1, 1]) / (powers.mean(axis=0).prod() + 1e-300)
    return float(gain), n_rows / max(1.0, float(overlap))


def inputs_fed_back(study: ValidationData, residuals: Floats) -> list[int]:
    """Those that follow what a causal model leaves of an output. In an open loop, nothing can."""

    def follows(x: Floats, errors: Floats) -> bool:
        gain, n_rows = past_gain(x, errors)
        return (
            gain * n_rows > SURE_FEEDBACK * OTHER_LAGS
            and past_gain(x, errors, 0)[0] > LEAST_FEEDBACK
        )

    inputs = enumerate(study.x.T[:MOST_INPUTS])
    return [index for index, x in inputs if any(follows(x, errors) for errors in residuals.T[:3])]


def feedback_finding(study: ValidationData, inputs: list[int]) -> Finding:
    return Finding(
        "feedback",
        f"{_named(study, inputs)} responds to the output, as in a closed loop. The kernels then "
        "mix the system with the inverse of the loop, and can have the wrong sign however tight "
        "their bands. Open the loop, or use as the input a signal that you add from outside it.",
    )


def periodic_finding(repeats: Repeats) -> Finding:
    what = (
        f"repeats every {repeats.period:,} samples"
        if repeats.period
        else "is the same in several records"
    )
    done = (
        "so models were validated within one repeat"
        if repeats.n_phases >= LEAST_PHASES
        else "and that is too few to validate a model on"
    )
    return Finding(
        "periodic",
        f"The input {what}. Only {repeats.n_phases:,} samples differ, {done}. For a better model, "
        "record other realisations of the input, not more repeats.",
    )


def narrow_band(study: ValidationData) -> list[Finding]:
    from scipy.signal import welch

    x = np.nan_to_num(study.x - np.nanmean(study.x, axis=0))
    powers = np.sort(welch(x, nperseg=min(len(x), 1024), detrend=False, axis=0)[1], axis=0)[::-1]
    shares = np.mean(np.cumsum(powers, axis=0) < NEARLY_ALL * powers.sum(axis=0), axis=0)
    if not len(narrow := np.flatnonzero(shares < NARROW).tolist()):
        return []
    message = (
        f"{_named(study, narrow)} has nearly all its power in "
        f"{max(shares[narrow].max(), 0.01):.0%} of the frequencies. The model holds for such "
        "inputs, but elsewhere its kernels are a guess. Use a wider band, or a lower sampling rate."
    )
    return [Finding("narrow band", message)]


def of_the_fit(system: System, explains: bool) -> list[Finding]:
    """What the final fit had to set aside. A fit that `explains` nothing has any delay at all."""
    findings = []
    delays = system.dead_times if explains else (0,)
    if system.had_drift:
        words = (
            "The output drifts slowly, and that was set aside. Predictions lack the drift: remove "
            "it from the output before you compare them."
        )
        findings.append(Finding("drift", words))
    if system.n_outliers:
        words = (
            f"{system.n_outliers:,} sample(s) lie far outside the rest, and were left out. Check "
            "them: the model's outliers_ lists their indexes."
        )
        findings.append(Finding("outliers", words))
    if min(delays) < 0:
        words = (
            f"The output comes up to {-min(delays):,} samples before the input, so the model looks "
            "ahead. Check how the channels were aligned, and that input and output are not swapped."
        )
        findings.append(Finding("delay", words))
    elif max(delays) >= LONG_DELAY:
        words = (
            f"The output starts about {max(delays):,} samples after the input, and the model "
            "includes that. If it is the recorder's latency, shift the output."
        )
        findings.append(Finding("delay", words))
    return findings


def _named(study: ValidationData, inputs: list[int]) -> str:
    names = study.source.x.signal.channel_names
    if study.source.n_inputs == 1 or study.is_complex:
        return "The input"
    return f"{'Input' if len(inputs) == 1 else 'Each of the inputs'} " + ", ".join(
        repr(names[i]) if names else str(i) for i in inputs
    )
