"""Fitting models to a study, and comparing them on its held-out rows."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from volterrakit.analysis.identification.validation_data import (
    Losses,
    Mask,
    ValidationData,
    activity_of,
)
from volterrakit.base.arguments import Floats
from volterrakit.estimators.estimator import fit_samples
from volterrakit.fitting.folds import cut_folds
from volterrakit.fitting.options import WarmStart
from volterrakit.signals import runs as rows

# Held-out rows are compared in about this many blocks, since neighbours share their errors.
N_BLOCKS = 24
# A model is beaten if its error is higher by this many standard errors and this ratio, or by that.
SURE, LEAST_RATIO, DECISIVE_RATIO = 2.0, 1.002, 2.0
# Below this NMSE, errors are rounding.
EXACT = 1e-11
WITH_ERROR_BARS = "linear", "volterra"


@dataclass(frozen=True, eq=False)
class Entry:
    family: str
    model: Any
    losses: Losses

    @property
    def system(self) -> Any:
        return self.model.system_

    @property
    def is_linear(self) -> bool:
        return self.system.is_linear

    @property
    def complexity(self) -> tuple[bool, bool, int]:
        """A linear model comes first, and then one with error bars."""
        return not self.is_linear, self.family not in WITH_ERROR_BARS, self.system.n_parameters


@dataclass(eq=False)
class ModelComparison:
    study: ValidationData
    effort: float
    entries: list[Entry] = field(default_factory=list)
    # All errors are shares of what this one's levels leave of the output. By default, the first.
    reference: Entry | None = None

    def enter(self, family: str, model: Any) -> Entry:
        """Fits a copy of the model. What it warns of is left for the winner's last fit to say."""
        rival = min(map(self.nmse, self.entries), default=np.inf)
        fitted = clone(model)
        with warnings.catch_warnings(action="ignore"):
            fit_samples(
                fitted, self.study.samples(~self.study.is_held), WarmStart(None, rival, self.effort)
            )
        return self.add(family, fitted)

    def add(self, family: str, fitted: Any) -> Entry:
        self.entries.append(entry := Entry(family, fitted, self.study.losses(fitted.system_)))
        return entry

    @property
    def scored(self) -> Mask:
        """The held-out rows that all can be compared on; with none held out, all rows."""
        is_settled = self.study.settled([entry.system for entry in self.entries])
        if not self.study.is_held.any():
            return is_settled
        is_held = self.study.is_held & self.study.is_known
        if np.count_nonzero(is_held) < 2:
            raise ValueError("Gaps leave no held-out sample to score. Hold out another share.")
        return is_held & is_settled if np.count_nonzero(is_held & is_settled) > 2 else is_held

    def losses(self, entry: Entry, is_used: Mask | None = None) -> Floats:
        against = (self.reference or self.entries[0]).losses
        return entry.losses.at(self.scored if is_used is None else is_used, against)

    def nmse(self, entry: Entry) -> float:
        return float(np.nan_to_num(self.losses(entry).mean(), nan=np.inf))

    def best(self, entries: list[Entry]) -> Entry:
        """The simplest that the one with the least error does not surely beat."""
        least = self.losses(min(entries, key=self.nmse))
        ranked = sorted(entries, key=lambda entry: entry.complexity)
        return next(each for each in ranked if not self._beats(least, self.losses(each)))

    def explains(self, entry: Entry) -> bool:
        """Whether the model surely does better than a constant."""
        own, constant = (entry.losses.at(self.scored, None, flag) for flag in (False, True))
        return self._beats(own, constant, SURE + 1, 1.01)

    def _beats(
        self, losses: Floats, others: Floats, sure: float = SURE, least: float = LEAST_RATIO
    ) -> bool:
        """A paired test on the log of each block's loss, which no single loud block can own."""
        ratio = (others.mean() + EXACT) / (losses.mean() + EXACT)
        if not least < ratio < DECISIVE_RATIO:
            return not ratio <= least
        # Models differ only where the input is active, so the blocks share its energy.
        count = int(np.clip(len(losses) // 4, 2, N_BLOCKS))
        every = rows.as_runs([0, len(losses)])
        blocks = cut_folds(every, activity_of(self.study.x[self.scored]), n_folds=count).held
        own, other = (
            np.array([each[slice(*b[0])].mean() for b in blocks]) for each in (losses, others)
        )
        # Quiet blocks have large ratios by chance, so each is counted against a floor.
        gains = np.log((other + own.mean()) / (own + own.mean() + 1e-300))
        return bool(gains.mean() > sure * gains.std(ddof=1) / np.sqrt(count))
