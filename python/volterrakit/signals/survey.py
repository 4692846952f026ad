"""The first pass over the samples: it refuses bad values, finds gaps and measures each channel."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.signals import runs as rows
from volterrakit.signals.arrays import Signal
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Piece, Samples
from volterrakit.signals.timeline import Locator
from volterrakit.work import Work

# Arrays up to this size are checked whole.
SHORT = 2**15


@dataclass(frozen=True)
class Spread:
    """The count, mean, summed squared deviation and range of each channel."""

    count: int
    mean: Floats
    squares: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats, threads: int = 1) -> Self:
        """Measures `(n, n_channels)` values. A NaN or an infinity shows in the mean."""
        return cls(len(values), *_core.spread(values, threads))

    def __add__(self, other: Self) -> Self:
        count = self.count + other.count
        step, share = other.mean - self.mean, other.count / max(count, 1)
        return type(self)(
            count,
            self.mean + share * step,
            self.squares + other.squares + self.count * share * step * step,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @cached_property
    def std(self) -> Floats:
        """Exactly zero for a constant channel."""
        return np.sqrt(self.squares / max(self.count, 1)) * (self.high > self.low)


@dataclass(frozen=True)
class Survey:
    """What the samples hold. Gaps are lists of runs, so that adding surveys copies little."""

    x: Spread
    y: Spread
    x_gaps: list[Runs]
    y_gaps: list[Runs]
    error: ValueError | None = None

    def __add__(self, other: Self) -> Self:
        # Workers return their errors, so that the first in time is raised and not the first found.
        gaps = self.x_gaps + other.x_gaps, self.y_gaps + other.y_gaps
        return type(self)(self.x + other.x, self.y + other.y, *gaps, self.error or other.error)

    def segments(self, samples: Samples) -> Runs:
        """The stretches of input with no break: records, cut at their gaps."""
        return _without(samples.known, self.x_gaps)

    def usable(self, samples: Samples, warmup: int) -> Runs:
        """The rows past each segment's warm-up that have an output."""
        warm = rows.as_runs(self.segments(samples) + np.array([warmup, 0]))
        return _without(warm, self.y_gaps)


def survey(samples: Samples, skip_missing: bool, work: Work, runs: Runs | None = None) -> Survey:
    """Checks and measures every value, or those of `runs`."""
    if not len(samples.known):
        raise ValueError(f"{samples.x.signal.name} has 0 samples. Give at least 1 sample.")
    y_locator = None if samples.y is None else samples.y.locator
    job = partial(_survey_piece, samples.x.locator, y_locator, skip_missing)
    with np.errstate(over="ignore", invalid="ignore"):
        (found,) = samples.gather(
            job, [samples.known if runs is None else runs], work, "checking", cost=50
        )
    if found.error:
        raise found.error
    return found


def check_values(signal: Signal, skip_missing: bool, first_index: int = 0) -> None:
    """Refuses infinity, and NaN unless it is skipped. Short arrays take no detour."""
    arrays = [r for r in signal.records if type(r) is np.ndarray and r.size <= SHORT]
    if len(arrays) == len(signal.records) and all(np.isfinite(array).all() for array in arrays):
        return
    if any(signal.lengths):
        survey(Samples(signal, first_index=first_index), skip_missing, Work())


def find_gaps(values: Floats, runs: Runs, start: int, locator: Locator, allowed: bool) -> Runs:
    """The rows of `runs` that hold NaN. Refuses infinity, and NaN unless it is `allowed`."""
    if not len(runs) or np.isfinite(values[runs[0, 0] : runs[-1, 1]]).all():
        return runs[:0]
    finite = rows.from_mask(np.asarray(np.isfinite(values).all(axis=1)))
    gaps = rows.subtract(runs, finite)
    suspects = rows.indices(gaps)
    refused = suspects[np.isinf(values[suspects]).any(axis=1)] if allowed else suspects
    if len(refused):
        raise locator.refuse(start + int(refused[0]), values[refused[0]])
    return gaps


def _survey_piece(
    x_locator: Locator, y_locator: Locator | None, skip_missing: bool, piece: Piece
) -> Survey:
    if len(piece.runs) == 1:
        # The usual piece is one stretch of finite samples, and one pass shows that.
        stretch = slice(*piece.runs[0].tolist())
        x, y = (Spread.of(values[stretch], piece.threads) for values in (piece.x, piece.y))
        if np.isfinite(x.mean).all() and np.isfinite(y.mean).all():
            return Survey(x, y, [], [])
    x_rows = y_rows = x_gaps = y_gaps = piece.runs[:0]
    error = None
    try:
        x_gaps = find_gaps(piece.x, piece.runs, piece.start, x_locator, skip_missing)
        if y_locator is not None:
            # The rows of a history have no output: they count as a gap, but not as an error.
            end = piece.start + len(piece.y)
            given = rows.clip(y_locator.records, piece.start, end) - piece.start
            y_gaps = find_gaps(piece.y, given, piece.start, y_locator, skip_missing)
            y_rows = rows.subtract(given, y_gaps)
            if rows.count(given) < rows.count(piece.runs):
                y_gaps = rows.subtract(piece.runs, y_rows)
        x_rows = rows.subtract(piece.runs, x_gaps)
    except ValueError as refusal:
        error = refusal
    kept = [(piece.x, x_rows), (piece.y, rows.subtract(y_rows, x_gaps))]
    x, y = (Spread.of(values[rows.indices(runs)]) for values, runs in kept)
    x_list, y_list = ([gaps + piece.start] if len(gaps) else [] for gaps in (x_gaps, y_gaps))
    return Survey(x, y, x_list, y_list, error)


def _without(runs: Runs, gaps: list[Runs]) -> Runs:
    return rows.subtract(runs, np.concatenate(gaps)) if gaps else runs
