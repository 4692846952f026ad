"""Cross-validating the scales of a prior whose shape is fixed."""

import numpy as np
from numpy.typing import NDArray

from volterrakit.arguments import Floats
from volterrakit.polynomial import linalg
from volterrakit.polynomial.auto.prior import Prior
from volterrakit.polynomial.auto.validation import Validation, factorise
from volterrakit.polynomial.statistics import Statistics, total_of
from volterrakit.polynomial.system import System, held_out_errors, without
from volterrakit.work import Work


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
        total = total_of(folds)
        self.systems = [System.of(without(total, fold), has_constant) for fold in folds]

    def validate(self, prior: Prior, output: int) -> Validation:
        kept = np.flatnonzero(np.isin(self.degrees, list(prior.scales)))
        degrees = self.degrees[kept]
        precisions = np.array([self.base.scales[q] / prior.scales[q] for q in degrees.tolist()])

        def on_fold(index: int) -> tuple[float, float, Floats]:
            system, coefs = self.systems[index], np.zeros(len(self.degrees))
            # The unknowns ascend by order, so the kept ones are usually a leading block.
            leading = not len(kept) or kept[-1] == len(kept) - 1
            gram = (
                system.gram[: len(kept), : len(kept)].copy()
                if leading
                else system.gram[np.ix_(kept, kept)]
            )
            factor = factorise(linalg.add_to_diagonal(gram, precisions), self.work)
            coefs[kept] = linalg.solve(factor, system.cross[output, kept])
            error, slopes = held_out_errors(
                self.folds[index], system.with_constant(coefs, output), output
            )
            adjoint = linalg.solve(factor, (slopes[1:] - slopes[0] * system.means)[kept])
            return float(error), -slopes[0], 2 * adjoint * precisions * coefs[kept]

        results = self.work.map(len(kept) ** 3 / 6, on_fold, range(len(self.folds)))
        errors, sums, slopes = map(np.array, zip(*results, strict=True))
        by_order = [slopes[:, degrees == q].sum() for q in prior.scales]
        return Validation(errors, lambda: np.array([0, 0, *by_order]), sums)
