"""`penalty="auto"`: its limits, and which way it is fitted."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.limits import MAX_TERMS
from volterrakit.base.work import Work
from volterrakit.bases.basis import Basis
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.loss import Loss, RowSample
from volterrakit.fitting.ridge_folds import RidgeFolds
from volterrakit.fitting.statistics import Statistics, least_cost
from volterrakit.fitting.training import Training
from volterrakit.linear.auto.fit import (
    FIRST_TERMS,
    MOST_TERMS,
    PriorFit,
    deviance_gain,
)
from volterrakit.linear.auto.prior import Prior, PriorFamily
from volterrakit.linear.auto.search import SHAPE_TERMS, Trial, Tuner, tune_shape
from volterrakit.linear.auto.sources import from_rows, from_sample
from volterrakit.linear.auto.validation import PooledFolds, SquaredFolds, Validation
from volterrakit.linear.error_bars import NoiseSample
from volterrakit.linear.newton import NewtonFolds, NewtonProblem
from volterrakit.linear.penalty import Choice, LinearModel, Penalty
from volterrakit.system.polynomial_output import PolynomialOutput
from volterrakit.system.system import System
from volterrakit.system.terms import TermLayout

# With a loss that has no closed form, or in many windows, each of these costs far more.
MOST_CHOSEN_TERMS = 1000
# An eigenterm can matter if its expected power, over all the rows, is this share of the noise's.
LEAST_POWER = 0.1
# Up to this many terms their own sums are formed, which `partial_fit` can then go on from.
SUMMED_TERMS = 1300
# For each entry of a fold's sums, to fill it in and then to project it on the eigenterms.
PROJECTION_COST = 600
# The most lags or functions, and the most terms in `partial_fit`.
MAX_WIDTH, MAX_RESUMABLE_TERMS = 4000, 3000


class LearnedPrior(Penalty):
    phrase = "with penalty='auto'"
    is_plain = False

    @property
    def n_folds(self) -> int:
        return N_FOLDS

    def most_terms(self, loss: Loss) -> int:
        return MAX_TERMS

    def check(self, model: LinearModel, bases: tuple[Basis, ...], work: Work) -> None:
        model.layout.check_size(bases, MAX_TERMS, self.phrase)
        model.layout.check_width(bases, MAX_WIDTH, self.phrase)

    def check_resumable(self, model: LinearModel) -> None:
        if model.layout.n_terms > MAX_RESUMABLE_TERMS:
            raise ValueError(
                f"With penalty='auto', partial_fit takes up to {MAX_RESUMABLE_TERMS:,} terms, but "
                f"this model has {model.layout.n_terms:,}. Use fit, which also reads from disk, a "
                "smaller model, or another penalty."
            )

    def fit(
        self, model: LinearModel, training: Training
    ) -> tuple[list[PolynomialOutput], list[Statistics] | None]:
        if model.layout.n_terms <= SUMMED_TERMS or _sums_are_cheaper(model.layout, training):
            return super().fit(model, training)
        return PriorFit(model, training.system(), None, training, training.work).outputs(), None

    def solve(
        self,
        model: LinearModel,
        folds: list[Statistics],
        blank: System,
        work: Work,
        training: Training | None,
    ) -> list[PolynomialOutput]:
        return PriorFit(model, blank, folds, training, work).outputs()

    def choose(self, model: LinearModel, training: Training, sample: RowSample) -> Choice:
        """The shape is tuned under the squared loss, which is far quicker."""
        work, n_rows = training.work, len(sample.y)
        squared = PriorFit(model, training.system(), None, training, work)
        family, energy = squared.family, n_rows * model.loss.best_constant(sample)[1]

        def evidence(_: Tuner, larger: Trial, smaller: Trial) -> float:
            return deviance_gain(model.loss, larger.error, smaller.error, n_rows)

        with work.stage("choosing the penalty") as advance:
            prior = family.prior(squared.shape(0, advance, sample).shape)
            selection = family.select(prior, FIRST_TERMS)
            folds = NewtonFolds(NewtonProblem(model, selection.terms, sample, work))

            def validate(variances: Floats) -> Validation:
                precisions = 1 / np.maximum(variances, 1e-15)
                errors, slopes = folds.validate(np.diag(precisions))
                return Validation(errors, -slopes * precisions, folds.thetas)

            tuner = Tuner(family, selection, validate, energy, n_rows, advance)
            best = tuner.without_idle_orders(
                tuner.tune(tuner.climb(prior)), evidence, prior.degrees[1:]
            )
            prior, gains = best.prior, tuner.with_lowest_order(best)
        return replace(_choice(model, family, prior, training.n_rows), evidence=gains)

    def choose_for_windows(
        self, model: LinearModel, training: Training, windows: Sequence[Training], output: int
    ) -> Choice:
        """No order is dropped, since it may pay in a window that was not looked at."""
        work, n_rows = training.work, sum(window.n_rows for window in windows)
        family = PriorFit(model, training.system(), None, training, work).family
        samples = list(map(NoiseSample.of, windows))

        def tuner_of(most: int, advance: Callable[[float], None], prior: Prior) -> Tuner:
            selection = family.select(prior, most)
            sums = (
                from_sample(own, selection.terms, slice(output, output + 1))
                if most == SHAPE_TERMS
                else from_rows(window, selection.terms, slice(output, output + 1))
                for own, window in zip(samples, windows, strict=True)
            )
            folds = PooledFolds(
                [SquaredFolds(RidgeFolds(each, model.has_constant, work)) for each in sums]
            )
            energy = sum(part.total.squares[0] for part in folds.parts)
            return Tuner(family, selection, folds, energy, n_rows, advance)

        with work.stage("choosing the penalty") as advance:
            prior = tune_shape(family, partial(tuner_of, SHAPE_TERMS, advance))
            tuner = tuner_of(FIRST_TERMS, advance, prior)
            prior = tuner.tune(tuner.climb(prior)).prior
        return _choice(model, family, prior, n_rows // len(windows))


def _choice(model: LinearModel, family: PriorFamily, prior: Prior, n_rows: int) -> Choice:
    """On the eigenterms that so many rows can show."""
    wide = family.select(prior, MOST_CHOSEN_TERMS)
    count = np.count_nonzero(wide.powers * n_rows > LEAST_POWER)
    terms = family.select(prior, max(FIRST_TERMS, int(count))).terms
    layout, words = model.layout.keep(prior.degrees), family.describe(prior)
    return Choice(layout, terms, np.eye(len(terms.gains)), words, is_tuned=True)


def _sums_are_cheaper(layout: TermLayout, training: Training) -> bool:
    """On a very long record, the terms' own sums by FFT beat a pass for each set of eigenterms."""
    cost = (
        least_cost(training, layout, training.n_rows // N_FOLDS)
        + PROJECTION_COST * layout.n_terms**2
    )
    return layout.n_terms <= 2 * MOST_TERMS and N_FOLDS * cost < training.n_rows * FIRST_TERMS**2
