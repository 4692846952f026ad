"""Cross-validating a prior over the rows, for fewer rows than terms."""

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.folds import cut_folds
from volterrakit.linear.auto.prior import Prior, PriorFamily
from volterrakit.linear.auto.validation import Validation, factor_or_reject
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs


class DualSolver:
    """Solves `(gram + I) α + c = y` with `Σα = total`; without a constant, c is 0 and Σα free."""

    def __init__(self, gram: Floats, has_constant: bool, work: Work) -> None:
        """Overwrites `gram`."""
        self.factor = factor_or_reject(linalg.add_to_diagonal(gram, 1.0), work)
        self.ones = linalg.solve(self.factor, np.ones(len(gram))) if has_constant else None

    def solve(self, y: Floats, total: float = 0.0) -> tuple[Floats, float]:
        weights = linalg.solve(self.factor, y)
        if self.ones is None:
            return weights, 0.0
        constant = (weights.sum() - total) / self.ones.sum()
        return weights - constant * self.ones, constant


def dual_parts(
    family: PriorFamily, prior: Prior, v: Floats, work: Work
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
        family: PriorFamily,
        v: Floats,
        y: Floats,
        has_constant: bool,
        work: Work,
    ) -> None:
        self.family, self.v, self.y, self.folds = family, v, y, cut_folds(rows.as_runs([0, len(y)]))
        self.has_constant, self.work = has_constant, work

    def validate(self, prior: Prior, output: int) -> Validation:
        parts, y = dual_parts(self.family, prior, self.v, self.work), self.y[:, output]
        gram = np.zeros((len(y), len(y)))
        for _, power in parts.values():
            gram += power

        def on_fold(others: Runs, own: Runs) -> tuple[float, Floats, Floats]:
            held, kept = slice(*own[0]), rows.indices(others)
            sides = [slice(*run) for run in others]
            rest = np.block([[gram[a, b] for b in sides] for a in sides])
            solver = DualSolver(rest, self.has_constant, self.work)
            weights, adjoint = np.zeros((2, len(y)))
            weights[kept], constant = solver.solve(y[kept])
            residual = y[held] - gram[held] @ weights - constant
            adjoint[kept] = solver.solve((residual @ gram[held])[kept], residual.sum())[0]
            adjoint[held] = -residual
            return float(residual @ residual), 2 * adjoint, weights

        results = self.folds.each(on_fold, self.work, len(y) ** 3 / 12)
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

        held_out = [
            -a[slice(*own[0])] / 2 for a, own in zip(adjoints, self.folds.held, strict=True)
        ]
        return Validation(errors, gradient, np.array(list(map(np.sum, held_out))), lambda: held_out)
