"""What `partial_fit` keeps of the samples that have left its buffer, and the model that gives.

It keeps their sums, and some rows for the noise model and the bound on extrapolation. The columns
of those rows are the inputs, the outputs, and the number of each row's record.
"""

from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Fields, Floats, array_field, index_field, integer
from volterrakit.base.work import Work
from volterrakit.fitting.finishing import with_baselines, with_bounds
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.level_search import exceeds_noise, warn_of_levels
from volterrakit.fitting.levels import Levels, LevelSums
from volterrakit.fitting.noise import Noise
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.options import Options
from volterrakit.fitting.statistics import NormalEquations, Statistics, total_of
from volterrakit.fitting.sums import without_levels
from volterrakit.fitting.training import (
    LEAST_ROWS,
    N_STRETCHES,
    NOISE_ROWS,
    SAMPLE_VALUES,
    Training,
)
from volterrakit.linear.model import LinearModel, Problem
from volterrakit.linear.trainer import LinearTrainer
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.arrays import as_signal
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import ChannelMoments, SampleScan, Units, scan_samples
from volterrakit.system.feed_forward import FeedForwardSystem
from volterrakit.system.filters import InputFilters
from volterrakit.system.polynomial import Polynomial

# The sample also keeps the rows around each of this many extremes of the input and the output.
N_EXTREMES = 16


@dataclass(frozen=True, eq=False)
class Summed:
    """Sums are in the units of `filters` and `output_units`."""

    folds: list[Statistics]
    # For each fold, each record's own sums of `[1, terms, outputs]`.
    records: list[LevelSums]
    x: ChannelMoments
    y: ChannelMoments
    filters: InputFilters
    output_units: Units
    # The record and the index of each sample that was left out.
    outliers: NDArray[np.int64]
    # As `LinearModel.limits`. For a polynomial they are those of a whole fit's bounds.
    limits: Floats

    @classmethod
    def empty(
        cls,
        size: int,
        n_folds: int,
        x: ChannelMoments,
        y: ChannelMoments,
        filters: InputFilters,
        units: Units,
    ) -> Self:
        n_outputs = len(units.scale)
        zeros = np.zeros(n_outputs)
        fold = Statistics(np.zeros((size, size)), np.zeros((n_outputs, size)), zeros, 0)
        sums = np.zeros((0, 1, size + n_outputs))
        records = LevelSums(np.zeros(0, np.intp), np.zeros((0, 1, 1)), sums)
        outliers = np.zeros((0, 2), np.int64)
        return cls([fold] * n_folds, [records] * n_folds, x, y, filters, units, outliers, zeros)

    def in_units(self, filters: InputFilters, output_units: Units, model: LinearModel) -> Self:
        if filters.units is self.filters.units:
            return replace(self, filters=filters)
        change = model.change_of_units(self.filters, filters)
        size = 1 + model.layout.n_terms
        ratios = self.output_units.scale / output_units.scale
        shifts = (self.output_units.centre - output_units.centre) / output_units.scale

        def fold(old: Statistics) -> Statistics:
            cross = ratios[:, None] * old.cross + np.outer(shifts, old.gram[0])
            squares = ratios**2 * old.squares + shifts * (
                2 * ratios * old.cross[:, 0] + shifts * old.weight
            )
            return Statistics(
                change @ (change @ old.gram).T, (change @ cross.T).T, squares, old.n_rows
            )

        def record(old: LevelSums) -> LevelSums:
            terms, outputs = np.hsplit(old.sums[:, 0], [size])
            sums = np.hstack([(change @ terms.T).T, ratios * outputs + shifts * terms[:, :1]])
            return replace(old, sums=sums[:, None])

        folds, records = list(map(fold, self.folds)), list(map(record, self.records))
        return replace(
            self, folds=folds, records=records, filters=filters, output_units=output_units
        )

    def to_fields(self) -> Fields:
        return {
            "folds": [
                {
                    "gram": f.gram,
                    "cross": f.cross,
                    "squares": f.squares,
                    "rows": f.n_rows,
                    "records": r.owners,
                    "sums": r.sums[:, 0],
                }
                for f, r in zip(self.folds, self.records, strict=True)
            ],
            "x": self.x.to_fields(),
            "y": self.y.to_fields(),
            "inputs": self.filters.to_fields(),
            "outputs": self.output_units.to_fields(),
            "outliers": self.outliers,
            "limits": self.limits,
        }

    @classmethod
    def from_fields(cls, fields: Fields, n_terms: int, n_records: int) -> Self:
        filters = InputFilters.from_fields(fields["inputs"])
        units = Units.from_fields(fields["outputs"])
        n_outputs = len(units.scale)
        size = 1 + n_terms
        folds = []
        records = []
        for own in fields["folds"]:
            shapes = {"gram": (size, size), "cross": (n_outputs, size), "squares": (n_outputs,)}
            gram, cross, squares = (array_field(own, key, *shape) for key, shape in shapes.items())
            folds.append(Statistics(gram, cross, squares, integer("rows", own["rows"])))
            owners = index_field(own, "records", n_records, None)
            sums = array_field(own, "sums", len(owners), size + n_outputs)[:, None]
            records.append(LevelSums(owners, sums[:, :, :1], sums))
        return cls(
            folds,
            records,
            ChannelMoments.from_fields(fields["x"], len(filters.bases)),
            ChannelMoments.from_fields(fields["y"], n_outputs),
            filters,
            units,
            index_field(fields, "outliers", 2**53, None, 2),
            array_field(fields, "limits", n_outputs, finite=False),
        )


def as_one_record(fold: Statistics, record: int) -> LevelSums:
    sums = np.concatenate([fold.gram[0], fold.cross[:, 0]])[None, None]
    return LevelSums(np.array([record]), sums[:, :, :1], sums)


def training_of(
    samples: Samples, found: SampleScan, options: Options, summed: Summed, work: Work
) -> Training:
    activity = cache(partial(Activity.of_samples, samples, found.x, work))
    return Training(samples, found, options, summed.filters, summed.output_units, work, activity)


def resampled(
    sample: Floats, values: Floats, options: Options, summed: Summed, work: Work
) -> Floats:
    """A new sample, from the last one and the buffer."""
    n_inputs = len(options.bases)
    both = np.vstack([sample, np.full((1, values.shape[1]), np.nan), values])
    training = sample_training(both, options, summed, work)
    used = rows.indices(training.runs)
    means = np.r_[summed.x.mean, summed.y.mean]
    scales = np.r_[summed.filters.units.scale, summed.output_units.scale]

    def extremes(channels: range) -> NDArray[np.int64]:
        sizes = reduce(np.maximum, (abs(both[used, c] - means[c]) / scales[c] for c in channels))
        return used[np.argpartition(-sizes, min(N_EXTREMES, len(used) - 1))[:N_EXTREMES]]

    peaks = np.r_[extremes(range(n_inputs)), extremes(range(n_inputs, len(means)))]
    after = np.add.outer(peaks, summed.filters.onset + np.arange(min(summed.filters.n_lags, 64)))
    n_rows = min(NOISE_ROWS, max(LEAST_ROWS, SAMPLE_VALUES // both.shape[1]))
    wanted = np.r_[rows.indices(training.spread(n_rows, N_STRETCHES)), after.ravel(), peaks]
    chosen = used[np.isin(used, wanted, kind="table")]
    excerpt = training.samples.stretches(rows.singles(chosen), options.warmup or 0, work)
    y = np.full_like(excerpt.y, np.nan)
    y[rows.indices(excerpt.runs)] = both[chosen, n_inputs:-1]
    return np.column_stack([excerpt.x, y, both[excerpt.origins, -1]])


def sample_training(sample: Floats, options: Options, summed: Summed, work: Work) -> Training:
    x, y = np.hsplit(sample[:, :-1], [len(options.bases)])
    samples = Samples(as_signal("x", x), as_signal("y", y))
    return training_of(samples, scan_samples(samples, True, work), options, summed, work)


@dataclass(frozen=True, eq=False)
class SummedFit:
    trainer: LinearTrainer
    options: Options
    summed: Summed
    sample: Floats
    n_records: int
    work: Work

    def system(self) -> Any:
        summed, options, work = self.summed, self.options, self.work
        x = summed.x
        n_rows = round(sum(fold.weight for fold in summed.folds))
        if not all(fold.weight for fold in summed.folds):
            raise ValueError(f"Only {n_rows:,} rows are usable so far. Give partial_fit more.")
        sample = sample_training(self.sample, options, summed, work) if len(self.sample) else None
        sample = sample if sample and sample.n_rows >= N_FOLDS else None
        owners, indexes = summed.outliers.T
        outliers = (
            [indexes[owners == own] for own in range(self.n_records)]
            if self.n_records > 1
            else indexes
        )
        facts = {
            "filters": summed.filters.advanced(options.lookahead),
            "output_units": summed.output_units,
            "input_mean": x.mean,
            "input_std": x.std,
            "warmup": max(0, (options.warmup or 0) - options.lookahead),
            "n_rows": n_rows,
            "outliers": outliers,
        }

        def solved(folds: list[Statistics], rows_seen: Training | None) -> Any:
            model = self.trainer.model
            stages = (summed.filters, summed.output_units)
            outputs = self.trainer.solve(Problem(model, *stages, n_rows, folds, rows_seen, work))
            return model.system(facts, outputs, summed.limits)

        levelled = sample and replace(sample, levels=self._sample_levels())
        if not self._has_baselines(summed, levelled, work):
            return self._bounded(solved(summed.folds, sample), sample, summed)
        system = solved(without_levels(summed.folds, summed.records), levelled)
        every = sum(summed.records[1:], summed.records[0])
        layout = self.trainer.model.layout
        terms, outputs = np.hsplit(every.solve(self.n_records)[:, 0], [1 + layout.n_terms])
        predicted = [
            terms[:, layout.positions(o.orders)] @ cast(Polynomial, o.readout).coefs
            for o in system.outputs
        ]
        offsets = outputs - np.transpose(predicted)
        if levelled and levelled.levels:
            sample = subtract_levels(
                replace(levelled, levels=replace(levelled.levels, coefs=offsets[:, None]))
            )
        return with_baselines(self._bounded(system, sample, summed), offsets, terms[:, 0] > 0)

    def _sample_levels(self) -> Levels:
        owners = np.fmax.accumulate(np.nan_to_num(self.sample[:, -1]))
        edges = owners.searchsorted(np.arange(self.n_records + 1))
        return Levels(np.column_stack([edges[:-1], edges[1:]]), 0)

    def _has_baselines(self, summed: Summed, sample: Training | None, work: Work) -> bool:
        """As `choose_levels`, from the sums of all the terms."""
        baseline, model = self.options.baseline, self.trainer.model
        n_parameters = sum(summed.records[1:], summed.records[0]).n_parameters
        if baseline == "shared" or not (n_parameters and model.has_constant):
            return False
        if baseline == "per_record":
            return True
        shared, own = (
            total_of(folds)
            for folds in (summed.folds, without_levels(summed.folds, summed.records))
        )
        (_, before), (coefs, after) = (
            NormalEquations.of(each, True).least_squares(work) for each in (shared, own)
        )
        seen = sample.noise_sample()() if sample else None

        def differs(output: int) -> bool:
            noise = Noise(np.ones(1), *[after[output] / max(own.n_rows - own.size, 1)] * 2)
            if seen is not None:
                found = seen.noise(Polynomial(model.layout, coefs[output]).evaluate(seen.v), output)
                noise = max(noise, found, key=lambda each: each.slow_power)
            return exceeds_noise(before[output], after[output], noise, n_parameters, own.n_rows)

        if (found := any(map(differs, range(len(before))))) and baseline == "warn":
            warn_of_levels()
        return found and baseline == "auto"

    def _bounded(
        self, system: FeedForwardSystem, sample: Training | None, summed: Summed
    ) -> FeedForwardSystem:
        if not (self.options.is_bounded and sample and np.isfinite(summed.limits).all()):
            return system
        system = with_bounds(system, sample)
        outputs = (
            replace(
                output,
                bound=output.bound and replace(output.bound, limit=max(output.bound.limit, least)),
            )
            for output, least in zip(
                system.outputs, summed.limits / system.output_units.scale, strict=True
            )
        )
        return replace(system, outputs=tuple(outputs))
