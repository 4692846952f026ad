"""The model that `partial_fit` has reached, from its sums and its kept sample."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.finishing import with_baselines, with_bounds
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.level_search import exceeds_noise, warn_of_levels
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.noise import Noise
from volterrakit.fitting.offsets import subtract_levels
from volterrakit.fitting.options import Options
from volterrakit.fitting.statistics import Statistics, total_of
from volterrakit.fitting.sums import without_levels
from volterrakit.fitting.training import Training
from volterrakit.linear.kept_sample import sample_training
from volterrakit.linear.model import Problem
from volterrakit.linear.summed import Summed
from volterrakit.linear.trainer import LinearTrainer
from volterrakit.system.feed_forward import FeedForwardSystem
from volterrakit.system.polynomial import Polynomial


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
        x, n_rows = summed.x, round(sum(fold.weight for fold in summed.folds))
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
            model, stages = self.trainer.model, (summed.filters, summed.output_units)
            outputs = self.trainer.solve(Problem(model, *stages, n_rows, folds, rows_seen, work))
            return model.system(facts, outputs, summed.limits)

        levelled = sample and replace(sample, levels=self._sample_levels())
        if not self._has_baselines(summed, levelled, work):
            return self._bounded(solved(summed.folds, sample), sample, summed)
        system = solved(without_levels(summed.folds, summed.records), levelled)
        every, layout = sum(summed.records[1:], summed.records[0]), self.trainer.model.layout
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
