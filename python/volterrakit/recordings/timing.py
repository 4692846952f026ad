"""Put the samples on an even grid, by the file's time columns."""

import math

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.base.warn import warn
from volterrakit.recordings.clocks import Clock, find_clocks, is_shuffled
from volterrakit.recordings.contents import Contents, check_size
from volterrakit.recordings.grid import PAUSE, count_samples, fit_interval

# Gaps may add PAUSE times as many samples as there are rows, and this many more.
_FREE_FILL = 10**6
MAX_RESAMPLED_VALUES = 2**28


def settle_timing(contents: Contents, rate: float | None, time: str | None) -> float | None:
    """Rearrange the channels of `contents` as its clocks say, and return the rate."""
    clocks = [] if time is None else find_clocks(contents, time)
    if contents.doubt and time is not None and not clocks:
        raise UnreadableError(contents.doubt)
    found = [_follow(clock, contents, rate) for clock in clocks]
    rates = set(filter(None, found)) or contents.rates
    if rate and time is not None and not all(_agree(rate, each) for each in rates):
        warn(
            f"The file states a rate of {max(rates):,.10g} Hz, which is overruled. Its samples are "
            "taken as they are, since it has no time column to resample by."
        )
    return rate or (next(iter(rates)) if len(rates) == 1 else None)


def _agree(first: float, second: float, uncertainty: float = 0) -> bool:
    return math.isclose(first, second, rel_tol=max(uncertainty, 1e-9))


def _follow(clock: Clock, contents: Contents, rate: float | None) -> float | None:
    signals = [contents.channels[name] for name in clock.channels]
    rows, times, is_seam = _rows_in_order(clock.times, signals, contents.breaks)
    steps = np.diff(times)
    if not steps[~is_seam].any():
        return None
    steps[is_seam] = steps[~is_seam].mean() if not steps.all() else np.median(steps[~is_seam])
    counts = count_samples(steps)
    found = None
    if counts is not None:
        found = _rate(steps, counts, clock.unit, [rate] if rate else sorted(contents.rates))
        places = _places(counts, is_seam)
        if not rate or found in (rate, None):
            if places[-1] + 1 != len(clock.times) or not np.array_equal(rows, places):
                for name, signal in zip(clock.channels, signals, strict=True):
                    contents.channels[name] = _spread(signal[rows], places)
            return found
        # Resampling must not bridge lost rows, and the grid is truer than a coarse clock.
        starts = np.maximum.accumulate(np.r_[0, np.where(is_seam, np.arange(1, len(rows)), 0)])
        samples = np.r_[0, np.cumsum(counts)]
        seconds = (samples - samples[starts]) / found
        is_gap = counts > 1
    elif rate:
        # A simulator lengthens its step by degrees. A step far beyond all others is a pause.
        is_gap = steps > PAUSE * np.quantile(steps, 0.99, method="higher")
        seconds = times * (clock.unit or 1)
    else:
        low, high = np.quantile(steps, [0, 1])
        raise UnreadableError(
            f"the step of {clock.name!r} varies from {low:.3g} to {high:.3g}. Pass rate= in Hz "
            "to resample it evenly, or time=None if the samples are even and only the clock is not"
        )
    at = _resampled_rows(seconds, is_seam, is_gap, rate, len(signals))
    for name, signal in zip(clock.channels, signals, strict=True):
        contents.channels[name] = np.interp(at, np.arange(len(rows)), signal[rows])
    return rate


def _rows_in_order(
    times: np.ndarray, signals: list[np.ndarray], breaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that hold samples, oldest first; their times; and which steps join two blocks."""
    is_timed = np.isfinite(times)
    rows = np.arange(len(times))
    if not is_timed.all():
        rows = np.flatnonzero(is_timed | np.any([np.isfinite(each) for each in signals], axis=0))
        # A row with samples and no time lies evenly between its neighbours.
        times = times[rows]
        at = np.arange(len(rows))
        known = np.flatnonzero(is_timed[rows])
        trend = at * np.median(np.diff(times[known]) / np.diff(known))
        times = np.where(
            is_timed[rows], times, trend + np.interp(at, known, (times - trend)[known])
        )
    steps = np.diff(times)
    if np.any(steps < 0) and not len(breaks) and is_shuffled(times):
        order = np.argsort(times)
        rows, times = rows[order], times[order]
    elif np.sum(steps < 0) > np.sum(steps > 0):
        rows, times = rows[::-1], times[::-1]
    # If any rows share a time and differ, the clock is coarse, and equal rows are samples too.
    again = np.flatnonzero(np.diff(times) == 0) + 1
    old = rows[again - 1]
    new = rows[again]
    if len(again) and all(np.array_equal(each[old], each[new], equal_nan=True) for each in signals):
        rows, times = np.delete(rows, again), np.delete(times, again)
    return rows, times, (np.diff(times) < 0) | (np.diff(np.searchsorted(breaks, rows)) != 0)


def _rate(
    steps: np.ndarray, counts: np.ndarray, unit: float | None, stated: list[float]
) -> float | None:
    """A stated rate that the clock bears out, or else the roundest one that it allows."""
    interval, uncertainty = fit_interval(steps, counts)
    if unit is None or not interval > 0:
        return None
    rate = 1 / (interval * unit)
    rounded = [float(f"{rate:.{digits}g}") for digits in range(1, 7)]
    by_interval = [1 / float(f"{1 / rate:.{digits}g}") for digits in range(1, 7)]
    choices = [(each, 2 * uncertainty) for each in stated]
    choices += [
        (each, uncertainty) for pair in zip(rounded, by_interval, strict=True) for each in pair
    ]
    return next((each for each, slack in choices if _agree(each, rate, slack)), float(rate))


def _places(counts: np.ndarray, is_seam: np.ndarray) -> np.ndarray:
    """Each row's index on the grid. One NaN stands for a seam, or a pause too long to fill."""
    if counts.sum() > (PAUSE + 1) * len(counts) + _FREE_FILL:
        is_seam = is_seam | (counts > PAUSE)
    return np.r_[0, np.cumsum(np.where(is_seam, 2, counts).astype(np.int64))]


def _spread(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    check_size(8 * int(places[-1]))
    spread = np.full(places[-1] + 1, np.nan, np.result_type(values, np.float64))
    spread[places] = values
    return spread


def _resampled_rows(
    seconds: np.ndarray, is_seam: np.ndarray, is_gap: np.ndarray, rate: float, n_channels: int
) -> np.ndarray:
    """For each new sample, its fractional row; NaN between blocks and inside gaps."""
    blocks = np.split(np.arange(len(seconds)), np.flatnonzero(is_seam) + 1)
    lengths = [np.ptp(seconds[block]) * rate for block in blocks]
    if sum(lengths) * n_channels > MAX_RESAMPLED_VALUES:
        raise UnreadableError(
            f"at {rate:,.10g} Hz it would have {sum(lengths) * n_channels:,.0f} values, and the "
            f"limit is {MAX_RESAMPLED_VALUES:,}. Check the rate, and the unit of the time column"
        )
    parts = []
    for block, length in zip(blocks, lengths, strict=True):
        wanted = seconds[block[0]] + np.arange(int(length + 1e-6) + 1) / rate
        parts += [np.round(np.interp(wanted, seconds[block], block), 9), np.full(1, np.nan)]
    at = np.concatenate(parts[:-1])
    before = np.nan_to_num(at).astype(np.int64)
    return np.where(np.r_[is_gap, False][before] & (at > before), np.nan, at)
