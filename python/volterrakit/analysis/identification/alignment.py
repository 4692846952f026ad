"""Whether the input and the output stay aligned, from the cross-correlations of some stretches.

Two clocks drift apart steadily. A recorder that loses a buffer slips at one point.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, rfft, rfftfreq

from volterrakit.analysis.identification.findings import Finding
from volterrakit.analysis.validation import signal_in
from volterrakit.base.work import Work
from volterrakit.fitting.feedback import MOST_INPUTS
from volterrakit.fitting.onset import LOAD
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Samples

# The signals are compared in this many stretches, of a length within these limits.
N_STRETCHES, LEAST_STRETCH, MOST_STRETCH = 16, 256, 2**14
# A stretch with less than this share of their mean power is silent.
SILENT = 0.01
# A shift must be this many standard errors. A drift must also add up to this many samples.
SURE_SHIFT, LEAST_DRIFT = 6.0, 0.05


class ClockDrift(NamedTuple):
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


class Slip(NamedTuple):
    """Somewhere in these rows of the timeline, the output falls so many samples further behind."""

    start: int
    end: int
    shift: int

    def finding(self, samples: Samples) -> Finding:
        first = int(samples.x.locator.locate(self.start)[1])
        way = "later" if self.shift > 0 else "earlier"
        return Finding(
            "slip",
            f"Between samples {first:,} and {first + self.end - self.start:,}, the output slips: "
            f"from there on it comes {abs(self.shift):,} samples {way}. That part was left out, "
            "and the rest was aligned again. Look for a buffer that the recorder lost.",
        )


@dataclass(frozen=True, eq=False)
class Stretches:
    """Of the longest record."""

    record: tuple[int, int]
    # The output's first row in each, and their length.
    firsts: NDArray[np.int64]
    size: int
    # `(n_stretches, n_frequencies, n_channels)`
    inputs: NDArray[np.complex128]
    outputs: NDArray[np.complex128]

    @classmethod
    def of(cls, samples: Samples, delay: int, work: Work) -> Self | None:
        start, end = max(samples.x.records.tolist(), key=lambda span: span[1] - span[0])
        first = start + max(0, delay)
        last = end + min(0, delay)
        size = min((last - first) // N_STRETCHES, MOST_STRETCH)
        if size < LEAST_STRETCH:
            return None
        firsts = np.linspace(first, last - size, N_STRETCHES).astype(np.int64)

        def spectra(shift: int, of_input: bool) -> NDArray[np.complex128]:
            runs = rows.merge(np.add.outer(firsts - shift, [0, size]))
            excerpt = samples.stretches(runs, 0, work)
            values = excerpt.x[:, :MOST_INPUTS] if of_input else excerpt.y[:, :1]
            values = values[rows.indices(excerpt.runs)].reshape(N_STRETCHES, size, -1)
            values = np.ma.masked_invalid(values)
            centred = values - values.mean(axis=1, keepdims=True)
            scaled = (centred / (values.std(axis=(0, 1)) + 1e-300)).filled(0)
            return np.asarray(rfft(scaled * np.hanning(size)[:, None], axis=1))

        stretches = cls((start, end), firsts, size, spectra(delay, True), spectra(0, False))
        return stretches if 2 * np.count_nonzero(stretches.is_heard) >= N_STRETCHES else None

    @property
    def cross(self) -> NDArray[np.complex128]:
        return self.inputs.conj() * self.outputs

    @property
    def is_heard(self) -> NDArray[np.bool_]:
        """Of each two neighbours. A silent stretch gives any shift at all."""
        levels = np.sum(abs(self.inputs) ** 2, axis=(1, 2))
        return np.asarray(np.minimum(levels[1:], levels[:-1]) > SILENT * levels.mean())

    def clock_drift(self) -> ClockDrift | None:
        size = self.size
        cross = self.cross
        angles = 2 * np.pi * rfftfreq(size)
        turns = np.sum(cross[1:] * cross[:-1].conj(), axis=2)[self.is_heard]
        shifts = (irfft(turns, 4 * size).argmax(axis=1) / 4 + size / 2) % size - size / 2
        for _ in range(3):
            aligned = turns * np.exp(1j * np.outer(shifts, angles))
            steps = aligned.imag @ angles / (abs(aligned.real @ angles**2) + 1e-300)
            shifts -= steps.clip(-0.25, 0.25)
        middle = np.sort(shifts)[2:-2]
        error = np.std(shifts.clip(middle[0], middle[-1])) * np.sqrt(len(shifts)) / len(middle)
        times = self.firsts - self.firsts.mean()
        rate = float(middle.mean() / np.diff(times).mean())
        # Against all the stretches together, a shift is known far better than against one.
        for _ in range(3):
            steady = cross * np.exp(1j * rate * np.outer(times, angles))[..., None]
            turns = np.sum(steady * steady.sum(axis=0).conj(), axis=2)
            weights = np.maximum(turns.real @ angles**2, 1e-300)
            centred = times - np.average(times, weights=weights)
            rate -= float(centred @ (turns.imag @ angles) / (weights @ centred**2))
        total = rate * (self.record[1] - self.record[0])
        if abs(middle.mean()) <= SURE_SHIFT * error or abs(total) < LEAST_DRIFT:
            return None
        powers = np.sum(abs(cross) ** 2, axis=(0, 2))
        harm = total**2 / 12 * (powers @ angles**2) / powers.sum()
        return ClockDrift(rate, total, float(min(1, harm)))

    def slips(self) -> list[Slip]:
        """Where two stretches show the same response, but at different lags.

        Both signals are whitened first, which is Carter's smoothed coherence transform.
        """
        size = self.size
        powers = (np.mean(abs(each) ** 2, axis=0) for each in (self.inputs, self.outputs))
        weights = np.sqrt(np.multiply(*(power + LOAD * power.mean() + 1e-300 for power in powers)))
        cross = self.cross / weights
        likeness = irfft(np.sum(cross[1:] * cross[:-1].conj(), axis=2), size)
        shifts = (likeness.argmax(axis=1) + size // 2) % size - size // 2
        peaks = likeness.max(axis=1)
        is_sure = self.is_heard & (peaks > SURE_SHIFT * np.median(abs(likeness), axis=1) / 0.6745)
        is_moved = likeness[:, 0] < peaks / 2
        if 2 * np.count_nonzero(is_sure & ~is_moved) < N_STRETCHES:
            return []
        found = np.flatnonzero(is_sure & is_moved).tolist()
        firsts = self.firsts.tolist()
        return [Slip(firsts[i], firsts[i + 1] + size, int(shifts[i])) for i in found]


def realigned(samples: Samples, slips: list[Slip]) -> Samples:
    """Without the rows in which it slips, and with the output after them moved back."""
    assert samples.y is not None
    records = rows.as_runs(samples.x.records)
    record = records[records[:, 1].searchsorted(slips[0].start, "right")]
    kept = rows.subtract(records, rows.merge(rows.as_runs([slip[:2] for slip in slips])))
    shifts = sum(
        slip.shift * ((slip.end <= kept[:, 0]) & (kept[:, 0] < record[1])) for slip in slips
    )
    moved = kept - np.c_[shifts]
    inputs = np.where(np.c_[shifts], moved.clip(*record), kept)
    is_left = rows.lengths(inputs) > 0
    outputs = inputs + np.c_[shifts]
    return Samples(signal_in(samples.x, inputs[is_left]), signal_in(samples.y, outputs[is_left]))
