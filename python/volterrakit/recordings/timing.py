"""Put the samples on an even grid, by the file's time columns."""

import math

import numpy as np

from volterrakit.base.files import UnreadableError
from volterrakit.base.warn import warn
from volterrakit.recordings.clocks import Clock, find_clocks, is_shuffled
from volterrakit.recordings.contents import Contents, check_size

# Gaps may add _PAUSE times as many samples as there are rows, and this many more.
_FREE_FILL = 10**6
MAX_RESAMPLED_VALUES = 2**28

# A step fits if it is this near a whole number of samples, and nearly all steps must fit.
_JITTER = 0.3
_MOST_IRREGULAR = 0.05
# A step of more samples than this is a pause, after which the clock need not be in phase.
_PAUSE = 10
# The step's mean in each eighth of a record may differ this much from that in the whole.
_DRIFT = 0.05
_N_PARTS = 8
# Fewer steps than this are too few to average.
_FEW = 32


def settle_timing(contents: Contents, rate: float | None, time: str | None) -> float | None:
    """Rearrange the channels of `contents` as its clocks say, and return the rate."""
    clocks = [] if time is None else find_clocks(contents, time)
    if contents.doubt and time is not None and not clocks:
        raise UnreadableError(contents.doubt)
    clock_rates = [_apply_clock(clock, contents, rate) for clock in clocks]
    rates = set(filter(None, clock_rates)) or contents.rates
    if rate and time is not None and not all(_agree(rate, stated) for stated in rates):
        warn(
            f"The file states a rate of {max(rates):,.10g} Hz, which is overruled. Its samples are "
            "taken as they are, since it has no time column to resample by."
        )
    return rate or (next(iter(rates)) if len(rates) == 1 else None)


def _agree(first: float, second: float, uncertainty: float = 0) -> bool:
    return math.isclose(first, second, rel_tol=max(uncertainty, 1e-9))


def _apply_clock(clock: Clock, contents: Contents, rate: float | None) -> float | None:
    signals = [contents.channels[name] for name in clock.channels]
    rows, times, is_break = _rows_in_order(clock.times, signals, contents.breaks)
    steps = np.diff(times)
    if not steps[~is_break].any():
        return None
    steps[is_break] = steps[~is_break].mean() if not steps.all() else np.median(steps[~is_break])
    counts = _count_samples(steps)
    if counts is not None:
        stated = [rate] if rate else sorted(contents.rates)
        clock_rate = _nominal_rate(steps, counts, clock.unit, stated)
        indexes = _grid_indexes(counts, is_break)
        if not rate or clock_rate in (rate, None):
            if indexes[-1] + 1 != len(clock.times) or not np.array_equal(rows, indexes):
                for name, signal in zip(clock.channels, signals, strict=True):
                    contents.channels[name] = _on_grid(signal[rows], indexes)
            return clock_rate
        # Resampling must not bridge lost rows, and the grid is truer than a coarse clock.
        starts = np.maximum.accumulate(np.r_[0, np.where(is_break, np.arange(1, len(rows)), 0)])
        samples = np.r_[0, np.cumsum(counts)]
        seconds = (samples - samples[starts]) / clock_rate
        is_gap = counts > 1
    elif rate:
        # A simulator lengthens its step by degrees. A step far beyond all others is a pause.
        is_gap = steps > _PAUSE * np.quantile(steps, 0.99, method="higher")
        seconds = times * (clock.unit or 1)
    else:
        low, high = np.quantile(steps, [0, 1])
        raise UnreadableError(
            f"the step of {clock.name!r} varies from {low:.3g} to {high:.3g}. Pass rate= in Hz "
            "to resample it evenly, or time=None if the samples are even and only the clock is not"
        )
    at = _resampled_rows(seconds, is_break, is_gap, rate, len(signals))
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
        rows = np.flatnonzero(is_timed | np.any([np.isfinite(s) for s in signals], axis=0))
        # A row with samples and no time lies evenly between its neighbours.
        times = times[rows]
        at = np.arange(len(rows))
        known = np.flatnonzero(is_timed[rows])
        trend = at * np.median(np.diff(times[known]) / np.diff(known))
        interpolated = trend + np.interp(at, known, (times - trend)[known])
        times = np.where(is_timed[rows], times, interpolated)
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
    interval, uncertainty = _fit_interval(steps, counts)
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
    if counts.sum() > (_PAUSE + 1) * len(counts) + _FREE_FILL:
        is_break = is_break | (counts > _PAUSE)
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


def _count_samples(steps: np.ndarray) -> np.ndarray | None:
    """The sampling intervals in each step of a clock, or None if its step varies."""
    if _is_even(steps):
        return np.ones(len(steps))
    is_coarse = np.sum(steps == 0) > min(_MOST_IRREGULAR * len(steps), _FEW)
    counts = _count_coarse(steps) if is_coarse else _count_fine(steps)
    return counts if counts is not None and _is_steady(steps, counts) else None


def _fit_interval(steps: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The sampling interval by least squares, and its relative uncertainty."""
    if _is_even(steps):
        return steps.mean(), np.ptp(steps) / steps.sum()
    kept = counts <= _PAUSE
    # A coarse clock is right only at the moment that it ticks.
    ticks = np.r_[steps.all(), steps[kept] > 0]
    times = np.r_[0, np.cumsum(steps[kept])][ticks]
    samples = np.r_[0, np.cumsum(counts[kept])][ticks]
    if len(times) < 2:
        return np.nan, np.nan
    times, samples = times - times.mean(), samples - samples.mean()
    interval = np.sum(times * samples) / np.sum(samples**2)
    return interval, np.ptp(times - interval * samples) / np.ptp(times)


def _is_even(steps: np.ndarray) -> bool:
    return bool(np.ptp(steps) <= 1e-6 * steps[0])


def _count_fine(steps: np.ndarray) -> np.ndarray | None:
    interval = np.quantile(steps[steps > 0], 0.25, method="lower")
    for _ in range(3):
        interval = steps[np.rint(steps / interval) == 1].mean()
    ratios = steps / interval
    counts = np.maximum(np.rint(ratios), 1)
    if np.sum(counts > _PAUSE) > max(1, len(steps) / _PAUSE):
        return None  # pauses are rare, so these are a simulator's long steps
    errors = np.where(counts > _PAUSE, 0, abs(ratios - counts))
    # A lost row sets all later times off a straight line by a whole interval. Jitter does less,
    # and so does rounding, which is the only other cause of steps that are exact multiples.
    is_exact = errors.max() < 1e-3
    could_be_rounded = abs(np.log10(interval) - np.rint(np.log10(interval))) < 1e-3
    if len(steps) >= _FEW and (could_be_rounded or not is_exact):
        ones = np.ones(len(steps))
        if _fit_interval(steps, ones)[1] * len(steps) < (0.7 if is_exact else 0.9):
            return ones
    if np.mean(errors > _JITTER) > _MOST_IRREGULAR:
        return None
    if errors.max() > _JITTER:
        from scipy.ndimage import median_filter

        # A late stamp is made up for by the next ones, and a lost row never is.
        lag = median_filter(np.r_[0, np.cumsum(ratios - 1)], size=11, mode="nearest")
        counts = np.rint(np.diff(lag) + 1)
    return counts if counts.min() >= 1 else None


def _count_coarse(steps: np.ndarray) -> np.ndarray | None:
    """Rows share a time, so only a tick that lasts twice as long as its rows shows a loss."""
    ticks = np.flatnonzero(steps)
    rows = np.diff(np.r_[-1, ticks, len(steps)])
    most, fewest = np.maximum(rows[:-1], rows[1:]), np.minimum(rows[:-1], rows[1:])
    ratios = steps[ticks] / np.median(steps[ticks] / most)
    # Just under twice: where times gain a digit, a tick holds 0.55 of its rows.
    is_long = ratios > 1.85 * most + 0.5
    if np.sum(is_long | (ratios < fewest / 2)) > 2 + _MOST_IRREGULAR * len(ticks):
        return None
    counts = np.ones(len(steps))
    counts[ticks[is_long]] = np.rint(ratios - rows[:-1] + 1)[is_long]
    return counts


def _is_steady(steps: np.ndarray, counts: np.ndarray) -> bool:
    steps, counts = steps[counts <= _PAUSE], counts[counts <= _PAUSE]
    n_parts = np.clip(len(steps) // _FEW, 1, _N_PARTS)
    starts = np.arange(n_parts) * len(steps) // n_parts
    expected = np.add.reduceat(counts, starts) * steps.sum() / counts.sum()
    slack = _DRIFT * expected + steps.max()
    return bool(np.all(abs(np.add.reduceat(steps, starts) - expected) <= slack))
