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
from volterrakit.fitting.spike_losses import HISTORY_RIDGE
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.training import Training
from volterrakit.linear.auto.penalty import LearnedPrior
from volterrakit.linear.least_squares import LEAST_RIDGE, NoPenalty
from volterrakit.linear.newton_fit import NewtonFit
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

    def prepare(
        self, samples: Samples, options: Options, work: Work
    ) -> tuple[LinearModel, Training]:
        """The model on the basis that was chosen, and what it is trained on."""
        model, penalty, n_orders = self.model, self.penalty, len(self.model.layout.sizes)
        most = penalty.most_terms(model.loss)
        needs = Needs(model.highest, n_orders, True, not penalty.is_plain, most_terms=most)
        centred = self.centres_x, model.has_constant
        training = prepare_training(samples, options, needs, model.loss, work, centred)
        if isinstance(options.bases[0], Unchosen):
            model = replace(model, layout=TermLayout.of(training.filters.bases, n_orders))
            penalty.check(model, training.filters.bases, work)
        return model, training

    def train(self, samples: Samples, options: Options, work: Work) -> "Trained":
        """If the highest orders do not pay, it starts again as if they had not been asked for."""
        (model, training), penalty = self.prepare(samples, options, work), self.penalty
        if model.loss.is_quadratic:
            outputs, folds = penalty.fit(model, training)
        else:
            (outputs, training), folds = self._descend(model, training), None
        if (highest := max(output.orders[-1] for output in outputs)) < model.highest:
            lower = replace(self, model=replace(self.model, highest=highest))
            trained = lower.train(samples, options, work)
            return replace(trained, system=_with_evidence(trained.system, outputs))
        system = finish_system(model.loss.system(training, outputs), training, model.loss)
        whole = LinearModel(model.layout, model.has_constant, model.loss, model.layout.degrees[-1])
        return Trained(system, training, LinearTrainer(whole, penalty), folds)

    def _descend(
        self, model: LinearModel, training: Training
    ) -> tuple[list[PolynomialOutput], Training]:
        """The training comes back with its spike history as it was fitted."""
        outputs, ridge = [], LEAST_RIDGE if isinstance(self.penalty, NoPenalty) else HISTORY_RIDGE
        for index, sample in enumerate(model.loss.samples(training, SAMPLE_ROWS)):
            choice = self.penalty.choose(model, training, sample)
            output, history = NewtonFit(model, training, sample, choice, ridge).fit(index)
            outputs.append(output)
        return outputs, replace(training, history=history)

    def solve(
        self, folds: list[Statistics], blank: System, sample: Training | None, work: Work
    ) -> System:
        """`blank` with its outputs, from the sums and a sample of the rows."""
        outputs = self.penalty.solve(self.model, folds, blank, work, sample)
        if (highest := max(output.orders[-1] for output in outputs)) < self.model.highest:
            lower = replace(self, model=replace(self.model, highest=highest))
            return _with_evidence(lower.solve(folds, blank, sample, work), outputs)
        return replace(blank, outputs=tuple(outputs))


def _with_evidence(system: System, earlier: list[PolynomialOutput]) -> System:
    """With the evidence against the orders that an earlier fit dropped."""
    pairs = zip(system.outputs, earlier, strict=True)
    outputs = (replace(own, evidence={**old.evidence, **own.evidence}) for own, old in pairs)
    return replace(system, outputs=tuple(outputs))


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
