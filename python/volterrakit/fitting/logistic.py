"""The loss for an output with two values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, expit, logit

from volterrakit.base.arguments import Floats
from volterrakit.fitting.levels import Levels, LevelSums
from volterrakit.fitting.loss import Loss, RowSample
from volterrakit.fitting.pilot import Pilot
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.units import Units, inner_outputs
from volterrakit.system.filters import InputFilters
from volterrakit.system.outcomes import check_classes
from volterrakit.system.output import Output, Readout
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.system import System
from volterrakit.system.terms import TermLayout

# A record without spikes has no finite level, so its steps and its log-odds are limited.
LEVEL_STEPS, MAX_LOG_ODDS = 8, 12.0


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
        v, y, times = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        if not 0 < y.sum() < len(y):
            raise ValueError(
                f"y has one class only after the warm-up of {training.warmup} samples, so there "
                "are no spikes to learn from. Use a longer record or a shorter memory."
            )
        levels = training.levels.at(times)[:, 0] if training.levels else None
        return [RowSample(v, y, float(np.log(kept[1] / kept[0])), levels)]

    def levels(self, training: Training, pilot: Pilot, layout: TermLayout) -> Levels:
        """By Newton's method on the pilot's rows, with the levels eliminated from each step."""
        excerpt, times, levels = pilot.sample.excerpt, pilot.sample.used, pilot.levels
        assert levels is not None
        terms = layout.compile().regressors(training.filters.block(excerpt), excerpt.threads)
        y, f = inner_outputs(excerpt, pilot.output_units)[:, 0], np.zeros(len(times))
        for _ in range(LEVEL_STEPS):
            weights = expit(f) * expit(-f) + 1e-6
            columns = np.column_stack([terms, f + (y - expit(f)) / weights])
            own = levels.sums(times, columns, weights).solve(len(levels.records))
            within = columns - replace(levels, coefs=own).at(times)
            gram = within.T @ (weights[:, None] * within)
            coefs = np.linalg.solve(gram[:-1, :-1] + np.eye(layout.n_terms), gram[-1, :-1])
            f = (columns[:, -1] - within @ np.r_[-coefs, 1]).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        start = replace(levels, coefs=np.zeros((len(levels.records), 1, 1)))
        readout = Polynomial(layout, np.r_[np.mean(f - terms @ coefs), coefs])
        return self.refit_levels(replace(training, levels=start), [readout])

    def refit_levels(self, training: Training, readouts: Sequence[Readout]) -> Levels:
        levels = training.levels
        assert levels is not None
        for _ in range(LEVEL_STEPS):
            job = partial(_level_step, training.filters, training.output_units, levels, readouts[0])
            (sums,) = training.gather(
                job, [training.runs], "finding levels", 1000 * training.filters.width
            )
            step = sums.solve(len(levels.records)).clip(-1, 1)
            levels = replace(levels, coefs=(levels.coefs + step).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
            if np.median(abs(step)) < 1e-3:
                break
        return levels

    def best_constant(self, y: Floats) -> tuple[float, float]:
        return float(logit(y.mean())), float(2 * (entr(y.mean()) + entr(1 - y.mean())))


def _thin(
    filters: InputFilters, low: float, kept: Floats, excerpt: Excerpt
) -> list[tuple[Floats, Floats, NDArray[np.int64]]]:
    used = rows.indices(excerpt.runs)
    spikes = excerpt.y[used, 0] != low
    # Multiples of the golden ratio spread evenly, and lock to no period of the stimulus.
    chosen = (excerpt.start + used) * 0.6180339887498949 % 1 < np.where(spikes, kept[1], kept[0])
    runs = rows.singles(used[chosen])
    return [
        (
            filters.collect(replace(excerpt, runs=runs)),
            spikes[chosen].astype(np.float64),
            excerpt.start + used[chosen],
        )
    ]


def _level_step(
    filters: InputFilters, units: Units, levels: Levels, readout: Readout, excerpt: Excerpt
) -> LevelSums:
    times = excerpt.start + rows.indices(excerpt.runs)
    p = expit(
        readout.compile().evaluate(filters.collect(excerpt), excerpt.threads) + levels.at(times)
    )
    weights = p * (1 - p) + 1e-12
    return levels.sums(times, (inner_outputs(excerpt, units) - p) / weights, weights[:, 0])
