"""Inspecting a recording for what makes it misleading, and saying what to do about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.fft import irfft, rfft, rfftfreq

from volterrakit.analysis.identification.validation_data import (
    LEAST_PHASES,
    Repeats,
    ValidationData,
    held_stretches,
)
from volterrakit.base.arguments import Floats, is_auto
from volterrakit.base.work import Work
from volterrakit.bases.recursive import Laguerre, Unchosen
from volterrakit.estimators.counts import CountRegressor
from volterrakit.estimators.threshold import ThresholdClassifier
from volterrakit.fitting.basis_search import MARGINS, BasisConstraints
from volterrakit.fitting.delays import choose_delays
from volterrakit.fitting.feedback import MOST_INPUTS, fed_back_inputs
from volterrakit.fitting.glitches import without_suspects
from volterrakit.fitting.options import Options
from volterrakit.fitting.preparation import find_glitches
from volterrakit.fitting.training import check_varies
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import scan_samples
from volterrakit.state_space.batch import wanders
from volterrakit.system.filters import check_delays
from volterrakit.system.system import System

# An output that leads is taken to start this much sooner than it was found to.
LEAD_MARGIN = 2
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
        "feedback", "periodic", "clock drift", "drift", "outliers", "narrow band", "delay",
        "unstable" or "integrates".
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
    # Whether the data are the repeats' average, which then stands for all the samples.
    is_averaged: bool
    slip: Slip | None
    fed_back: tuple[int, ...]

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
        # Delays were chosen only to look ahead where there is no feedback.
        is_causal = min(delays) >= 0 and output != "complex"
        fed_back = fed_back_inputs(data.x, data.y) if is_causal and not repeats else ()
        is_averaged = False
        if repeats and repeats.n_phases >= LEAST_PHASES and share:
            # An average stands for a steady state, which an integrator never reaches.
            is_averaged = output not in OUTPUTS and not wanders(data.y, data.records)
            data = repeats.within(data, share, is_averaged)
        elif tail is None:
            data = replace(data, is_held=held_stretches(data.x, data.is_known, share))
        return cls(data, output, delays, repeats, is_averaged, slip, fed_back)

    @property
    def is_within_repeats(self) -> bool:
        has_enough = self.repeats and self.repeats.n_phases >= LEAST_PHASES
        return bool(has_enough and self.data.is_held.any())

    def findings(self) -> Iterator[Finding]:
        if self.fed_back:
            yield Finding(
                "feedback",
                f"{_named(self.data, self.fed_back)} responds to the output, as in a closed loop. "
                "Only a state-space network in innovation form is consistent there. Any other "
                "model mixes the system with the inverse of the loop, and can have the wrong sign. "
                "A larger probe or steps of the set point narrow the bands.",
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
    events = find_glitches(samples, scan, options, constraints, work)
    both = np.hstack([data.x, data.y])
    for event in events:
        timeline = samples.x if event.channel < len(delays) else samples.y
        assert timeline is not None
        record, index = timeline.locator.locate(event.start)
        first = data.records[record, 0] + index
        both[first : first + event.end - event.start, event.channel] = np.nan
    x, y = map(np.ascontiguousarray, np.hsplit(both, [len(delays)]))
    return replace(data, x=x, y=y)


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
    if system.pole_size >= 1:
        words = (
            f"The plant is unstable: it has a pole of size {system.pole_size:.4g}. Its simulation "
            "runs away, so use forecast, linearize or dynamics."
        )
        yield Finding("unstable", words)
    if system.integrates:
        words = (
            "The plant integrates: a steady input moves its output without limit. A prediction "
            "starts where the recording did, unless you give it initial_output."
        )
        yield Finding("integrates", words)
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


def _named(data: ValidationData, inputs: Sequence[int]) -> str:
    names = data.source.x.signal.channel_names
    if data.source.n_inputs == 1 or data.is_complex:
        return "The input"
    listed = ", ".join(repr(names[i]) if names else str(i) for i in inputs)
    return f"Input {listed}" if len(inputs) == 1 else f"Each of the inputs {listed}"
