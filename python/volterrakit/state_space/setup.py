"""What a search takes from the recording: its rows, and the limits that a network must keep."""

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.folds import N_FOLDS, cut_folds
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs
from volterrakit.state_space.batch import Batch
from volterrakit.state_space.search import START_ROWS
from volterrakit.state_space.target import Target

# The rows that candidates are scored on, and the stretches that they are taken in.
SAMPLE_ROWS, N_SAMPLE_STRETCHES = 100_000, 10
# The rows that they are fitted to, in about so many stretches, and at most so many.
SEARCH_ROWS, N_STRETCHES, MOST_STRETCHES = 10_000, 8, 32
# The slowest time constant must fit this many times into the recording.
TIME_CONSTANTS = 4


def scoring_sample(training: Training, target: Target) -> Batch:
    return target.of(Batch.sampled(subtract_levels(training), SAMPLE_ROWS, N_SAMPLE_STRETCHES))


def divided(whole: Batch, fold: int, n_rows: int = SEARCH_ROWS) -> tuple[Runs, Runs]:
    """The stretches to fit to, and the rows to score on."""
    every = rows.as_runs([0, len(whole.x)])
    activity = Activity.of_rows(whole.x)
    length = SEARCH_ROWS // N_STRETCHES
    is_short = len(whole.x) <= 1.25 * SEARCH_ROWS
    if is_short and len(whole.spans) <= MOST_STRETCHES:
        # Two blocks apart from each other. The first rows, which set the state, are never held out.
        blocks = cut_folds(every, activity, n_folds=2 * N_FOLDS).held
        held = np.vstack([blocks[(fold + 2) % N_FOLDS], blocks[N_FOLDS + (fold + 4) % N_FOLDS]])
        return whole.cut(length).spans, rows.subtract(
            held, rows.as_runs([0, min(START_ROWS, len(whole.x) // 20)])
        )
    pieces = whole.cut(n_rows // N_STRETCHES).spans
    count = min(
        MOST_STRETCHES,
        max(1, 4 * len(pieces) // 5),
        round(n_rows / rows.lengths(pieces).mean()),
    )
    # The pieces with the extremes of the signals, and others that share the input's energy.
    peaks = [
        np.argmax(np.fmax(sign * each, -1e300).max(axis=1))
        for each in (whole.y, whole.x)
        for sign in (1, -1)
    ]
    spread = activity.ranks(every, (np.arange(count) + 0.5) / count).clip(0, len(whole.x) - 1)
    wanted = np.r_[
        pieces[:, 1].searchsorted(np.r_[peaks[:3], spread[::2], spread[1::2]], "right"),
        np.arange(len(pieces)),
    ]
    spans = pieces[sorted(list(dict.fromkeys(wanted.tolist()))[:count])]
    return spans, rows.subtract(every, rows.merge(spans))


def pole_limit(training: Training) -> float:
    return 1 - min(0.02, max(TIME_CONSTANTS / training.n_rows, 1e-5))


def resting_inputs(training: Training) -> Floats:
    """The input's mean, and zero if that lies in its range."""
    x, units = training.scan.x, training.filters.units
    zero = np.where((x.low <= 0) & (x.high >= 0), -units.centre / units.scale, 0)
    return np.array([0 * zero, zero][: 1 + (abs(zero).max() > 0.1)])
