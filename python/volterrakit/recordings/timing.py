"""Put the samples on an even grid, by the file's time columns."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.base.warn import warn
from volterrakit.recordings.alignment import align_starts
from volterrakit.recordings.clocks import Clock, find_clocks, is_shuffled
from volterrakit.recordings.contents import Contents, Timebase, check_size
from volterrakit.recordings.steps import (
    PAUSE,
    could_be_rounding,
    count_samples,
    fill_times,
    fit_interval,
)

# Gaps may add PAUSE times as many samples as there are rows, and this many more.
_FREE_FILL = 10**6
MAX_RESAMPLED_VALUES = 2**28

Arrangement = Callable[[np.ndarray], np.ndarray]


def settle_timing(
    contents: Contents, rate: float | None, time: str | None, is_output: bool = False
) -> float | None:
    """Rearrange the channels of `contents` as its clocks say, and return the rate.

    Dated outputs get no grid of their own, since they go on that of their input.
    """
    if time is None:
        contents.timebases.clear()
        return rate or _only(contents.rates)
    clocks = find_clocks(contents, time)
    if contents.conflict and time == "auto":
        raise UnreadableError(contents.conflict)
    if contents.doubt and not clocks:
        raise UnreadableError(contents.doubt)
    timed = {name for clock in clocks for name in clock.channels}
    align_starts(contents, [name for name in contents.timebases if name not in timed])
    clock_rates = [_apply_clock(clock, contents, rate, is_output) for clock in clocks]
    rates = set(filter(None, clock_rates)) or contents.rates
    if rate and not all(_agree(rate, stated) for stated in rates):
        warn(
            f"The file states a rate of {max(rates):,.10g} Hz, which is overruled. Its samples are "
            "taken as they are, since it has no time column to resample by."
        )
    return rate or _only(rates)


def _only(rates: set[float]) -> float | None:
    return next(iter(rates)) if len(rates) == 1 else None


def _agree(first: float, second: float, uncertainty: float = 0) -> bool:
    return math.isclose(first, second, rel_tol=max(uncertainty, 1e-9))


def _apply_clock(
    clock: Clock, contents: Contents, rate: float | None, is_output: bool
) -> float | None:
    elapsed, unit, start, calendar = clock.times
    signals = [contents.channels[name] for name in clock.channels]
    rows, times, is_break = _rows_in_order(elapsed, signals, contents.breaks)
    steps = np.diff(times)
    if not steps[~is_break].any():
        return None
    steps[is_break] = steps[~is_break].mean() if not steps.all() else np.median(steps[~is_break])
    # Resampling an output that is sparser than the new rate would invent samples.
    if is_output and calendar and (not rate or np.median(steps) * (unit or 1) * rate > 1.5):
        arrange: Arrangement = np.asarray
        times = elapsed[rows]
    else:
        arrange, rate = _arrangement(clock, times, steps, is_break, rate, sorted(contents.rates))
    if arrange is not np.asarray or not np.array_equal(rows, np.arange(len(elapsed))):
        for name, signal in zip(clock.channels, signals, strict=True):
            contents.channels[name] = arrange(signal[rows])
    seconds = arrange(times) * unit if calendar and unit else np.empty(0)
    timebase = Timebase(rate if unit else None, start, calendar, seconds)
    contents.timebases |= dict.fromkeys(clock.channels, timebase)
    return rate


def _arrangement(
    clock: Clock,
    times: np.ndarray,
    steps: np.ndarray,
    is_break: np.ndarray,
    rate: float | None,
    stated: list[float],
) -> tuple[Arrangement, float | None]:
    """What puts the rows on an even grid, and its rate."""
    unit = clock.times.unit
    counts = count_samples(steps)
    if counts is not None and could_be_rounding(steps, counts):
        known_rates = [*stated, rate] if rate else stated
        counts = _settle_rounding(clock, steps, counts, is_break, known_rates)
    if counts is not None:
        clock_rate = _nominal_rate(steps, counts, unit, [rate] if rate else stated)
        if not rate or clock_rate in (rate, None):
            indexes = _grid_indexes(counts, is_break)
            is_whole = indexes[-1] == len(steps)
            return np.asarray if is_whole else partial(_on_grid, indexes=indexes), clock_rate
        # Resampling must not bridge lost rows, and the grid is truer than a coarse clock.
        starts = np.maximum.accumulate(np.r_[0, np.where(is_break, np.arange(1, len(times)), 0)])
        samples = np.r_[0, np.cumsum(counts)]
        seconds = (samples - samples[starts]) / clock_rate
        is_gap = counts > 1
    elif rate and unit:
        # A simulator lengthens its step by degrees. A step far beyond all others is a pause.
        is_gap = steps > PAUSE * np.quantile(steps, 0.99, method="higher")
        seconds = times * unit
    else:
        raise UnreadableError(
            f"the step of {clock.name!r} varies from {steps.min():.3g} to {steps.max():.3g}. "
            f"{'Pass' if unit else 'Put its unit in its name and pass'} rate= in Hz to resample it "
            "evenly, or time=None if the samples are even and only the clock is not"
        )
    at = _resampled_rows(seconds, is_break, is_gap, rate, len(clock.channels))
    return lambda values: np.interp(at, np.arange(len(values)), values), rate


def _settle_rounding(
    clock: Clock, steps: np.ndarray, counts: np.ndarray, is_break: np.ndarray, stated: list[float]
) -> np.ndarray | None:
    """Rounded times look like rows lost at even intervals. Only a stated rate tells them apart."""
    unit = clock.times.unit
    if _nominal_rate(steps, counts, unit, stated) in stated:
        return counts
    tick = fit_interval(steps, counts)[0]
    interval = steps[counts <= 2].mean()
    complete = np.where(counts > PAUSE, np.rint(steps / interval), 1)
    if not (stated and unit):
        rates = [_nominal_rate(steps, each, unit or 1, []) for each in (complete, counts)]
        per = "Hz" if unit else "samples to its unit"
        raise UnreadableError(
            f"{clock.name!r} could be {rates[0]:,.6g} {per} with times rounded to {tick:.3g}, or "
            f"{rates[1]:,.6g} {per} with {np.sum(counts == 2):,} rows lost. "
            f"{'Pass' if unit else 'Put its unit in its name and pass'} the true one as rate=, or "
            "time=None to take the rows as they are"
        )
    # Rounding scatters the times of a stretch over one tick. A lost row makes that two.
    stretches = np.split(steps, np.flatnonzero((counts > PAUSE) | is_break))
    inner = [stretch[1:] for stretch in stretches if len(stretch) > 2]
    scatter = max(fit_interval(part, np.ones(len(part)))[1] * part.sum() for part in inner)
    return complete if scatter < 1.5 * tick else None


def _rows_in_order(
    times: np.ndarray, signals: list[np.ndarray], breaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that hold samples, oldest first; their times; and which steps join two blocks."""
    is_timed = np.isfinite(times)
    rows = np.arange(len(times))
    if not is_timed.all():
        rows = np.flatnonzero(is_timed | np.any([np.isfinite(s) for s in signals], axis=0))
        times = fill_times(times[rows])
    steps = np.diff(times)
    if np.any(steps < 0) and not len(breaks) and is_shuffled(times):
        order = np.argsort(times)
        rows, times = rows[order], times[order]
    elif np.sum(steps < 0) > np.sum(steps > 0):
        rows, times = rows[::-1], times[::-1]
    # If any rows share a time and differ, the clock is coarse, and equal rows are samples too.
    repeats = np.flatnonzero(np.diff(times) == 0) + 1
    old = rows[repeats - 1]
    new = rows[repeats]
    if len(repeats) and all(np.array_equal(s[old], s[new], equal_nan=True) for s in signals):
        rows, times = np.delete(rows, repeats), np.delete(times, repeats)
    return rows, times, (np.diff(times) < 0) | (np.diff(np.searchsorted(breaks, rows)) != 0)


def _nominal_rate(
    steps: np.ndarray, counts: np.ndarray, unit: float | None, stated: list[float]
) -> float | None:
    """A stated rate that the clock bears out, or else the roundest one that it allows."""
    interval, uncertainty = fit_interval(steps, counts)
    if unit is None or not interval > 0:
        return None
    rate = 1 / (interval * unit)
    choices = [(choice, 2 * uncertainty) for choice in stated]
    for digits in range(1, 7):
        choices.append((float(f"{rate:.{digits}g}"), uncertainty))
        choices.append((1 / float(f"{1 / rate:.{digits}g}"), uncertainty))
    return next((choice for choice, slack in choices if _agree(choice, rate, slack)), float(rate))


def _grid_indexes(counts: np.ndarray, is_break: np.ndarray) -> np.ndarray:
    """Each row's index on the grid. One NaN stands for a break, or a pause too long to fill."""
    if counts.sum() > (PAUSE + 1) * len(counts) + _FREE_FILL:
        is_break = is_break | (counts > PAUSE)
    return np.r_[0, np.cumsum(np.where(is_break, 2, counts).astype(np.int64))]


def _on_grid(values: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    check_size(8 * int(indexes[-1]))
    gridded = np.full(indexes[-1] + 1, np.nan, np.result_type(values, np.float64))
    gridded[indexes] = values
    return gridded


def _resampled_rows(
    seconds: np.ndarray, is_break: np.ndarray, is_gap: np.ndarray, rate: float, n_channels: int
) -> np.ndarray:
    """For each new sample, its fractional row; NaN between blocks and inside gaps."""
    blocks = np.split(np.arange(len(seconds)), np.flatnonzero(is_break) + 1)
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
