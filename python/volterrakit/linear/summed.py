"""What `partial_fit` keeps of the samples that have left its buffer, and the model that gives.

It keeps their sums, and some rows for the noise model and the bound on extrapolation. The columns
of those rows are the inputs, the outputs, and the number of each row's record.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Fields, Floats, array_field, index_field, integer
from volterrakit.base.caching import Deferred, resolved
from volterrakit.base.work import Work
from volterrakit.fitting.finishing import with_autoregressions, with_baselines, with_bounds
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.level_search import warn_of_levels
from volterrakit.fitting.levels import Levels, LevelSums
from volterrakit.fitting.noise import Noise
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.options import Options
from volterrakit.fitting.selection import Score, log_error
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
from volterrakit.system.disturbance import Autoregression
from volterrakit.system.feed_forward import FeedForwardSystem
from volterrakit.system.filters import InputFilters
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.real import input_levels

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
    # Those of a whole fit that the sums began with, since none of its rows are kept.
    disturbances: Sequence[Autoregression | Deferred[Autoregression]] = ()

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

    def in_units(self, filters: InputFilters, units: Units, model: LinearModel) -> Self:
        if filters.units is self.filters.units:
            return replace(self, filters=filters)
        change = model.change_of_units(self.filters, filters)
        size = 1 + model.layout.n_terms
        ratios = self.output_units.scale / units.scale
        shifts = (self.output_units.centre - units.centre) / units.scale

        def fold(old: Statistics) -> Statistics:
            cross = ratios[:, None] * old.cross + np.outer(shifts, old.gram[0])
            of_shifts = shifts * (2 * ratios * old.cross[:, 0] + shifts * old.weight)
            squares = ratios**2 * old.squares + of_shifts
            gram = change @ (change @ old.gram).T
            return Statistics(gram, (change @ cross.T).T, squares, old.n_rows)

        def record(old: LevelSums) -> LevelSums:
            terms, outputs = np.hsplit(old.sums[:, 0], [size])
            sums = np.hstack([(change @ terms.T).T, ratios * outputs + shifts * terms[:, :1]])
            return replace(old, sums=sums[:, None])

        folds = list(map(fold, self.folds))
        records = list(map(record, self.records))
        pairs = zip(map(resolved, self.disturbances), ratios, strict=False)
        disturbances = [each.scaled(ratio**2) for each, ratio in pairs]
        moved = replace(self, folds=folds, records=records, disturbances=disturbances)
        return replace(moved, filters=filters, output_units=units)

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
            "autoregressions": [resolved(each).to_fields() for each in self.disturbances],
        }

    @classmethod
    def from_fields(cls, fields: Fields, n_terms: int, n_records: int) -> Self:
        filters = InputFilters.from_fields(fields["inputs"])
        units = Units.from_fields(fields["outputs"])
        n_outputs = len(units.scale)
        size = 1 + n_terms
        folds = []
        records = []
        for fold in fields["folds"]:
            shapes = {"gram": (size, size), "cross": (n_outputs, size), "squares": (n_outputs,)}
            gram, cross, squares = (array_field(fold, key, *shape) for key, shape in shapes.items())
            folds.append(Statistics(gram, cross, squares, integer("rows", fold["rows"])))
            owners = index_field(fold, "records", n_records, None)
            sums = array_field(fold, "sums", len(owners), size + n_outputs)[:, None]
            records.append(LevelSums(owners, sums[:, :, :1], sums))
        disturbances = list(map(Autoregression.from_fields, fields.get("autoregressions", ())))
        if len(disturbances) not in (0, n_outputs):
            raise ValueError(f"it has {len(disturbances)} autoregressions for {n_outputs} outputs")
        return cls(
            folds,
            records,
            ChannelMoments.from_fields(fields["x"], len(filters.bases)),
            ChannelMoments.from_fields(fields["y"], n_outputs),
            filters,
            units,
            index_field(fields, "outliers", 2**53, None, 2),
            array_field(fields, "limits", n_outputs, finite=False),
            disturbances,
        )


def as_one_record(fold: Statistics, record: int) -> LevelSums:
    sums = np.concatenate([fold.gram[0], fold.cross[:, 0]])[None, None]
    return LevelSums(np.array([record]), sums[:, :, :1], sums)


def training_of(
    samples: Samples, scan: SampleScan, options: Options, summed: Summed, work: Work
) -> Training:
    activity = cache(partial(Activity.of_samples, samples, scan.x, work))
    return Training(samples, scan, options, summed.filters, summed.output_units, work, activity)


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
        summed = self.summed
        options = self.options
        work = self.work
        n_rows = round(sum(fold.weight for fold in summed.folds))
        if not all(fold.weight for fold in summed.folds):
            raise ValueError(f"Only {n_rows:,} rows are usable so far. Give partial_fit more.")
        sample = sample_training(self.sample, options, summed, work) if len(self.sample) else None
        sample = sample if sample and sample.n_rows >= N_FOLDS else None
        owners, indexes = summed.outliers.T
        outliers = indexes
        if self.n_records > 1:
            outliers = [indexes[owners == record] for record in range(self.n_records)]
        facts = {
            "filters": summed.filters.advanced(options.lookahead),
            "output_units": summed.output_units,
            **input_levels(summed.x),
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
        if not self._has_levels(levelled):
            system = self._with_disturbances(solved(summed.folds, sample), sample)
            return self._bounded(system, sample)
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
            levels = replace(levelled.levels, coefs=offsets[:, None])
            levelled = replace(levelled, levels=levels)
            sample = subtract_levels(levelled)
        system = self._with_disturbances(system, levelled)
        return with_baselines(self._bounded(system, sample), offsets, terms[:, 0] > 0)

    def _sample_levels(self) -> Levels:
        owners = np.fmax.accumulate(np.nan_to_num(self.sample[:, -1]))
        edges = owners.searchsorted(np.arange(self.n_records + 1))
        return Levels(np.column_stack([edges[:-1], edges[1:]]), 0)

    def _has_levels(self, training: Training | None) -> bool:
        """As `choose_levels`, from the sums of all the terms."""
        baseline = self.options.baseline
        model = self.trainer.model
        records = self.summed.records
        n_parameters = sum(records[1:], records[0]).n_parameters
        if baseline == "shared" or not (n_parameters and model.has_constant):
            return False
        if baseline == "per_record":
            return True
        shared = total_of(self.summed.folds)
        apart = total_of(without_levels(self.summed.folds, records))
        _, before = NormalEquations.of(shared, True).least_squares(self.work)
        coefs, after = NormalEquations.of(apart, True).least_squares(self.work)
        sample = training.noise_sample()() if training else None

        def differs(output: int) -> bool:
            def noises() -> list[Noise]:
                if sample is None:
                    return []
                predicted = Polynomial(model.layout, coefs[output]).evaluate(sample.v)
                return [sample.noise(predicted, output)]

            n_rows = shared.n_rows
            levelled = Score(log_error(after[output] / n_rows), n_rows, noises, n_parameters)
            return levelled.beats(Score(log_error(before[output] / n_rows), n_rows))

        has_levels = any(map(differs, range(len(before))))
        if has_levels and baseline == "warn":
            warn_of_levels()
        return has_levels and baseline == "auto"

    def _with_disturbances(self, system: Any, sample: Training | None) -> Any:
        """A whole fit's serve until the sample has enough rows, or half of all there are."""
        if self.options.is_complex:
            return system
        earlier = self.summed.disturbances
        if sample and (not earlier or sample.n_rows >= min(LEAST_ROWS, system.n_rows / 2)):
            return replace(system, outputs=with_autoregressions(system.outputs, sample))
        if not earlier:
            powers = (self.summed.y.std / system.output_units.scale) ** 2
            errors = powers * [output.nmse for output in system.outputs]
            earlier = [Autoregression(np.ones(1), error) for error in errors.tolist()]
        pairs = zip(system.outputs, earlier, strict=True)
        return replace(system, outputs=tuple(replace(o, disturbance=each) for o, each in pairs))

    def _bounded(self, system: FeedForwardSystem, sample: Training | None) -> FeedForwardSystem:
        limits = self.summed.limits
        if not (self.options.is_bounded and sample and np.isfinite(limits).all()):
            return system
        system = with_bounds(system, sample)
        outputs = []
        for output, least in zip(system.outputs, limits / system.output_units.scale, strict=True):
            bound = output.bound and replace(output.bound, limit=max(output.bound.limit, least))
            outputs.append(replace(output, bound=bound))
        return replace(system, outputs=tuple(outputs))
