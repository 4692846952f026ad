"""Cross-validating a prior over the rows, for fewer rows than terms."""

from collections.abc import Sequence

import numpy as np

from volterrakit.arguments import Floats
from volterrakit.polynomial import linalg
from volterrakit.polynomial.auto.prior import Family, Prior
from volterrakit.polynomial.auto.validation import Validation, factorise
from volterrakit.work import Work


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
            solver = DualSolver(rest, self.has_constant, self.work)
            kept = np.delete(np.arange(len(y)), held)
            weights, adjoint = np.zeros((2, len(y)))
            weights[kept], constant = solver.solve(y[kept])
            residual = y[held] - gram[held] @ weights - constant
            adjoint[kept] = solver.solve((residual @ gram[held])[kept], residual.sum())[0]
            adjoint[held] = -residual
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
        return Validation(errors, gradient, np.array(list(map(np.sum, held_out))), lambda: held_out)
