"""Whether a fit on eigenterms leaves signal. A rough kernel may show in none of the smooth ones."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import factorial

import numpy as np

from volterrakit.base import packed
from volterrakit.base.arguments import Floats
from volterrakit.base.limits import MAX_DENSE_TERMS
from volterrakit.base.work import Work
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.level_search import subtract_levels
from volterrakit.fitting.routes import FILLING_COST
from volterrakit.fitting.statistics import Statistics, least_cost, total_of
from volterrakit.fitting.sums import UnknownSums, gather_statistics
from volterrakit.fitting.training import Training
from volterrakit.linear.penalty import LinearModel
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import ScaledTerms

# In standard deviations of a statistic without signal: for the F test, and for its quick look.
SURE, WORTH_A_TEST = 5.0, 2.5
# A gradient takes as long as this many multiply-adds for each row and term.
SLOPE_COST = 12


@dataclass(frozen=True, eq=False)
class Leftovers:
    """`layout` is the part of the model's that may be fitted, and `folds` are of the whole."""

    model: LinearModel
    layout: TermLayout
    folds: list[Statistics] | None
    training: Training | None
    # The second moments of the basis outputs.
    moments: Floats
    n_rows: int
    work: Work

    @property
    def can_be_tested(self) -> bool:
        return self.layout.n_terms <= min(MAX_DENSE_TERMS, self.n_rows / 1.5)

    @cached_property
    def sums(self) -> Statistics:
        if self.folds is not None:
            terms = self.model.layout.positions(self.layout.degrees)
            return total_of(self.folds).take(terms, range(self.folds[0].n_outputs))
        assert self.training is not None
        return gather_statistics(self.training, self.layout, [self.training.runs])[0]

    @cached_property
    def least_errors(self) -> Floats:
        return NormalEquations.of(self.sums, self.model.has_constant).least_squares(self.work)[1]

    def may_hold_signal(self, coefs: Floats, output: int) -> bool:
        """A score test, which needs no matrix over the terms.

        Products of whitened Gaussian variables are uncorrelated, so their squared correlations with
        the errors add up to about what least squares would gain. Heavy tails only raise that sum.
        """
        error, slopes = self._slopes(coefs, output)
        gain = 0.0
        for order in self.layout.orders:
            powers, axes = np.linalg.eigh(self.moments[np.ix_(order.variables, order.variables)])
            whitening = axes / np.sqrt(np.maximum(powers, 0) + 1e-12 * powers[-1] + 1e-300)
            whitened = packed.substitute(slopes[order.span], whitening, order.degree)
            gain += whitened**2 @ order.multiplicities / factorial(order.degree)
        n_terms = self.layout.n_terms
        return not gain < error * (n_terms + WORTH_A_TEST * np.sqrt(2 * n_terms))

    @property
    def _sums_are_cheaper(self) -> bool:
        assert self.training is not None
        n_terms = self.layout.n_terms
        cost = least_cost(self.training, self.layout, self.n_rows) + FILLING_COST * n_terms**2
        return cost < SLOPE_COST * self.n_rows * n_terms

    def _slopes(self, coefs: Floats, output: int) -> tuple[Floats, Floats]:
        if self.folds is not None or "sums" in vars(self) or self._sums_are_cheaper:
            return self.sums.errors(coefs, output)
        assert self.training is not None
        sums, training = UnknownSums(ScaledTerms.every(self.layout)), subtract_levels(self.training)
        job = partial(sums.slopes, coefs[None], False)
        (found,) = sums.over_rows(job, training, output, [training.runs], 4 * len(coefs))
        return found.losses[0], found.gradients[0]

    def excess(self, error: float, n_fitted: int, output: int) -> float:
        """The F test: by how much a held-out error passes that of all terms, in units of luck."""
        n_rows, n_terms = self.sums.n_rows, self.layout.n_terms
        spare = max(n_rows - n_terms, 1)
        luck = SURE * np.sqrt(2 * n_terms * n_rows / spare) + 3 * n_fitted
        return float((error * spare / self.least_errors[output] - n_rows) / luck)
