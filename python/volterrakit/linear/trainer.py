"""The one trainer of linear models: a model, a penalty and samples give a system."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

from volterrakit.base.arguments import choice, is_auto
from volterrakit.base.work import Work
from volterrakit.bases.basis import Basis
from volterrakit.bases.recursive import Unchosen
from volterrakit.fitting.basis_search import Needs
from volterrakit.fitting.finishing import finish_system
from volterrakit.fitting.loss import Loss
from volterrakit.fitting.options import Options
from volterrakit.fitting.preparation import prepare_training
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.training import Training
from volterrakit.linear.auto.penalty import LearnedPrior
from volterrakit.linear.least_squares import NoPenalty
from volterrakit.linear.newton import fit_by_newton
from volterrakit.linear.penalty import LinearModel, Penalty
from volterrakit.signals.samples import Samples
from volterrakit.system.polynomial_output import PolynomialOutput
from volterrakit.system.system import System
from volterrakit.system.terms import TermLayout

# A penalty is tuned on this many rows when the loss has no closed form.
SAMPLE_ROWS = 12_000


@dataclass(frozen=True, eq=False)
class LinearTrainer:
    model: LinearModel
    penalty: Penalty

    @classmethod
    def of(cls, settings: Any, bases: tuple[Basis, ...], loss: Loss, work: Work) -> Self:
        """Checks `order`, `penalty` and `fit_intercept` of `settings`."""
        has_constant = bool(choice("fit_intercept", settings.fit_intercept, [True, False]))
        layout = TermLayout.of(bases, settings.order)
        model = LinearModel(layout, has_constant, loss, layout.degrees[-1])
        penalty = as_penalty(settings.penalty)
        penalty.check(model, bases, work)
        return cls(model, penalty)

    @property
    def centres_x(self) -> bool:
        """Whether centring the input leaves a least-squares model as it is."""
        return self.model.has_constant and self.model.layout.can_be_centred

    def train(self, samples: Samples, options: Options, work: Work) -> "Trained":
        """If the highest orders do not pay, it starts again as if they had not been asked for."""
        model, penalty, n_orders = self.model, self.penalty, len(self.model.layout.sizes)
        needs = Needs(
            model.highest,
            n_orders,
            True,
            not penalty.is_plain,
            most_terms=penalty.most_terms(model.loss),
        )
        training = prepare_training(
            samples, options, needs, model.loss, work, (self.centres_x, model.has_constant)
        )
        model = replace(model, layout=TermLayout.of(training.filters.bases, n_orders))
        if isinstance(options.bases[0], Unchosen):
            penalty.check(model, training.filters.bases, work)
        outputs, folds = (
            penalty.fit(model, training)
            if model.loss.is_quadratic
            else (self._descend(model, training), None)
        )
        if (highest := max(output.orders[-1] for output in outputs)) < model.highest:
            return replace(self, model=replace(self.model, highest=highest)).train(
                samples, options, work
            )
        system = finish_system(model.loss.system(training, outputs), training, model.loss)
        return Trained(
            system,
            training,
            replace(self, model=replace(model, highest=model.layout.degrees[-1])),
            folds,
        )

    def _descend(self, model: LinearModel, training: Training) -> list[PolynomialOutput]:
        return [
            fit_by_newton(
                model, training, sample, index, self.penalty.choose(model, training, sample)
            )
            for index, sample in enumerate(model.loss.samples(training, SAMPLE_ROWS))
        ]

    def solve(
        self, folds: list[Statistics], blank: System, sample: Training | None, work: Work
    ) -> System:
        """`blank` with its outputs, from the sums and a sample of the rows."""
        outputs = self.penalty.solve(self.model, folds, blank, work, sample)
        if (highest := max(output.orders[-1] for output in outputs)) < self.model.highest:
            return replace(self, model=replace(self.model, highest=highest)).solve(
                folds, blank, sample, work
            )
        return replace(blank, outputs=tuple(outputs))


@dataclass(frozen=True, eq=False)
class Trained:
    system: System
    training: Training
    # For the basis that was chosen.
    trainer: LinearTrainer
    # The sums of each fold, if the system was solved from them.
    folds: list[Statistics] | None


def as_penalty(setting: Any) -> Penalty:
    if isinstance(setting, Penalty):
        return deepcopy(setting)
    if not (setting is None or is_auto(setting)):
        raise ValueError(f"penalty must be 'auto', None or a KernelPenalty, but is {setting!r}.")
    return NoPenalty() if setting is None else LearnedPrior()
