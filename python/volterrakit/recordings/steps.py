"""How many sampling intervals each step of a clock spans, and how long one is."""

import numpy as np

# A step fits if it is this near a whole number of samples, and nearly all steps must fit.
_JITTER = 0.3
MOST_IRREGULAR = 0.05
# A step of more samples than this is a pause, after which the clock need not be in phase.
PAUSE = 10
# The step's mean in each eighth of a record may differ this much from that in the whole.
_DRIFT = 0.05
_N_PARTS = 8
# Fewer steps than this are too few to average.
_FEW = 32
_SIGNIFICANCE = 0.01


def fill_times(times: np.ndarray) -> np.ndarray:
    """A row with no time lies evenly between its neighbours."""
    at = np.arange(len(times))
    known = np.flatnonzero(np.isfinite(times))
    trend = at * np.median(np.diff(times[known]) / np.diff(known))
    return np.where(np.isfinite(times), times, trend + np.interp(at, known, (times - trend)[known]))


def is_coarse(steps: np.ndarray) -> bool:
    """Whether rows share their times as a rule."""
    is_shared = steps == 0
    return is_shared.sum() > min(MOST_IRREGULAR * len(steps), _FEW) or _recur_evenly(is_shared)


def could_be_rounding(steps: np.ndarray, counts: np.ndarray) -> bool:
    """Whether single and double steps take turns, as when 1.16 ms is written in milliseconds."""
    is_double = counts == 2
    rarer = min(is_double, counts == 1, key=np.count_nonzero)
    return _recur_evenly(rarer) and _is_last_digit(np.median(steps[is_double]) / 2)


def _recur_evenly(is_event: np.ndarray) -> bool:
    """Whether the events are spaced more evenly than independent ones would be."""
    spacings = np.diff(np.flatnonzero(is_event))
    if len(is_event) < _FEW or len(spacings) < 2 or spacings.max() == 1:
        return False
    # Between independent events, a spacing of mean m has the variance m (m − 1). The chance that k
    # spacings have only v times that standard deviation is about (2 v) ** (k − 1).
    variation = spacings.std() / np.sqrt(spacings.mean() * (spacings.mean() - 1))
    return bool(min(2 * variation, 1) ** (len(spacings) - 1) < _SIGNIFICANCE)


def _is_last_digit(interval: float) -> bool:
    """Whether it could be the resolution of a decimal number, or of a float."""
    exponents = np.log(interval) / np.log([10, 2])
    return bool(np.any(abs(exponents - np.rint(exponents)) < 1e-3))


def count_samples(steps: np.ndarray) -> np.ndarray | None:
    """The sampling intervals in each step of a clock, or None if its step varies."""
    if _is_even(steps):
        return np.ones(len(steps))
    counts = _count_coarse(steps) if is_coarse(steps) else _count_fine(steps)
    return counts if counts is not None and _is_steady(steps, counts) else None


def fit_interval(steps: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The sampling interval by least squares, and its relative uncertainty."""
    if _is_even(steps):
        return steps.mean(), np.ptp(steps) / steps.sum()
    kept = counts <= PAUSE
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
    if np.sum(counts > PAUSE) > max(1, len(steps) / PAUSE):
        return None  # pauses are rare, so these are a simulator's long steps
    errors = np.where(counts > PAUSE, 0, abs(ratios - counts))
    # A lost row sets all later times off a straight line by a whole interval. Jitter does less,
    # and so does rounding, which is the only other cause of steps that are exact multiples.
    is_exact = errors.max() < 1e-3
    if len(steps) >= _FEW and (_is_last_digit(interval) or not is_exact):
        ones = np.ones(len(steps))
        if fit_interval(steps, ones)[1] * len(steps) < (0.7 if is_exact else 0.9):
            return ones
    if np.mean(errors > _JITTER) > MOST_IRREGULAR:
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
    if np.sum(is_long | (ratios < fewest / 2)) > 2 + MOST_IRREGULAR * len(ticks):
        return None
    counts = np.ones(len(steps))
    counts[ticks[is_long]] = np.rint(ratios - rows[:-1] + 1)[is_long]
    return counts


def _is_steady(steps: np.ndarray, counts: np.ndarray) -> bool:
    steps, counts = steps[counts <= PAUSE], counts[counts <= PAUSE]
    n_parts = np.clip(len(steps) // _FEW, 1, _N_PARTS)
    starts = np.arange(n_parts) * len(steps) // n_parts
    expected = np.add.reduceat(counts, starts) * steps.sum() / counts.sum()
    slack = _DRIFT * expected + steps.max()
    return bool(np.all(abs(np.add.reduceat(steps, starts) - expected) <= slack))
