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
            coefs = linalg.solve(factor, equations.cross[outputs, kept])
            means = equations.means[kept]
            thetas = np.zeros((len(coefs), held.size), coefs.dtype)
            thetas[:, 0] = equations.output_means[outputs] - coefs @ means
            thetas[:, 1:][:, kept] = coefs
            used = thetas[:, : 1 + end]
            cross = held.cross[outputs, : 1 + end]
            gradients = (used.conj() @ held.gram[: 1 + end, : 1 + end]).conj() - cross
            errors = held.squares[outputs] + np.vecdot(used, gradients - cross).real
            # By implicit differentiation, dθ = -(XᵀX + Λ)⁻¹ dΛ θ.
            adjoint = linalg.solve(factor, gradients[:, 1:][:, kept] - gradients[:, :1] * means)
            slopes = np.zeros((len(coefs), held.size - 1))
            slopes[:, kept] = (-2 * adjoint.conj() * ridge * coefs).real
            return errors, slopes, thetas

        results = self.work.map(len(ridge) ** 3 / 6, on_fold, range(len(self.held)))
        return Scores(*map(np.array, zip(*results, strict=True)))
