"""Cross-validating a ridge on each term, from the sums of each fold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.statistics import Statistics, total_of


class Scores(NamedTuple):
    """The first two axes are the folds and the outputs."""

    # The summed squared error on the held-out fold, and its gradient in the log of each ridge.
    errors: Floats
    slopes: Floats
    # The fit to the other folds: a constant, then the terms.
    thetas: Floats


class RidgeFolds:
    def __init__(self, folds: Sequence[Statistics], has_constant: bool, work: Work) -> None:
        self.held, self.whole, self.work = folds, total_of(folds), work

        def without(fold: Statistics | None) -> NormalEquations:
            return NormalEquations.of(self.whole - fold if fold else self.whole, has_constant)

        self.total, *self.fitted = work.map(50 * self.whole.gram.size, without, [None, *folds])

    def scores(self, ridges: Floats, outputs: slice = slice(None)) -> Scores:
        """A term whose ridge is infinite is left out."""
        indexes = np.flatnonzero(ridges < np.inf)
        # Terms ascend by order, so those that are kept usually come first.
        end, is_leading = indexes[-1] + 1, indexes[-1] < len(indexes)
        kept: Any = slice(end) if is_leading else indexes
        block, ridge = (kept, kept) if is_leading else np.ix_(kept, kept), ridges[kept]

        def on_fold(index: int) -> tuple[Floats, Floats, Floats]:
            equations, held = self.fitted[index], self.held[index]
            loaded = ridge + 1e-14 * equations.energies[kept]
            factor, _ = linalg.guarded_cholesky(equations.gram[block], loaded, self.work)
            coefs, means = (
                linalg.solve(factor, equations.cross[outputs, kept]),
                equations.means[kept],
            )
            slopes, thetas = np.zeros((2, len(coefs), held.size))
            thetas[:, 0], thetas[:, 1:][:, kept] = (
                equations.output_means[outputs] - coefs @ means,
                coefs,
            )
            used, cross = thetas[:, : 1 + end], held.cross[outputs, : 1 + end]
            pulls = used @ held.gram[: 1 + end, : 1 + end] - cross
            # By implicit differentiation, dθ = -(XᵀX + Λ)⁻¹ dΛ θ.
            adjoint = linalg.solve(factor, pulls[:, 1:][:, kept] - pulls[:, :1] * means)
            slopes[:, kept] = -2 * adjoint * ridge * coefs
            return held.squares[outputs] + np.vecdot(used, pulls - cross), slopes[:, :-1], thetas

        results = self.work.map(len(ridge) ** 3 / 6, on_fold, range(len(self.held)))
        return Scores(*map(np.array, zip(*results, strict=True)))
