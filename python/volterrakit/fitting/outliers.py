"""Glitches: isolated samples far outside the rest, which the system does not explain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Excerpt, Samples
from volterrakit.signals.scan import ChannelMoments, SampleScan, scan_samples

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
    runs, low, high = (
        scan.segments(samples),
        np.r_[scan.x.low, scan.y.low],
        np.r_[scan.x.high, scan.y.high],
    )
    sample = samples.stretches(
        rows.spread(runs, min(SPREAD_ROWS, max(500, 2**22 // len(low)))), 0, work
    )
    values = np.hstack([sample.x, sample.y])[rows.indices(sample.runs)]
    medians, spreads = np.transpose([_median_and_spread(column) for column in values.T])
    far = np.flatnonzero(np.maximum(high - medians, medians - low) > FAR * spreads)
    if not len(far):
        return None
    job = partial(_far_samples, far, medians[far], spreads[far])
    places, channels, distances, before = map(
        np.concatenate,
        zip(*samples.gather(job, [runs], work, "checking", depth=1, cost=50)[0], strict=True),
    )
    events = [
        event
        for index, channel in enumerate(far.tolist())
        for event in _isolated(
            channel,
            spreads[channel],
            *(each[channels == index] for each in (places, distances, before)),
        )
    ]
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
    first, n_inputs = int(excerpt.runs[0, 0]), excerpt.x.shape[1]
    columns = [excerpt.x[:, c] if c < n_inputs else excerpt.y[:, c - n_inputs] for c in channels]
    distances = np.column_stack(columns) - medians
    places, own = np.nonzero(abs(distances[first:]) > FAR * spreads)
    before = np.nan_to_num(distances[places + first - 1, own]) * (places + first > 0)
    return [(excerpt.start + first + places, own, distances[places + first, own], before)]


def _isolated(
    channel: int, spread: float, places: NDArray[np.int64], distances: Floats, before: Floats
) -> Iterator[Event]:
    """The events that come at once, and not in a crowd. A signal's own peaks rise by degrees."""
    runs = rows.singles(places)
    firsts = places.searchsorted(runs[:, 0])
    peaks = np.maximum.reduceat(abs(distances), firsts) if len(firsts) else distances
    crowds = runs[:, 0].searchsorted(runs[:, 0] + CROWD_ROWS) - runs[:, 0].searchsorted(
        runs[:, 0] - CROWD_ROWS
    )
    absurd = peaks > ABSURD * spread
    for index in np.flatnonzero(
        absurd | (abs(before[firsts]) < abs(distances[firsts]) / 2) & (crowds <= CROWD)
    ):
        peak = np.copysign(peaks[index], distances[firsts[index]])
        yield Event(channel, int(runs[index, 0]), int(runs[index, 1]), peak, bool(absurd[index]))


def without_events(samples: Samples, events: Sequence[Event]) -> Samples:
    """With a gap at each event."""
    x_rows, y_rows = [
        event_rows([e for e in events if (e.channel < samples.n_inputs) == is_x])
        for is_x in (True, False)
    ]
    return samples.edited(partial(_blank, x_rows, y_rows))


def without_suspects(samples: Samples, scan: SampleScan, work: Work) -> tuple[Samples, SampleScan]:
    """For a rough look at the samples, which an overload code would otherwise own."""
    if not (suspects := find_suspects(samples, scan, work)):
        return samples, scan
    calm = without_events(samples, suspects.events)
    return calm, scan_samples(calm, True, work)


def input_rows(events: Sequence[Event], n_inputs: int, lookahead: int) -> NDArray[np.int64]:
    """As `event_rows`, with an output's events moved to the rows of the input beside them."""
    own = [
        replace(e, start=e.start - lookahead, end=e.end - lookahead) if e.channel >= n_inputs else e
        for e in events
    ]
    return event_rows(own)


def event_rows(events: Sequence[Event]) -> NDArray[np.int64]:
    return np.unique(rows.indices(rows.as_runs([(event.start, event.end) for event in events])))


def _blank(x_rows: NDArray[np.int64], y_rows: NDArray[np.int64], excerpt: Excerpt) -> Excerpt:
    def blanked(values: Floats, places: NDArray[np.int64]) -> Floats:
        own = places[slice(*places.searchsorted([excerpt.start, excerpt.start + len(values)]))]
        if len(own):
            values = values.copy()
            values[own - excerpt.start] = np.nan
        return values

    return replace(excerpt, x=blanked(excerpt.x, x_rows), y=blanked(excerpt.y, y_rows))
