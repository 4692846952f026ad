"""A penalty is a quadratic form over a model's coefficients, or a rule that selects its terms."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.bases.basis import Basis
from volterrakit.fitting.statistics import NormalEquations
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout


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
