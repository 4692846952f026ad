"""Cross-validating the scales of a prior whose shape is fixed."""

import numpy as np
from numpy.typing import NDArray

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.folds import folds_of_sums
from volterrakit.fitting.statistics import Statistics
from volterrakit.linear.auto.prior import Prior
from volterrakit.linear.auto.validation import Validation, factor_or_reject


class Rescaled:
    """For unknowns that are independent with unit variance under `base`: only the scales vary."""

    def __init__(
        self,
        base: Prior,
        degrees: NDArray[np.intp],
        folds: list[Statistics],
        has_constant: bool,
        work: Work,
    ) -> None:
        self.base, self.degrees, self.folds, self.work = base, degrees, folds, work
        self.all_equations = folds_of_sums(folds).each(
            lambda others, _: NormalEquations.of(others, has_constant), work
        )

    def validate(self, prior: Prior, output: int) -> Validation:
        kept = np.flatnonzero(np.isin(self.degrees, list(prior.scales)))
        degrees = self.degrees[kept]
        precisions = np.array([self.base.scales[q] / prior.scales[q] for q in degrees.tolist()])

        def on_fold(index: int) -> tuple[float, float, Floats]:
            equations, coefs = self.all_equations[index], np.zeros(len(self.degrees))
            # The unknowns ascend by order, so the kept ones are usually a leading block.
            leading = not len(kept) or kept[-1] == len(kept) - 1
            gram = (
                equations.gram[: len(kept), : len(kept)].copy()
                if leading
                else equations.gram[np.ix_(kept, kept)]
            )
            factor = factor_or_reject(linalg.add_to_diagonal(gram, precisions), self.work)
            coefs[kept] = linalg.solve(factor, equations.cross[output, kept])
            error, slopes = self.folds[index].errors(equations.with_constant(coefs, output), output)
            adjoint = linalg.solve(factor, (slopes[1:] - slopes[0] * equations.means)[kept])
            return float(error), -slopes[0], 2 * adjoint * precisions * coefs[kept]

        results = self.work.map(len(kept) ** 3 / 6, on_fold, range(len(self.folds)))
        errors, sums, slopes = map(np.array, zip(*results, strict=True))
        by_order = [slopes[:, degrees == q].sum() for q in prior.scales]
        return Validation(errors, lambda: np.array([0, 0, *by_order]), sums)
