"""Choosing a solver for a penalty, and the limits that each one has."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from volterrakit.arguments import choice, is_auto
from volterrakit.bases import Basis
from volterrakit.model.fitted import Setting
from volterrakit.model.training import Training
from volterrakit.polynomial import least_squares
from volterrakit.polynomial.auto import fit as auto
from volterrakit.polynomial.kernel_penalty import KernelPenalty
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.penalized import penalized
from volterrakit.polynomial.results import PolynomialFit, Sums
from volterrakit.polynomial.statistics import N_FOLDS, gather_statistics, total_of
from volterrakit.signals import runs as rows
from volterrakit.symmetry import MAX_DENSE_TERMS
from volterrakit.work import Work

MAX_AUTO_TERMS = 10_000_000
# A fit keeps its statistics for a later `partial_fit` if they take no more bytes than this.
MAX_KEPT_BYTES = 2**26


@dataclass(frozen=True, eq=False)
class Problem:
    """The terms to fit and the penalty on them, checked."""

    layout: Layout
    penalty: KernelPenalty | str | None
    has_constant: bool

    @classmethod
    def of(cls, model: Any, bases: tuple[Basis, ...], work: Work) -> "Problem":
        layout, penalty = Layout.of(bases, model.order), model.penalty
        if is_auto(penalty):
            layout.check_size(bases, MAX_AUTO_TERMS, "with penalty='auto'")
            layout.check_width(bases, MAX_DENSE_TERMS)
        elif penalty is None or isinstance(penalty, KernelPenalty):
            kind = "without a penalty" if penalty is None else "with a KernelPenalty"
            other = "penalty='auto', " * (layout.n_terms <= MAX_AUTO_TERMS)
            layout.check_size(bases, MAX_DENSE_TERMS, kind, other)
        else:
            raise ValueError(
                f"penalty must be 'auto', None or a KernelPenalty, but is {penalty!r}."
            )
        if isinstance(penalty, KernelPenalty):
            penalty = clone(penalty)
            penalty.check(layout, bases, work)
        return cls(
            layout, penalty, bool(choice("fit_intercept", model.fit_intercept, [True, False]))
        )

    @property
    def centres_x(self) -> bool:
        """Whether centring the input leaves a least-squares model as it is."""
        return self.has_constant and self.layout.can_be_centred

    @property
    def n_folds(self) -> int:
        by_folds = is_auto(self.penalty) or getattr(self.penalty, "strength", None) == "cv"
        return N_FOLDS if by_folds else 1

    @property
    def needs_samples(self) -> bool:
        """Whether the terms' statistics are too large to be searched."""
        return is_auto(self.penalty) and self.layout.n_terms > auto.MAX_EXACT

    def fit(self, training: Training) -> PolynomialFit:
        if self.needs_samples:
            outputs = auto.fit_large(training, self.layout, self.has_constant)
            return PolynomialFit(training.setting, tuple(outputs), self.layout)
        if self.penalty is None:
            least_squares.check_enough_rows(self.layout, training.n_rows, self.has_constant)
        row_sets = [training.runs]
        if self.n_folds > 1:
            auto.check_enough_rows(training.n_rows)
            row_sets = rows.split(training.runs, self.n_folds)
        folds = gather_statistics(training, self.layout, row_sets)
        sums = Sums(folds, training.survey.x, training.survey.y)
        return self.solve(sums, training.setting, training.work, training)

    def solve(
        self, sums: Sums, setting: Setting, work: Work, training: Training | None = None
    ) -> PolynomialFit:
        """The fit from statistics alone. The samples of `training` only refine or speed it."""
        shared = self.layout, setting.front
        if isinstance(self.penalty, KernelPenalty):
            outputs = penalized(
                sums.folds, *shared, setting.output_units, self.penalty, self.has_constant, work
            )
        elif self.penalty is None:
            outputs = least_squares.least_squares(
                total_of(sums.folds), *shared, self.has_constant, work, training
            )
        else:
            outputs = auto.fit_from_statistics(
                sums.folds, *shared, self.has_constant, work, training
            )
        small = sum(fold.matrix.nbytes for fold in sums.folds) <= MAX_KEPT_BYTES
        return PolynomialFit(setting, tuple(outputs), self.layout, sums if small else None)
