"""Ridge fits from each fold's sums, with their strengths found by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.statistics import NormalEquations, Statistics, total_of
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.terms import TermLayout

# Ridges are powers of 10, relative to the mean energy of each order's terms.
WEAKEST, FIRST, STRONGEST = -11, -3, 1
# In the log of the error.
LEAST_STEP_GAIN = 1e-4


class Scores(NamedTuple):
    """The first two axes are the folds and the outputs."""

    # The summed squared error on the held-out fold, and its gradient in the log of each ridge.
    errors: Floats
    gradients: Floats
    # The fit to the other folds: a constant, then the terms.
    thetas: Floats


class RidgeFolds:
    def __init__(self, folds: Sequence[Statistics], has_constant: bool, work: Work) -> None:
        self.held = folds
        self.whole = total_of(folds)
        self.work = work

        def without(fold: Statistics | None) -> NormalEquations:
            return NormalEquations.of(self.whole - fold if fold else self.whole, has_constant)

        self.total, *self.fitted = work.map(50 * self.whole.gram.size, without, [None, *folds])

    def scores(self, ridges: Floats, outputs: slice = slice(None), share: float = 1e-14) -> Scores:
        """A term whose ridge is infinite is left out. Each also gets this share of its energy."""
        indexes = np.flatnonzero(ridges < np.inf)
        # Terms ascend by order, so those that are kept usually come first.
        end = indexes[-1] + 1
        is_leading = indexes[-1] < len(indexes)
        kept: Any = slice(end) if is_leading else indexes
        ridge = ridges[kept]

        def on_fold(index: int) -> tuple[Floats, Floats, Floats]:
            equations = self.fitted[index]
            held = self.held[index]
            loaded = ridge + share * equations.energies[kept]
            gram = equations.gram
            gram = gram[kept, kept] if is_leading else gram.take(kept, 0).take(kept, 1)
            factor, _ = linalg.guarded_cholesky(gram, loaded, self.work)
            coefs = linalg.solve(factor, equations.cross[outputs, kept])
            means = equations.means[kept]
            thetas = np.zeros((len(coefs), held.size), coefs.dtype)
            thetas[:, 0] = equations.output_means[outputs] - coefs @ means
            thetas[:, 1:][:, kept] = coefs
            used = thetas[:, : 1 + end]
            cross = held.cross[outputs, : 1 + end]
            in_thetas = (used.conj() @ held.gram[: 1 + end, : 1 + end]).conj() - cross
            errors = held.squares[outputs] + np.vecdot(used, in_thetas - cross).real
            # By implicit differentiation, dθ = -(XᵀX + Λ)⁻¹ dΛ θ.
            adjoint = linalg.solve(factor, in_thetas[:, 1:][:, kept] - in_thetas[:, :1] * means)
            in_ridges = np.zeros((len(coefs), held.size - 1))
            in_ridges[:, kept] = (-2 * adjoint.conj() * ridge * coefs).real
            return errors, in_ridges, thetas

        # A complex product takes four real ones.
        cost = len(ridge) ** 3 / 6 * (self.total.gram.itemsize / 8) ** 2
        results = self.work.map(cost, on_fold, range(len(self.held)))
        return Scores(*map(np.array, zip(*results, strict=True)))


@dataclass(frozen=True, eq=False)
class RidgeFit:
    readouts: list[Polynomial]
    # The summed squared error on held-out rows, and that of the output's mean.
    errors: Floats
    variations: Floats


def ridge_fit(folds: Sequence[Statistics], layout: TermLayout, work: Work) -> RidgeFit:
    """The lowest order is also tried alone, since the higher ones may be dropped in the end."""
    validator = RidgeFolds(folds, True, work)
    total = validator.total
    tried = {}
    means = [total.energies[o.span.start - 1 : o.span.stop - 1].mean() for o in layout.orders]
    energies = np.repeat(means, [order.n_terms for order in layout.orders])

    def error(size: int, power: int) -> tuple[float, float]:
        """The summed logs of the outputs' errors, and their slope in the log of the ridge."""
        ridges = np.where(np.arange(len(energies)) < size, 10.0**power * energies + 1e-100, np.inf)
        scores = validator.scores(ridges)
        errors = np.maximum(scores.errors.sum(axis=0), 1e-13 * total.squares + 1e-300)
        tried[size, power] = errors
        slope = np.sum(scores.gradients.sum(axis=(0, 2)) / errors)
        return float(np.log(errors).sum()), float(slope)

    for size in {layout.orders[0].n_terms, layout.n_terms}:
        power = FIRST
        least, slope = error(size, FIRST)
        # Strong ridges differ more in their effect than weak ones, so steps up are shorter.
        step, leverage = (1, -9) if slope < 0 else (-2, 1)
        # To first order the error is linear in the ridge, so a step gains `leverage * slope`.
        while WEAKEST <= power + step <= STRONGEST and leverage * slope > LEAST_STEP_GAIN:
            power += step
            last = least
            least, slope = error(size, power)
            if not least < last - LEAST_STEP_GAIN:
                break

    @cache
    def solved(size: int, power: int) -> Floats:
        ridge = 10.0**power * energies[:size] + 1e-100
        factor, _ = linalg.guarded_cholesky(total.gram[:size, :size], ridge, work)
        coefs = np.zeros((len(total.cross), 1 + layout.n_terms))
        coefs[:, 1 : 1 + size] = linalg.solve(factor, total.cross[:, :size])
        coefs[:, 0] = total.output_means - coefs[:, 1:] @ total.means
        return coefs

    keys = list(tried)
    table = np.array(list(tried.values()))
    best = table.argmin(axis=0)
    readouts = [Polynomial(layout, solved(*keys[key])[output]) for output, key in enumerate(best)]
    return RidgeFit(readouts, table.min(axis=0), total.squares)
