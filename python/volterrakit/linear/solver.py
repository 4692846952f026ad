"""The kinds of penalty, and what the linear trainer asks of the code that fits under each.

A penalty is a quadratic form over a model's coefficients, or a rule that selects its terms.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from volterrakit.base import linalg
from volterrakit.base.arguments import MAX_DENSE_TERMS, MAX_TERMS, Floats
from volterrakit.base.work import Work
from volterrakit.bases.basis import Basis
from volterrakit.fitting.loss import Loss
from volterrakit.fitting.options import Options
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import NormalEquations
from volterrakit.fitting.sums import gather_statistics
from volterrakit.fitting.training import Training
from volterrakit.linear.model import Choice, LinearModel, Problem
from volterrakit.linear.windows import ChosenWindows, WindowSolver
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout

# Without a closed form, every step sums a matrix over the terms, so there can be only this many.
MAX_NEWTON_TERMS = 3000


@dataclass(frozen=True, eq=False)
class Factored:
    """`factor` is the Cholesky factor of the Gram matrix of the `kept` terms, times `scales`."""

    factor: Floats
    kept: NDArray[np.intp]
    scales: Floats
    # The condition number, or a bound on it if that is low.
    condition: float
    # What was done about a singular problem, for the summary and for a warning.
    remedy: str = ""
    warning: str = ""

    def solve(self, cross: Floats) -> Floats:
        coefs = np.zeros(len(cross))
        coefs[self.kept] = self.scales * linalg.solve(self.factor, self.scales * cross[self.kept])
        return coefs


class Penalty:
    # How messages name a fit with this penalty.
    phrase: ClassVar[str]

    def check(self, layout: TermLayout, bases: tuple[Basis, ...], work: Work) -> None:
        """Refuses a model that it cannot apply to."""


class QuadraticPenalty(Penalty, ABC):
    """Adds `strength · θᵀ P θ` to the mean loss. `QuadraticSolver` fits under it."""

    # A number; or "gcv" or "cv", which say how to choose it.
    strength: float | str
    # What the summary calls it.
    name: str

    @abstractmethod
    def matrix(self, layout: TermLayout, filters: InputFilters, work: Work) -> Floats:
        """P, over the inner coefficients without the constant."""


class TermSelection(Penalty, ABC):
    """Keeps some terms, and leaves those free. `SubsetSolver` fits under it."""

    @abstractmethod
    def least_rows(self, layout: TermLayout) -> int:
        """The rows that it needs, beside one for a constant."""

    @abstractmethod
    def select(
        self, equations: NormalEquations, layout: TermLayout, on_taps: bool, work: Work
    ) -> Factored: ...


class Solver(ABC):
    # Whether it is a textbook estimator, which automatic settings leave as it is.
    is_plain = True
    # The folds that `solve` needs.
    n_folds = 1

    def most_terms(self, loss: Loss) -> int:
        return MAX_DENSE_TERMS if loss.is_quadratic else MAX_NEWTON_TERMS

    def check_rows(self, model: LinearModel, n_rows: int) -> None:  # noqa: B027
        """Refuses too few rows."""

    def check_resumable(self, model: LinearModel) -> None:  # noqa: B027
        """Refuses a model that `solve` cannot fit from sums alone."""

    def problem(self, model: LinearModel, training: Training) -> Problem:
        """With the sums that `solve` needs."""
        self.check_rows(model, training.n_rows)
        row_sets = training.folds.held if self.n_folds > 1 else [training.runs]
        return Problem.of(model, training, gather_statistics(training, model.layout, row_sets))

    @abstractmethod
    def solve(self, problem: Problem) -> list[Any]:
        """The fit of each output under the squared loss."""

    @abstractmethod
    def for_windows(
        self, model: LinearModel, training: Training, trials: Sequence[Training]
    ) -> Iterable[WindowSolver]:
        """For each output, with a penalty that suits a fit to each of the `trials` by itself."""


class PolynomialSolver(Solver):
    """It can also settle its penalty beforehand, as a `Choice`, which serves any loss."""

    def __init__(self, penalty: Penalty) -> None:
        self.penalty = penalty

    def check(self, model: LinearModel, options: Options, work: Work) -> None:
        """Refuses what can be refused before any sample is read."""
        loss = options.loss
        other = "penalty='auto', " if model.layout.n_terms <= MAX_TERMS else ""
        phrase = self.penalty.phrase
        if not loss.is_quadratic:
            phrase = f"for the {loss.name} loss {phrase}"
        model.layout.check_size(options.bases, self.most_terms(loss), phrase, other)
        self.penalty.check(model.layout, options.bases, work)

    @abstractmethod
    def choose(self, model: LinearModel, training: Training, sample: Sample, loss: Loss) -> Choice:
        """Tuned on the sample of one output."""

    @abstractmethod
    def choose_for_windows(
        self, model: LinearModel, training: Training, trials: Sequence[Training], output: int
    ) -> Choice: ...

    def for_windows(
        self, model: LinearModel, training: Training, trials: Sequence[Training]
    ) -> Iterable[WindowSolver]:
        for output in range(training.samples.n_outputs):
            choice = self.choose_for_windows(model, training, trials, output)
            yield ChosenWindows(model, training, trials, choice, output)
