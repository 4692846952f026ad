"""Glitches: isolated samples far outside the rest, which the system does not explain.

Suspects are found by their size alone. A pilot that they could not harm then tells which are real.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.pilot import Pilot
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Excerpt, Samples
from volterrakit.signals.scan import ChannelMoments, SampleScan, inner_outputs, scan_samples
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.scores import Measure

# A channel's *spread* is the distance from its median that 99% of this many rows lie within. For
# Gaussian noise that is 2.6 standard deviations.
SPREAD_ROWS = 4096
# In spreads: a sample past the first is a suspect, and one past the second is an overload code.
FAR, ABSURD = 3.5, 1e8
# No sample can be a suspect unless one lies this many standard deviations from the mean.
LEAST_DEVIATIONS = 6
# More events than this within so many rows are a burst of signal.
CROWD, CROWD_ROWS = 3, 32
# The most events that are examined, the largest first, and the most rows after each.
MAX_EVENTS, MAX_ANSWER = 1000, 2000

# In standard deviations of the pilot's error: what is beyond doubt.
CERTAIN = 5.0
# In spreads: more than an ordinary sample beside a glitch would reach.
UNUSUAL = 1.5
# So many events are also judged together, since each alone may be lost in the noise.
LEAST_POOL = 3


@dataclass(frozen=True, eq=False)
class Event:
    """Consecutive rows on which one channel is far out. Outputs are numbered after inputs."""

    channel: int
    start: int
    end: int
    # The value farthest from the median, less that.
    peak: float
    is_absurd: bool


@dataclass(frozen=True, eq=False)
class Suspects:
    events: list[Event]
    # Of each channel.
    medians: Floats
    spreads: Floats


def find_suspects(samples: Samples, scan: SampleScan, work: Work) -> Suspects | None:
    if not (scan.y.count and (_may_hold_suspects(scan.x) or _may_hold_suspects(scan.y))):
        return None
    runs = scan.segments(samples)
    low = np.r_[scan.x.low, scan.y.low]
    high = np.r_[scan.x.high, scan.y.high]
    n_rows = min(SPREAD_ROWS, max(500, 2**22 // len(low)))
    excerpt = samples.stretches(rows.spread(runs, n_rows), 0, work)
    values = np.hstack([excerpt.x, excerpt.y])[rows.indices(excerpt.runs)]
    medians, spreads = np.transpose([_median_and_spread(column) for column in values.T])
    far = np.flatnonzero(np.maximum(high - medians, medians - low) > FAR * spreads)
    if not len(far):
        return None
    job = partial(_far_samples, far, medians[far], spreads[far])
    (blocks,) = samples.gather(job, [runs], work, "checking", depth=1, cost=50)
    places, channels, distances, before = map(np.concatenate, zip(*blocks, strict=True))
    events: list[Event] = []
    for index, channel in enumerate(far.tolist()):
        at = channels == index
        events += _isolated(channel, spreads[channel], places[at], distances[at], before[at])
    events.sort(key=lambda event: -abs(event.peak) / spreads[event.channel])
    kept = [event for rank, event in enumerate(events) if event.is_absurd or rank < MAX_EVENTS]
    return Suspects(kept, medians, spreads) if kept else None


def _may_hold_suspects(moments: ChannelMoments) -> bool:
    # Overload codes can be many enough to hide behind the deviation that they cause.
    return any(
        max(high - mean, mean - low) > min(LEAST_DEVIATIONS * std, ABSURD)
        for mean, std, low, high in moments.channels
    )


def _median_and_spread(values: Floats) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    median = float(np.median(values)) if len(values) else 0.0
    # A train of pulses is measured by its pulses.
    distances = np.sort(abs(values - median)[values != median])
    if len(distances) < 20:
        return median, np.inf
    distances = distances[distances < ABSURD * distances[len(distances) // 2]]
    return median, float(distances[-1 - max(3, len(distances) // 100)])


def _far_samples(
    channels: NDArray[np.intp], medians: Floats, spreads: Floats, excerpt: Excerpt
) -> list[tuple[Any, ...]]:
    """Each far sample's row, channel and distance, and the distance of the sample before it."""
    first = int(excerpt.runs[0, 0])
    n_inputs = excerpt.x.shape[1]
    columns = [excerpt.x[:, c] if c < n_inputs else excerpt.y[:, c - n_inputs] for c in channels]
    distances = np.column_stack(columns) - medians
    places, indexes = np.nonzero(abs(distances[first:]) > FAR * spreads)
    before = np.nan_to_num(distances[places + first - 1, indexes]) * (places + first > 0)
    return [(excerpt.start + first + places, indexes, distances[places + first, indexes], before)]


def _isolated(
    channel: int, spread: float, places: NDArray[np.int64], distances: Floats, before: Floats
) -> Iterator[Event]:
    """The events that come at once, and not in a crowd. A signal's own peaks rise by degrees."""
    runs = rows.singles(places)
    firsts = places.searchsorted(runs[:, 0])
    peaks = np.maximum.reduceat(abs(distances), firsts) if len(firsts) else distances
    starts = runs[:, 0]
    crowds = starts.searchsorted(starts + CROWD_ROWS) - starts.searchsorted(starts - CROWD_ROWS)
    absurd = peaks > ABSURD * spread
    is_sudden = abs(before[firsts]) < abs(distances[firsts]) / 2
    for index in np.flatnonzero(absurd | (is_sudden & (crowds <= CROWD))):
        peak = np.copysign(peaks[index], distances[firsts[index]])
        yield Event(channel, int(runs[index, 0]), int(runs[index, 1]), peak, bool(absurd[index]))


def without_events(samples: Samples, events: Sequence[Event]) -> Samples:
    """With a gap at each event."""
    x_rows = event_rows([event for event in events if event.channel < samples.n_inputs])
    y_rows = event_rows([event for event in events if event.channel >= samples.n_inputs])
    return samples.edited(partial(_blank, x_rows, y_rows))


def tamed(samples: Samples, suspects: Suspects) -> Samples:
    """With gaps at the inputs' suspects and at overload codes, and the outputs' others clipped.

    A pilot can then still learn what large outputs follow from, and a glitch hardly harms it.
    """
    n_inputs = samples.n_inputs
    gaps = [event for event in suspects.events if event.channel < n_inputs or event.is_absurd]
    limits = (suspects.medians + np.outer([-FAR, FAR], suspects.spreads))[:, n_inputs:]
    return without_events(samples, gaps).edited(partial(_clip, limits))


def _clip(limits: Floats, excerpt: Excerpt) -> Excerpt:
    return replace(excerpt, y=excerpt.y.clip(*limits))


def without_suspects(samples: Samples, scan: SampleScan, work: Work) -> tuple[Samples, SampleScan]:
    """For a rough look at the samples, which an overload code would otherwise dominate."""
    suspects = find_suspects(samples, scan, work)
    if not suspects:
        return samples, scan
    # A modulated signal has no rare events to learn from.
    is_complex = samples.x.signal.is_complex
    calm = without_events(samples, suspects.events) if is_complex else tamed(samples, suspects)
    return calm, scan_samples(calm, True, work)


def input_rows(events: Sequence[Event], n_inputs: int, lookahead: int) -> NDArray[np.int64]:
    """As `event_rows`, with an output's events moved to the rows of the input beside them."""
    moved = [
        replace(e, start=e.start - lookahead, end=e.end - lookahead) if e.channel >= n_inputs else e
        for e in events
    ]
    return event_rows(moved)


def event_rows(events: Sequence[Event]) -> NDArray[np.int64]:
    return np.unique(rows.indices(rows.as_runs([(event.start, event.end) for event in events])))


def _blank(x_rows: NDArray[np.int64], y_rows: NDArray[np.int64], excerpt: Excerpt) -> Excerpt:
    def blanked(values: Floats, places: NDArray[np.int64]) -> Floats:
        within = places[slice(*places.searchsorted([excerpt.start, excerpt.start + len(values)]))]
        if len(within):
            values = values.copy()
            values[within - excerpt.start] = np.nan
        return values

    return replace(excerpt, x=blanked(excerpt.x, x_rows), y=blanked(excerpt.y, y_rows))


class GlitchCheck:
    def __init__(
        self,
        suspects: Suspects,
        samples: Samples,
        training: Training,
        pilot: Pilot,
        readouts: Sequence[Polynomial],
    ) -> None:
        """`samples` hold the suspects as they are, and `training` holds them `tamed`."""
        self.suspects = suspects
        self.filters = training.filters
        self.units = training.output_units
        self.n_inputs = samples.n_inputs
        self.events = [e for e in suspects.events if not e.is_absurd]
        compiled = [(readout.compile(), 0.0, 1.0) for readout in readouts]
        self.predictor = _core.Predictor(self.filters.compiled, compiled)
        self.measure = Measure(is_complex=training.options.is_complex)
        residuals = pilot.residuals(self.filters, readouts)
        self.noise = np.mean(pilot.centred(residuals) ** 2, axis=0) + 1e-12
        predicted = inner_outputs(pilot.excerpt, self.units) - residuals
        self.usual_range = np.quantile(predicted, [0.015, 0.985], axis=0)

        # The rows in which the output may answer each event.
        bare = self.filters.without_dead_time()
        self.length = max(bare.delays) + min(bare.n_lags, MAX_ANSWER)
        end = int(samples.known[-1, 1])
        spans = sorted((e.start, min(e.start + self.length, end)) for e in self.events)
        absurd = [event for event in suspects.events if event.is_absurd]
        cleaned = subtract_levels(replace(training, samples=without_events(samples, absurd)))
        runs = rows.merge(np.array(spans))
        self.near = cleaned.samples.stretches(runs, self.length, training.work)
        self.y = (self.near.y - self.units.centre) / self.units.scale
        self.latest = np.maximum.accumulate(self.near.origins)

    def glitches(self) -> list[Event]:
        inputs = [event for event in self.events if event.channel < self.n_inputs]
        outputs = [event for event in self.events if event.channel >= self.n_inputs]
        false = self._false_inputs(inputs, outputs) if inputs else []
        causes = np.array([event.start for event in inputs if event not in false])
        orphans = [
            e for e in outputs if not np.any((causes <= e.start) & (e.start < causes + self.length))
        ]
        return false + self._false_outputs(orphans, self._with(false, 0.0))

    def _place(self, event: Event, length: int | None = None) -> slice:
        first = int(self.latest.searchsorted(event.start))
        return slice(first, first + (length or event.end - event.start))

    def _with(self, events: Sequence[Event], spreads: float) -> Floats:
        """The inputs, with these events at so many spreads from the median."""
        x = self.near.x.copy()
        for event in events:
            distance = spreads * self.suspects.spreads[event.channel]
            x[self._place(event), event.channel] = self.suspects.medians[event.channel] + distance
        return x

    def _predict(self, x: Floats) -> Floats:
        out = np.empty(self.y.shape)
        self.predictor.predict(x, out, 1)
        return out

    def _false_inputs(self, events: list[Event], outputs: list[Event]) -> list[Event]:
        """Those after which the output does nothing that an ordinary sample could not cause."""
        calm = self._predict(self._with(events, 0.0))
        given = self._predict(self.near.x)
        # A glitch may strike an output too, which is then no answer unless the pilot expects it.
        y = self.y.copy()
        for event in outputs:
            at = self._place(event), event.channel - self.n_inputs
            is_expected = abs(y[at] - given[at]) < abs(y[at] - calm[at]) * 0.75
            y[at] = np.where(is_expected, y[at], np.nan)

        def windows(errors: Floats) -> Floats:
            padded = np.pad(np.nan_to_num(errors / np.sqrt(self.noise)), [(0, self.length), (0, 0)])
            return np.array([padded[self._place(event, self.length)] for event in events])

        def energy(errors: Floats) -> Floats:
            with np.errstate(over="ignore"):
                return self.measure.by_output(np.sum(errors**2, axis=-2))

        responses = (self._predict(self._with(events, spreads)) - calm for spreads in (-2, 2))
        ordinary = np.max([energy(windows(response)) for response in responses], axis=0)
        answers = energy(windows(y - calm))
        is_real = np.any(answers > ordinary + 2 * self.length + CERTAIN**2, axis=1)
        kinds = np.array([(event.channel, event.peak > 0) for event in events])
        raw = windows(self.y - calm)
        for kind in np.unique(kinds, axis=0):
            alike = (kinds == kind).all(axis=1)
            count = np.sum(alike)
            if count >= LEAST_POOL:
                critical_value = (2 * self.length + CERTAIN**2) / count
                pooled = energy(np.median(raw[alike], axis=0))
                usual = np.median(ordinary[alike], 0)
                is_real |= alike & np.any(pooled > usual + 2 * critical_value)
        is_refuted = np.any(energy(windows(y - given)) > answers + CERTAIN**2, axis=1)
        return list(compress(events, is_refuted & ~is_real))

    def _false_outputs(self, events: list[Event], x: Floats) -> list[Event]:
        """Those that the input gives no sign of, or that dwarf all that it does give."""
        if not events:
            return []
        places = np.array([self._place(event).start for event in events])
        channels = np.array([event.channel for event in events])
        outputs = channels - self.n_inputs
        predicted = self._predict(x)[places, outputs]
        peaks = np.array([abs(e.peak) for e in events])
        errors = abs(self.y[places, outputs] - predicted)
        least = CERTAIN * np.sqrt(self.noise[outputs])
        is_missed = errors > np.maximum(peaks / self.units.scale[outputs] / 2, least)
        low, high = self.usual_range[:, outputs]
        is_expected = np.where([e.peak > 0 for e in events], predicted > high, predicted < low)
        # A response that the pilot cannot follow still rises or fades by degrees.
        last = len(self.y) - 1
        for beside in (places - 1, np.minimum([self._place(e).stop for e in events], last)):
            distances = abs(self.near.y[beside, outputs] - self.suspects.medians[channels])
            is_expected |= distances > UNUSUAL * self.suspects.spreads[channels]
        sizes = peaks / self.suspects.spreads[channels]
        second = np.sort(np.r_[FAR, sizes[is_expected]])[-2:][0]
        return list(compress(events, is_missed & (~is_expected | (sizes > 4 * second))))
