"""The cross-validated error of a prior and its gradient, from statistics or in the dual."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.polynomial import linalg, packed
from volterrakit.polynomial.auto.prior import Family, Prior
from volterrakit.polynomial.layout import Order
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.statistics import Statistics, total_of
from volterrakit.polynomial.system import System, held_out_errors, without
from volterrakit.work import Work


class Validation(NamedTuple):
    # The summed squared error on each held-out fold.
    errors: Floats
    # Gives the gradient of their total in `prior.logs`.
    gradient: Callable[[], Floats]
    # Gives the residuals of each held-out fold, if the rows are in memory.
    residuals: Callable[[], list[Floats]] | None = None


class Unstable(ArithmeticError):
    """The prior is too extreme to be factorised."""


def factorise(matrix: Floats, work: Work) -> Floats:
    """The Cholesky factor, in place of `matrix`."""
    factor = linalg.cholesky(matrix, work, overwrite=True)
    if factor is None:
        raise Unstable
    return factor


@dataclass(frozen=True, eq=False)
class _PrimalFold:
    held: Statistics
    means: Floats
    output_means: Floats
    # From the other folds: the lower triangle of C = (G + 1e-10 diag G)⁻¹, and each output's θ₀ = Cb.
    inverse: Floats
    plain: Floats


class Primal:
    """For more rows than terms: `θ = Σ(Σ + C)⁻¹θ₀` costs one factorisation for each fold."""

    def __init__(
        self,
        family: Family,
        folds: list[Statistics],
        rows: list[tuple[Floats, Floats]] | None,
        has_constant: bool,
        work: Work,
    ) -> None:
        """`rows` are each fold's basis outputs and outputs, if they are in memory."""
        self.family, self.rows, self.work = family, rows, work
        total = total_of(folds)
        self.cost = total.size**3 / 6

        def prepare(fold: Statistics) -> _PrimalFold:
            system = System.of(without(total, fold), has_constant)
            energies = total.gram.diagonal()[1:]
            ridge = 1e-10 * np.maximum(energies, 1e-10 * np.median(energies) or 1)
            while (
                factor := linalg.cholesky(linalg.add_to_diagonal(system.gram, ridge), work)
            ) is None:
                ridge = 100 * ridge
            plain = np.array([linalg.solve(factor, cross) for cross in system.cross])
            inverse = linalg.invert_factored(factor, work)
            return _PrimalFold(fold, system.means, system.output_means, inverse, plain)

        self.folds = work.map(4 * self.cost, prepare, folds)

    def validate(self, prior: Prior, output: int) -> Validation:
        factors, orders = self.family.factors(prior), self.family.orders(prior)
        ends = np.cumsum([order.n_terms for order in orders])
        spans = [slice(end - order.n_terms, end) for order, end in zip(orders, ends, strict=True)]
        blocks = [_covariance(factors[order.degree], order, self.work) for order in orders]

        def on_fold(fold: _PrimalFold) -> tuple[float, Floats, Floats, Floats]:
            both = fold.inverse.copy()
            for span, block in zip(spans, blocks, strict=True):
                both[span, span] += block
            factor = factorise(both, self.work)
            weights = linalg.solve(factor, fold.plain[output])
            coefs = np.concatenate([b @ weights[s] for s, b in zip(spans, blocks, strict=True)])
            coefs = np.r_[fold.output_means[output] - fold.means @ coefs, coefs]
            error, slopes = held_out_errors(fold.held, coefs, output)
            adjoint = linalg.solve(
                factor, linalg.multiply_symmetric(fold.inverse, slopes[1:] - slopes[0] * fold.means)
            )
            return float(error), 2 * adjoint, weights, coefs

        results = self.work.map(self.cost, on_fold, self.folds)
        errors, adjoints, weights, coefs = map(np.array, zip(*results, strict=True))

        def residuals() -> list[Floats]:
            layout, pairs = (
                self.family.layout.keep(prior.scales),
                zip(coefs, self.rows or [], strict=True),
            )
            return [y[:, output] - Polynomial(layout, own).evaluate(v) for own, (v, y) in pairs]

        def gradient() -> Floats:
            # The error changes by `adjoint @ dΣ @ weights`.
            slopes = {
                order.degree: _factor_slope(
                    factors[order.degree], order.degree, adjoints[:, span], weights[:, span]
                )
                for order, span in zip(orders, spans, strict=True)
            }
            return self.family.chain(prior, slopes)

        return Validation(errors, gradient, residuals if self.rows else None)


def _covariance(factor: Floats, order: Order, work: Work) -> Floats:
    """The prior covariance of an order's coefficients, `T K^⊗q Tᵀ`."""
    power = _core.packed_power(factor, order.degree, work.threads)
    orderings = order.multiplicities
    power *= orderings
    power *= orderings[:, None]
    return power


def _factor_slope(factor: Floats, q: int, left: Floats, right: Floats) -> Floats:
    """The gradient in K of `Σ_folds ⟨left, K^⊗q right⟩`, both given as tensors' entries."""
    opened = packed.insertions(len(factor), q).T
    others = packed.substitute(right[:, opened], factor, q - 1)
    weighted = left[:, opened] * _core.multiplicities(len(factor), q - 1)
    return q * (weighted @ others.mT).sum(axis=0)


class DualSolver:
    """Solves `(gram + I) α + c = y` with `Σα = total`; without a constant, c is 0 and Σα free."""

    def __init__(self, gram: Floats, has_constant: bool, work: Work) -> None:
        """Overwrites `gram`."""
        self.factor = factorise(linalg.add_to_diagonal(gram, 1.0), work)
        self.ones = linalg.solve(self.factor, np.ones(len(gram))) if has_constant else None

    def solve(self, y: Floats, total: float = 0.0) -> tuple[Floats, float]:
        weights = linalg.solve(self.factor, y)
        if self.ones is None:
            return weights, 0.0
        constant = (weights.sum() - total) / self.ones.sum()
        return weights - constant * self.ones, constant


def dual_parts(
    family: Family, prior: Prior, v: Floats, work: Work
) -> dict[int, tuple[Floats, Floats]]:
    """For each order, `v K vᵀ` to the elementwise powers q - 1 and q."""
    factors, parts = family.factors(prior), {}
    for order in family.orders(prior):
        own = v[:, order.variables]
        base = linalg.multiply(own @ factors[order.degree], own.T, work)
        lower = np.ones(()) if order.degree == 1 else base
        for _ in range(order.degree - 2):
            lower = lower * base
        parts[order.degree] = lower, (base if order.degree == 1 else lower * base)
    return parts


class Dual:
    """For fewer rows than terms: the Gram matrix over rows is `Σ_q (v K_q vᵀ)^q`, elementwise."""

    def __init__(
        self,
        family: Family,
        v: Floats,
        y: Floats,
        folds: Sequence[slice],
        has_constant: bool,
        work: Work,
    ) -> None:
        self.family, self.v, self.y, self.folds = family, v, y, folds
        self.has_constant, self.work = has_constant, work

    def validate(self, prior: Prior, output: int) -> Validation:
        parts, y = dual_parts(self.family, prior, self.v, self.work), self.y[:, output]
        gram = np.zeros((len(y), len(y)))
        for _, power in parts.values():
            gram += power

        def on_fold(held: slice) -> tuple[float, Floats, Floats]:
            sides = [slice(held.start), slice(held.stop, None)]
            rest = np.block([[gram[a, b] for b in sides] for a in sides])
            solver, kept = (
                DualSolver(rest, self.has_constant, self.work),
                np.delete(np.arange(len(y)), held),
            )
            weights, adjoint = np.zeros((2, len(y)))
            weights[kept], constant = solver.solve(y[kept])
            residual = y[held] - gram[held] @ weights - constant
            adjoint[kept], adjoint[held] = (
                solver.solve((residual @ gram[held])[kept], residual.sum())[0],
                -residual,
            )
            return float(residual @ residual), 2 * adjoint, weights

        results = self.work.map(len(y) ** 3 / 12, on_fold, self.folds)
        errors, adjoints, weights = map(np.array, zip(*results, strict=True))

        def gradient() -> Floats:
            # The error changes by `adjoint @ d(gram) @ weights`.
            outer, slopes = adjoints.T @ weights, {}
            for order in self.family.orders(prior):
                own, lower = self.v[:, order.variables], parts[order.degree][0]
                slopes[order.degree] = (
                    order.degree * own.T @ linalg.multiply(outer * lower, own, self.work)
                )
            return self.family.chain(prior, slopes)

        held_out = [-adjoint[held] / 2 for adjoint, held in zip(adjoints, self.folds, strict=True)]
        return Validation(errors, gradient, lambda: held_out)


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

        def on_fold(index: int) -> tuple[float, Floats]:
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
            return float(error), 2 * adjoint * precisions * coefs[kept]

        results = self.work.map(len(kept) ** 3 / 6, on_fold, range(len(self.folds)))
        errors, slopes = map(np.array, zip(*results, strict=True))
        by_order = [slopes[:, degrees == q].sum() for q in prior.scales]
        return Validation(errors, lambda: np.array([0, 0, *by_order]))
