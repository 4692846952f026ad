"""What a fit minimises, summed over rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.folds import cut_folds
from volterrakit.fitting.level_search import estimate_levels, subtract_levels
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.pilot import Pilot
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs
from volterrakit.system.output import Output, Readout
from volterrakit.system.system import System
from volterrakit.system.terms import TermLayout


@dataclass(frozen=True, eq=False)
class RowSample:
    """Basis outputs and one output in memory, in inner units and in the order of time."""

    v: Floats
    y: Floats
    # What the way of choosing these rows adds to the readout.
    offset: float = 0.0
    weights: Floats | None = None
    # What the records' levels add to the readout at each row, if they are not out of y already.
    levels: Floats | None = None
    # The columns of a spike history, and what it adds to the readout.
    past: Floats | None = None
    feedback: Floats | None = None

    @property
    def targets(self) -> Floats:
        """The outputs of a block for the Rust losses."""
        offsets = [each for each in (self.levels, self.feedback) if each is not None]
        return np.column_stack([np.sum(offsets, axis=0), self.y] if offsets else [self.y])

    @cached_property
    def folds(self) -> Sequence[Runs]:
        return cut_folds(rows.as_runs([0, len(self.y)]), Activity.of_rows(self.v)).held

    @property
    def mean(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    @property
    def weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())


class Loss(ABC):
    """The loss of a readout f against the output y. Its work per sample is in `loss.rs`."""

    # Its name there, and in a model file.
    name: ClassVar[str]
    # Whether it is quadratic in f, so that one pass of sums decides a linear model.
    is_quadratic: ClassVar[bool] = False

    def prepare(self, training: Training) -> Training:
        """Checks the output, and puts it in the units that this loss expects."""
        return training

    def with_offsets(self, training: Training) -> Training:
        """With a first estimate of whatever else is added to the readout."""
        return training

    def refit_history(self, training: Training, readout: Readout) -> tuple[Training, float]:
        """With its spike history a step nearer the best for this readout, and the gain of that."""
        return training, 0.0

    def system(self, training: Training, outputs: Sequence[Output]) -> System:
        """The trained system, which predicts the readout."""
        return training.system(outputs, self.name)

    def samples(self, training: Training, n_rows: int) -> list[RowSample]:
        """For each output, about `n_rows` rows that stand for all."""
        v, y = training.sample(n_rows)
        weights = training.sample_weights(n_rows)
        return [RowSample(v, own, weights=weights) for own in y.T]

    @abstractmethod
    def levels(self, training: Training, pilot: Pilot, layout: TermLayout) -> Levels:
        """Estimates the pilot's levels, along with a small polynomial, in the readout's units."""

    @abstractmethod
    def refit_levels(self, training: Training, readouts: Sequence[Readout]) -> Levels:
        """The training's levels, estimated again for these readouts."""

    def apply_levels(self, training: Training) -> Training:
        """For a trainer that takes the estimated levels as known: any left offset the readout."""
        return training

    @abstractmethod
    def best_constant(self, sample: RowSample) -> tuple[float, float]:
        """The best constant readout, and its loss for each row."""

    def misfit(self, mean_loss: float) -> float:
        """Twice the negative log-likelihood of a row, up to a constant."""
        return mean_loss

    def noise(self, loss: float, n_spare: float) -> float:
        """The dispersion, from a fit's summed loss and its rows less its parameters."""
        return 1.0

    def dispersion(self, sample: RowSample, readouts: Floats, dof: float) -> float:
        """By how much the sample scatters about its readouts more than the loss assumes."""
        return 1.0

    def nmse(self, loss: float, variation: float) -> float | None:
        """The training error that the summary gives."""
        return None

    def reported_factor(self, scale: float) -> float:
        """Takes a loss in inner units to the user's. A log loss is half the deviance."""
        return 0.5

    def unit_ridges(self, mean_loss: float, caution: float) -> tuple[float, float]:
        """The scale of a network's ridge: on polynomial units, and on sigmoids."""
        return 1e-4 + 10 * caution**2, 0.01 + 0.3 * caution


class SquaredLoss(Loss):
    """`(f - y)²`, with the noise's variance left to be estimated."""

    name = "squared"
    is_quadratic = True

    def levels(self, training: Training, pilot: Pilot, layout: TermLayout) -> Levels:
        return self.refit_levels(
            replace(training, levels=pilot.levels), pilot.fit(training.filters, layout).readouts
        )

    def refit_levels(self, training: Training, readouts: Sequence[Readout]) -> Levels:
        assert training.levels is not None
        return estimate_levels(training, training.levels, readouts)

    def apply_levels(self, training: Training) -> Training:
        return subtract_levels(training)

    def best_constant(self, sample: RowSample) -> tuple[float, float]:
        return sample.mean, float(
            np.mean(
                (sample.y - sample.mean) ** 2 * (1 if sample.weights is None else sample.weights)
            )
        )

    def misfit(self, mean_loss: float) -> float:
        # Below this error, a larger model has nothing left to explain.
        return float(np.log(mean_loss + 1e-14))

    def noise(self, loss: float, n_spare: float) -> float:
        return loss / n_spare if n_spare > 1e-6 else np.inf

    def nmse(self, loss: float, variation: float) -> float:
        return float(loss / variation) if variation > 0 else 0.0

    def reported_factor(self, scale: float) -> float:
        return scale**2

    def unit_ridges(self, mean_loss: float, caution: float) -> tuple[float, float]:
        # The noise is what the fit leaves, so an exact fit is not biased.
        return 10 * mean_loss, mean_loss
