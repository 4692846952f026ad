"""The rows that `partial_fit` keeps, for the noise model and the bound on extrapolation.

A sample's columns are the inputs, the outputs, and the number of each row's record.
"""

from functools import cache, partial

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.options import Options
from volterrakit.fitting.training import (
    LEAST_ROWS,
    N_STRETCHES,
    NOISE_ROWS,
    SAMPLE_VALUES,
    Training,
)
from volterrakit.linear.summed import Summed
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.arrays import as_signal
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import SampleScan, scan_samples

# The sample also keeps the rows around each of this many extremes of the input and the output.
N_EXTREMES = 16


def training_of(
    samples: Samples, found: SampleScan, options: Options, summed: Summed, work: Work
) -> Training:
    activity = cache(partial(Activity.of_samples, samples, found.x, work))
    return Training(samples, found, options, summed.filters, summed.output_units, work, activity)


def resampled(
    sample: Floats, values: Floats, options: Options, summed: Summed, work: Work
) -> Floats:
    """A new sample, from the last one and the buffer."""
    both = np.vstack([sample, np.full((1, values.shape[1]), np.nan), values])
    training = sample_training(both, options, summed, work)
    used = rows.indices(training.runs)
    units = np.r_[summed.filters.units.scale, summed.output_units.scale]
    sizes = (abs(both[used, :-1] - np.r_[summed.x.mean, summed.y.mean]) / units).T
    peaks = [
        used[np.argsort(-own.max(axis=0))[:N_EXTREMES]]
        for own in np.split(sizes, [len(options.bases)])
    ]
    length = min(summed.filters.n_lags, 64)
    after = np.add.outer(np.concatenate(peaks), summed.filters.onset + np.arange(length))
    spread = training.spread(
        min(NOISE_ROWS, max(LEAST_ROWS, SAMPLE_VALUES // both.shape[1])), N_STRETCHES
    )
    chosen = np.intersect1d(np.r_[rows.indices(spread), after.ravel(), *peaks], used)
    stretches = training.samples.stretches(rows.singles(chosen), options.warmup or 0, work)
    x, y = stretches.x, np.full_like(stretches.y, np.nan)
    y[rows.indices(stretches.runs)] = both[chosen, len(options.bases) : -1]
    return np.column_stack([x, y, both[stretches.origins, -1]])


def sample_training(sample: Floats, options: Options, summed: Summed, work: Work) -> Training:
    x, y = np.hsplit(sample[:, :-1], [len(options.bases)])
    samples = Samples(as_signal("x", x), as_signal("y", y))
    return training_of(samples, scan_samples(samples, True, work), options, summed, work)
