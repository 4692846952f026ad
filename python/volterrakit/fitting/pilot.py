"""Quick ridge fits on a bounded sample, which every choice before the real fit is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.folds import cut_folds
from volterrakit.fitting.levels import Levels, LevelSums
from volterrakit.fitting.moments import MomentJob, Route
from volterrakit.fitting.noise import Noise, noises_of
from volterrakit.fitting.ridge import RidgeFit, ridge_fit
from volterrakit.fitting.selection import Score, log_error
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.sums import UnknownSums, without_levels
from volterrakit.fitting.training import Training
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.scan import Units, inner_outputs
from volterrakit.system.filters import InputFilters
from volterrakit.system.output import evaluate_all
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import ScaledTerms

PILOT_ROWS = 16_000
PILOT_TERMS = 400
# The terms of the pilots that look for levels and glitches.
SMALL_PILOT_TERMS = 150
# More outputs than these are represented by so many.
N_OUTPUTS = 8


@dataclass(frozen=True, eq=False)
class Pilot:
    """All candidates are scored on the same rows, with the output's levels taken out."""

    excerpt: Excerpt
    folds: Sequence[Runs]
    output_units: Units
    levels: Levels | None
    work: Work

    @classmethod
    def of(cls, training: Training, warmup: int, depth: int, n_rows: int = PILOT_ROWS) -> Self:
        """A warm-up that the user has set takes the place of `warmup`."""
        scan = training.scan
        if training.options.warmup is not None or training.options.from_rest:
            warmup = training.options.warmup or 0
        warmed = replace(training, options=replace(training.options, warmup=warmup))
        excerpt = warmed.stretches(n_rows, depth)
        x = np.nan_to_num((excerpt.x - scan.x.mean) / np.where(scan.x.std > 0, scan.x.std, 1))
        folds = cut_folds(excerpt.runs, Activity.of_rows(x), training.filters.onset).held
        return cls(excerpt, folds, training.output_units, training.levels, training.work)

    @property
    def n_rows(self) -> int:
        return len(self.excerpt.times)

    def few_outputs(self) -> Self:
        chosen = slice(None, None, -(-len(self.output_units.scale) // N_OUTPUTS))
        units = self.output_units.of_channels(chosen)
        return replace(self, excerpt=self.excerpt.only_outputs(chosen), output_units=units)

    def moments(self, filters: InputFilters, layout: TermLayout) -> list[Statistics]:
        job = MomentJob(filters, self.output_units, layout, Route())
        return [job(replace(self.excerpt, runs=fold)) for fold in self.folds]

    def level_sums(
        self, filters: InputFilters, layout: TermLayout, levels: Levels
    ) -> list[LevelSums]:
        sums = UnknownSums(ScaledTerms.every(layout))
        job = partial(sums.excerpt_level_sums, levels, filters, self.output_units, slice(None))
        return [job(replace(self.excerpt, runs=fold)) for fold in self.folds]

    def statistics(self, filters: InputFilters, layout: TermLayout) -> list[Statistics]:
        """Of each fold, without the levels."""
        folds = self.moments(filters, layout)
        if not self.levels:
            return folds
        sums = self.level_sums(filters, layout, self.levels)
        return without_levels(folds, sums, self.levels.ridge)

    def fit(self, filters: InputFilters, layout: TermLayout) -> RidgeFit:
        """Of at most `PILOT_TERMS` of the layout's terms."""
        layout = layout.trimmed(PILOT_TERMS)
        return ridge_fit(self.statistics(filters, layout), layout, self.work)

    def residuals(self, filters: InputFilters, readouts: Sequence[Polynomial]) -> Floats:
        """At the excerpt's rows, in inner units, with any levels still in them."""
        predicted = evaluate_all(readouts, filters.collect(self.excerpt), self.excerpt.threads)
        return inner_outputs(self.excerpt, self.output_units) - predicted

    def centred(self, residuals: Floats) -> Floats:
        """Without the levels, and times the root of each row's weight."""
        weights = self.excerpt.used_weights
        if self.levels:
            residuals = self.levels.removed(self.excerpt.times, residuals, weights)
        return residuals if weights is None else residuals * np.sqrt(weights)[:, None]

    def score(self, fit: RidgeFit, filters: InputFilters) -> Score:
        """By cross-validation."""

        def noises() -> list[Noise]:
            residuals = self.centred(self.residuals(filters, fit.readouts))
            return noises_of(residuals, self.excerpt.times)

        return Score(log_error(fit.errors / self.n_rows), self.n_rows, noises)
