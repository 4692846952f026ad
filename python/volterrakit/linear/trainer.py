"""The one trainer of linear models: a model, a penalty and samples give a system."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

from volterrakit.base.arguments import choice, is_auto
from volterrakit.base.work import Work
from volterrakit.bases.basis import Basis
from volterrakit.fitting.loss import Loss
from volterrakit.fitting.poles import choose_poles
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.training import Options, Training
from volterrakit.linear.auto.fit import LearnedPrior
from volterrakit.linear.least_squares import NoPenalty
from volterrakit.linear.newton import fit_by_newton
from volterrakit.linear.penalty import LinearModel, Penalty
from volterrakit.signals.samples import Samples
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
        model = LinearModel(TermLayout.of(bases, settings.order), has_constant, loss)
        penalty = _as_penalty(settings.penalty)
        penalty.check(model, bases, work)
        return cls(model, penalty)

    @property
    def centres_x(self) -> bool:
        """Whether centring the input leaves a least-squares model as it is."""
        return self.model.has_constant and self.model.layout.can_be_centred

    def prepare(self, samples: Samples, options: Options, work: Work) -> Training:
        training = Training.prepare(samples, options, work, self.centres_x, self.model.has_constant)
        return choose_poles(self.model.loss.prepare(training), self.model.layout)

    def fit(self, training: Training) -> tuple[System, list[Statistics] | None]:
        """The system, and the sums of each fold if it was solved from them."""
        model, penalty = self.model, self.penalty
        if model.loss.is_quadratic:
            outputs, folds = penalty.fit(model, training)
            return model.loss.system(training, outputs), folds
        outputs = [
            fit_by_newton(model, training, sample, index, penalty.choose(model, training, sample))
            for index, sample in enumerate(model.loss.samples(training, SAMPLE_ROWS))
        ]
        return model.loss.system(training, outputs), None

    def solve(self, folds: list[Statistics], blank: System, work: Work) -> System:
        """`blank` with its outputs, from the sums alone."""
        return replace(
            blank, outputs=tuple(self.penalty.solve(self.model, folds, blank, work, None))
        )


def _as_penalty(setting: Any) -> Penalty:
    if isinstance(setting, Penalty):
        return deepcopy(setting)
    if not (setting is None or is_auto(setting)):
        raise ValueError(f"penalty must be 'auto', None or a KernelPenalty, but is {setting!r}.")
    return NoPenalty() if setting is None else LearnedPrior()
