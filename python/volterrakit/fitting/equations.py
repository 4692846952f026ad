"""The normal equations with the constant eliminated, which is how it escapes every penalty."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.statistics import Statistics


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """Sums of products of deviations from `means` and `output_means`, over `n_rows` rows.

    Without a constant the means are zero.
    """

    gram: Floats
    # One row, and one value, for each output.
    cross: Floats
    squares: Floats
    means: Floats
    output_means: Floats
    n_rows: int
    weight: float
    has_constant: bool

    @classmethod
    def of(cls, statistics: Statistics, has_constant: bool) -> Self:
        share = has_constant / (statistics.weight or 1)
        sums, output_sums = statistics.gram[0, 1:], statistics.cross[:, 0]
        means, output_means = share * sums, share * output_sums
        gram = linalg.less_outer(statistics.gram[1:, 1:].copy(), share, sums)
        cross = statistics.cross[:, 1:] - output_sums[:, None] * means
        squares = np.maximum(statistics.squares - (output_sums * output_means).real, 0)
        counts = statistics.n_rows, statistics.weight
        return cls(gram, cross, squares, means, output_means, *counts, has_constant)

    @cached_property
    def energies(self) -> Floats:
        """The summed square of each term, before its mean was taken out."""
        return (self.gram.diagonal() + self.weight * self.means**2).real

    def with_constant(self, coefs: Floats, output: int) -> Floats:
        """The best constant for these coefficients, followed by them."""
        return np.concatenate([[self.output_means[output] - self.means @ coefs], coefs])

    def least_squares(self, work: Work) -> tuple[Floats, Floats]:
        """Each output's coefficients and squared error. Dependent terms get a tiny ridge."""
        factor, _ = linalg.guarded_cholesky(self.gram, 1e-11 * self.energies + 1e-30, work)
        coefs = linalg.solve(factor, self.cross)
        errors = np.maximum(self.squares - np.sum(self.cross * coefs, axis=1), 1e-10 * self.squares)
        return np.column_stack([self.output_means - coefs @ self.means, coefs]), errors

    def residual(self, coefs: Floats, output: int) -> float:
        """The summed squared error of these coefficients."""
        return max(0.0, self.squares[output] - coefs @ (2 * self.cross[output] - self.gram @ coefs))
