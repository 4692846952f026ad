"""The loss for an output with two values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import entr, logit

from volterrakit.base.arguments import Floats
from volterrakit.fitting.loss import Loss, RowSample
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.units import Units
from volterrakit.system.filters import InputFilters
from volterrakit.system.outcomes import check_classes
from volterrakit.system.output import Output
from volterrakit.system.system import System


class LogisticLoss(Loss):
    """The deviance `2 (ln(1 + e^f) - y f)` of the log-odds f, with y in units of 0 and 1."""

    name = "logistic"

    def prepare(self, training: Training) -> Training:
        y = training.scan.y
        if not y.high[0] > y.low[0]:
            found = f"is always {y.low[0]:g}" if y.count else "is NaN on every row"
            raise ValueError(
                f"y {found}: it has one class, so there are no spikes to learn from. Use a record "
                "with both spikes and silence."
            )
        runs = training.scan.usable(training.samples, 0)
        check_classes(training.samples, runs, np.r_[y.low, y.high], training.work)
        return replace(training, output_units=Units(y.low, y.high - y.low))

    def system(self, training: Training, outputs: Sequence[Output]) -> System:
        system = super().system(training, outputs)
        return replace(system, output_units=Units.unchanged(1), flat_output=True)

    def samples(self, training: Training, n_rows: int) -> list[RowSample]:
        """As many rows of the rarer class as can be had.

        An even sample of a long, sparse train would hold few spikes. Thinning each class by its own
        factor only adds a constant to the log-odds.
        """
        units, total = training.output_units, training.n_rows
        rate = float((training.scan.y.mean[0] - units.centre[0]) / units.scale[0])
        counts, kept = total * np.array([1 - rate, rate]), np.ones(2)
        if total > n_rows:
            kept = np.minimum(np.maximum(n_rows / 2, n_rows - counts[::-1]) / counts, 1)
        job = partial(_thin, training.filters, float(units.centre[0]), kept)
        (blocks,) = training.gather(job, [training.runs], "sampling", training.filters.width)
        v, y = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        if not 0 < y.sum() < len(y):
            raise ValueError(
                f"y has one class only after the warm-up of {training.warmup} samples, so there "
                "are no spikes to learn from. Use a longer record or a shorter memory."
            )
        return [RowSample(v, y, float(np.log(kept[1] / kept[0])))]

    def best_constant(self, y: Floats) -> tuple[float, float]:
        return float(logit(y.mean())), float(2 * (entr(y.mean()) + entr(1 - y.mean())))


def _thin(
    filters: InputFilters, low: float, kept: Floats, excerpt: Excerpt
) -> list[tuple[Floats, Floats]]:
    used = rows.indices(excerpt.runs)
    spikes = excerpt.y[used, 0] != low
    # Multiples of the golden ratio spread evenly, and lock to no period of the stimulus.
    chosen = (excerpt.start + used) * 0.6180339887498949 % 1 < np.where(spikes, kept[1], kept[0])
    runs = rows.merge(np.column_stack([used[chosen], used[chosen] + 1]))
    return [(filters.collect(replace(excerpt, runs=runs)), spikes[chosen].astype(np.float64))]
