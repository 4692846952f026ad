"""Cross-validating a prior from the statistics of each fold, for more rows than terms."""

import numpy as np

from volterrakit import _core
from volterrakit.base import linalg, packed
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.folds import folds_of_sums
from volterrakit.fitting.statistics import Statistics, total_of
from volterrakit.linear.auto.prior import Prior, PriorFamily
from volterrakit.linear.auto.validation import Validation, factor_or_reject
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.terms import Order

# Folds are alike if the eigenvalues of one's Gram matrix relative to their mean's have a variance
# below this, which is 5% squared.
ALIKE = 0.0025


class Primal:
    """With `C = (G + 1e-10 diag G)⁻¹` and `θ₀ = Cb` from the other folds, `θ = Σ(Σ + C)⁻¹θ₀`.

    That costs one factorisation for each fold. On a long, steady record the folds' C are alike,
    and one serves them all. Each fold keeps its own θ₀, so no held-out output reaches its fit.
    """

    def __init__(
        self,
        family: PriorFamily,
        folds: list[Statistics],
        rows: list[tuple[Floats, Floats]] | None,
        has_constant: bool,
        work: Work,
    ) -> None:
        """`rows` are each fold's basis outputs and outputs, if they are in memory."""
        self.family, self.folds, self.rows, self.work = family, folds, rows, work
        total = total_of(folds)
        self.cost = total.size**3 / 6
        energies = total.gram.diagonal()[1:]
        ridge = 1e-10 * np.maximum(energies, 1e-10 * np.median(energies) or 1)

        def prepare(statistics: Statistics) -> tuple[Floats, ...]:
            equations = NormalEquations.of(statistics, has_constant)
            factor, _ = linalg.guarded_cholesky(equations.gram, ridge, work)
            plain = linalg.solve(factor, equations.cross)
            return factor, plain, equations.means, equations.output_means

        prepared = folds_of_sums(folds).each(lambda others, _: prepare(others), work, self.cost)
        factors, *others = zip(*prepared, strict=True)
        self.plain, self.means, self.output_means = map(np.array, others)
        # The folds that each C serves.
        self.groups = [[index] for index in range(len(folds))]
        if total.n_rows > total.size / ALIKE / 4:
            common = prepare(total)[0] * np.sqrt(1 - 1 / len(folds))
            # A log-determinant falls short of the mean's by half the summed variance.
            shortfall = np.mean([np.log(common.diagonal() / own.diagonal()) for own in factors])
            if 4 * shortfall < ALIKE:
                factors, self.groups = (common,), [list(range(len(folds)))]
        self.inverses = work.map(2 * self.cost, lambda f: linalg.invert_factored(f, work), factors)

    def validate(self, prior: Prior, output: int) -> Validation:
        factors, orders = self.family.factors(prior), self.family.orders(prior)
        ends = np.cumsum([order.n_terms for order in orders])
        spans = [slice(end - order.n_terms, end) for order, end in zip(orders, ends, strict=True)]
        blocks = [_covariance(factors[order.degree], order, self.work) for order in orders]

        def on_group(index: int) -> tuple[Floats, ...]:
            group, both = self.groups[index], self.inverses[index].copy()
            for span, block in zip(spans, blocks, strict=True):
                both[span, span] += block
            factor, means = factor_or_reject(both, self.work), self.means[group]
            weights = linalg.solve(factor, self.plain[group, output])
            coefs = np.hstack([weights[:, s] @ b for s, b in zip(spans, blocks, strict=True)])
            constants = self.output_means[group, output] - np.sum(means * coefs, axis=1)
            coefs = np.column_stack([constants, coefs])
            held = [self.folds[k].errors(c, output) for k, c in zip(group, coefs, strict=True)]
            errors, slopes = map(np.array, zip(*held, strict=True))
            pulled = linalg.multiply_symmetric(
                self.inverses[index], slopes[:, 1:] - slopes[:, :1] * means
            )
            return errors, -slopes[:, 0], 2 * linalg.solve(factor, pulled), weights, coefs

        results = self.work.map(self.cost, on_group, range(len(self.groups)))
        errors, sums, adjoints, weights, coefs = map(np.concatenate, zip(*results, strict=True))

        def residuals() -> list[Floats]:
            layout = self.family.layout.keep(prior.scales)
            pairs = zip(coefs, self.rows or [], strict=True)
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

        return Validation(errors, gradient, sums, residuals if self.rows else None)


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
