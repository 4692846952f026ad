"""Inspecting a recording for what makes it misleading, and saying what to do about it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.fft import irfft, rfft, rfftfreq

from volterrakit import _core
from volterrakit.analysis.identification.validation_data import (
    LEAST_PHASES,
    Repeats,
    ValidationData,
    held_stretches,
    standardised,
)
from volterrakit.base.arguments import Floats, is_auto
from volterrakit.base.work import Work
from volterrakit.bases import Taps
from volterrakit.bases.basis import linear_terms
from volterrakit.bases.recursive import Laguerre, Unchosen
from volterrakit.estimators.counts import CountRegressor
from volterrakit.estimators.estimator import fit_samples
from volterrakit.estimators.regressor import VolterraRegressor
from volterrakit.estimators.threshold import ThresholdClassifier
from volterrakit.fitting.basis_search import MARGINS, BasisConstraints
from volterrakit.fitting.delays import choose_delays
from volterrakit.fitting.glitches import without_suspects
from volterrakit.fitting.options import Options
from volterrakit.fitting.preparation import find_glitches
from volterrakit.fitting.training import check_varies
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import scan_samples
from volterrakit.system.filters import check_delays
from volterrakit.system.system import System

# An output that leads is taken to start this much sooner than it was found to.
LEAD_MARGIN = 2
# A lead is no feedback if it leaves this little unexplained, or if the input foretells the output
# this much less than the other way round.
WELL_EXPLAINED, ONE_WAY = 0.05, 0.25
LEAST_ROWS = 50
OUTPUTS = {"spikes": ThresholdClassifier, "counts": CountRegressor}
# Whole numbers are counts if they start near 0 and stay this low on average. Others are ADC codes.
MOST_MEAN_COUNT = 20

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


@dataclass(frozen=True, eq=False)
class Inspection:
    """The first look at a recording: its delays, its flaws, and the data to compare models on."""

    data: ValidationData
    # "real", "spikes", "counts" or "complex"
    output: str
    # What every model is given. Each finds the rest of its dead time by itself.
    delays: tuple[int, ...]
    repeats: Repeats | None
    slip: Slip | None
    fed_back: list[int]

    @classmethod
    def of(
        cls,
        samples: Samples,
        output: str,
        delay: Any,
        skip: bool,
        n_rows: int,
        share: float,
        tail: Runs | None,
        work: Work,
    ) -> Self:
        """`share` of the validation data is held out, or else the recording's `tail`."""
        assert samples.y is not None
        scan = scan_samples(samples, skip, work)
        check_varies(scan.x, samples.x.signal.channel_names)
        if tail is None and scan.y.count < LEAST_ROWS:
            raise ValueError(
                f"To compare models takes at least {LEAST_ROWS} samples, but there are "
                f"{scan.y.count}."
            )
        if not scan.y.std.all():
            name = "y" if samples.n_outputs == 1 else "A column of y"
            raise ValueError(f"{name} is constant, so there is nothing to explain.")
        n_inputs = samples.n_inputs
        if is_auto(delay):
            bases = (Unchosen(),) * n_inputs
            options = Options(bases, (0,) * n_inputs, None, False, skip, "drop", baseline="auto")
            dead_times = choose_delays(samples, options, work)
            delays = tuple(map(_with_margin, dead_times))
        else:
            dead_times = delays = check_delays(delay, n_inputs)
        calm, calm_scan = without_suspects(samples, scan, work)
        activity = Activity.of_samples(calm, calm_scan.x, work)
        data = ValidationData.of(samples, activity, n_rows, max(dead_times, key=abs), tail, work)
        output = _kind_of_output(data.y) if output == "auto" else output

        data = _without_glitches(data, delays, work) if output not in OUTPUTS else data
        repeats = Repeats.of(data)
        slip = _find_slip(calm, min(dead_times, key=abs), work)
        fed_back = [] if repeats else _find_feedback(data, delays, work)
        if fed_back and is_auto(delay):
            delays = tuple(max(0, delay) for delay in delays)
        if repeats and repeats.n_phases >= LEAST_PHASES and share:
            data = repeats.within(data, share, averages=output not in OUTPUTS)
        elif tail is None:
            data = replace(data, is_held=held_stretches(data.x, data.is_known, share))
        return cls(data, output, delays, repeats, slip, fed_back)

    def confirmed(self, best: System) -> Self:
        """With only the feedback that the best model's errors still show.

        A linear model's errors hold the system's distortion, and that can foretell an input which
        is not Gaussian, such as music.
        """
        if not self.fed_back or best.lookahead:
            return self
        remaining = _inputs_fed_back(self.data, best)
        return replace(self, fed_back=[index for index in self.fed_back if index in remaining])

    @property
    def is_within_repeats(self) -> bool:
        has_enough = self.repeats and self.repeats.n_phases >= LEAST_PHASES
        return bool(has_enough and self.data.is_held.any())

    def findings(self) -> Iterator[Finding]:
        if self.fed_back:
            yield Finding(
                "feedback",
                f"{_named(self.data, self.fed_back)} responds to the output, as in a closed loop. "
                "The kernels then mix the system with the inverse of the loop, and can have the "
                "wrong sign however tight their bands. Open the loop, or use as the input a signal "
                "that you add from outside it.",
            )
        if self.repeats:
            yield _periodic_finding(self.repeats)
        if self.slip:
            yield self.slip.finding
        yield from _narrow_band(self.data)


def _with_margin(delay: int) -> int:
    """A model finds a short dead time by itself, and the rest of a long one."""
    if delay < 0:
        return delay - LEAD_MARGIN
    return delay - MARGINS[-1] if delay > 2 * MARGINS[-1] else 0


def _without_glitches(data: ValidationData, delays: tuple[int, ...], work: Work) -> ValidationData:
    """One that was held out would decide every model's score."""
    bases = (Laguerre([8, max(1, 4 // len(delays))]),) * len(delays)
    options = Options(bases, delays, None, False, True, "drop", baseline="auto").delayed(delays)
    options = replace(options, is_complex=data.is_complex)
    samples = data.samples().looking_ahead(options.lookahead)
    scan = scan_samples(samples, True, work)
    constraints = BasisConstraints(2, 2, is_rough=True)
    events = find_glitches(samples, scan, options, constraints, work)[0]
    both = np.hstack([data.x, data.y])
    for event in events:
        timeline = samples.x if event.channel < len(delays) else samples.y
        assert timeline is not None
        record, index = timeline.locator.locate(event.start)
        first = data.records[record, 0] + index
        both[first : first + event.end - event.start, event.channel] = np.nan
    x, y = map(np.ascontiguousarray, np.hsplit(both, [len(delays)]))
    return replace(data, x=x, y=y)


def _find_feedback(data: ValidationData, delays: tuple[int, ...], work: Work) -> list[int]:
    """An output that was recorded early also foretells the input, and must be told apart."""

    def fitted(order: int, model_delays: tuple[int, ...]) -> VolterraRegressor:
        basis = Laguerre([12, max(2, 6 // len(model_delays))][:order])
        settings: dict[str, Any] = {"missing": "skip", "n_jobs": work.threads, "progress": False}
        model = VolterraRegressor(order, basis=basis, delay=list(model_delays), **settings)
        with warnings.catch_warnings(action="ignore"):
            fit_samples(model, data.samples())
        return model

    try:
        causal = fitted(1, tuple(max(0, delay) for delay in delays)).system_
    except ValueError:
        # Too few rows are left to tell.
        return []
    inputs = _inputs_fed_back(data, causal)
    y = data.y[:, 0]
    if not any(delays[index] < 0 for index in inputs):
        return inputs
    if max(output.nmse or 0 for output in fitted(2, delays).system_.outputs) < WELL_EXPLAINED:
        return []
    return [
        index
        for index in inputs
        if delays[index] >= 0
        or _granger(y, data.x[:, index])[0] > ONE_WAY * _granger(data.x[:, index], y)[0]
    ]


def _kind_of_output(y: Floats) -> str:
    values = np.unique(y[np.isfinite(y)])
    if y.shape[1] > 1 or len(values) < 2:
        return "real"
    if len(values) == 2:
        return "spikes"
    is_whole = 0 <= values[0] <= 1 and np.array_equal(values, values.round())
    return "counts" if is_whole and np.nanmean(y) <= MOST_MEAN_COUNT else "real"


def _find_slip(samples: Samples, delay: int, work: Work) -> Slip | None:
    """From the shift between the cross-correlations of neighbouring stretches."""
    start, end = max(samples.x.records.tolist(), key=lambda span: span[1] - span[0])
    start += max(0, delay)
    end += min(0, delay)
    size = min((end - start) // N_CLOCK_STRETCHES, MOST_STRETCH)
    if size < LEAST_STRETCH:
        return None
    firsts = np.linspace(start, end - size, N_CLOCK_STRETCHES).astype(np.int64)

    def spectra(shift: int, of_input: bool) -> np.ndarray:
        excerpt = samples.stretches(rows.merge(np.add.outer(firsts - shift, [0, size])), 0, work)
        values = excerpt.x[:, :MOST_INPUTS] if of_input else excerpt.y[:, :1]
        values = values[rows.indices(excerpt.runs)].reshape(N_CLOCK_STRETCHES, size, -1)
        values = np.ma.masked_invalid(values)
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
        steps = aligned.imag @ angles / (abs(aligned.real @ angles**2) + 1e-300)
        shifts -= steps.clip(-0.25, 0.25)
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
    total = rate * (end - start)
    if abs(middle.mean()) <= SURE_SLIP * error or abs(total) < LEAST_SLIP:
        return None
    powers = np.sum(abs(cross) ** 2, axis=(0, 2))
    return Slip(rate, total, float(min(1, total**2 / 12 * (powers @ angles**2) / powers.sum())))


def _granger(target: Floats, other: Floats, own_lags: int = OWN_LAGS) -> tuple[float, float]:
    """Granger causality: by how much another signal's past lowers the log of the error in
    predicting a signal from its own, and how many rows that rests on."""
    x = standardised(np.column_stack([target, other]))
    runs = rows.as_runs(rows.from_mask(np.isfinite(x.sum(axis=1))) + np.array([OWN_LAGS, 0]))
    n_rows = rows.count(runs)
    if n_rows < 10 * OWN_LAGS:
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


def _inputs_fed_back(data: ValidationData, system: System) -> list[int]:
    """Those that follow what a causal model leaves of an output. In an open loop, nothing can."""

    def follows(x: Floats, errors: Floats) -> bool:
        gain, n_rows = _granger(x, errors)
        is_significant = gain * n_rows > SURE_FEEDBACK * OTHER_LAGS
        return is_significant and _granger(x, errors, 0)[0] > LEAST_FEEDBACK

    residuals = np.where(data.settled([system])[:, None], data.losses(system).residuals(), np.nan)
    inputs = enumerate(data.x.T[:MOST_INPUTS])
    return [index for index, x in inputs if any(follows(x, errors) for errors in residuals.T[:3])]


def _periodic_finding(repeats: Repeats) -> Finding:
    period = max((size for _, size, is_period in repeats.cycles if is_period), default=0)
    what = f"repeats every {period:,} samples" if period else "is the same in several records"
    done = "so models were validated within one repeat"
    if repeats.n_phases < LEAST_PHASES:
        done = "and that is too few to validate a model on"
    return Finding(
        "periodic",
        f"The input {what}. Only {repeats.n_phases:,} samples differ, {done}. For a better model, "
        "record other realisations of the input, not more repeats.",
    )


def _narrow_band(data: ValidationData) -> list[Finding]:
    from scipy.signal import welch

    x = np.nan_to_num(data.x - np.nanmean(data.x, axis=0))
    powers = np.sort(welch(x, nperseg=min(len(x), 1024), detrend=False, axis=0)[1], axis=0)[::-1]
    shares = np.mean(np.cumsum(powers, axis=0) < NEARLY_ALL * powers.sum(axis=0), axis=0)
    narrow = np.flatnonzero(shares < NARROW).tolist()
    if not narrow:
        return []
    message = (
        f"{_named(data, narrow)} has nearly all its power in "
        f"{max(shares[narrow].max(), 0.01):.0%} of the frequencies. The model holds for such "
        "inputs, but elsewhere its kernels are a guess. Use a wider band, or a lower sampling rate."
    )
    return [Finding("narrow band", message)]


def findings_of_fit(system: System, explains: bool) -> Iterator[Finding]:
    """What the final fit had to set aside. A fit that `explains` nothing has any delay at all."""
    delays = system.dead_times if explains else (0,)
    if system.had_drift:
        words = (
            "The output drifts slowly, and that was set aside. Predictions lack the drift: remove "
            "it from the output before you compare them."
        )
        yield Finding("drift", words)
    if system.n_outliers:
        words = (
            f"{system.n_outliers:,} sample(s) lie far outside the rest, and were left out. Check "
            "them: the model's outliers_ lists their indexes."
        )
        yield Finding("outliers", words)
    if min(delays) < 0:
        words = (
            f"The output comes up to {-min(delays):,} samples before the input, so the model looks "
            "ahead. Check how the channels were aligned, and that input and output are not swapped."
        )
        yield Finding("delay", words)
    elif max(delays) >= LONG_DELAY:
        words = (
            f"The output starts about {max(delays):,} samples after the input, and the model "
            "includes that. If it is the recorder's latency, shift the output."
        )
        yield Finding("delay", words)


def _named(data: ValidationData, inputs: list[int]) -> str:
    names = data.source.x.signal.channel_names
    if data.source.n_inputs == 1 or data.is_complex:
        return "The input"
    listed = ", ".join(repr(names[i]) if names else str(i) for i in inputs)
    return f"Input {listed}" if len(inputs) == 1 else f"Each of the inputs {listed}"
