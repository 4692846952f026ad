"""The normal equations with the constant eliminated, which is how it escapes every penalty."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from volterrakit.base.arguments import Floats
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
        sums, size = statistics.matrix[0, 1:], statistics.size - 1
        means = sums / (statistics.weight or 1) * has_constant
        centred: Any = np.outer(-means, sums)
        centred += statistics.matrix[1:, 1:]
        gram, cross = centred[:size, :size], centred[size:, :size]
        squares = centred.diagonal()[size:].clip(0)
        return cls(
            gram,
            cross,
            squares,
            means[:size],
            means[size:],
            statistics.n_rows,
            statistics.weight,
            has_constant,
        )

    @property
    def energies(self) -> Floats:
        """The summed square of each term, before its mean was taken out."""
        return self.gram.diagonal() + self.weight * self.means**2

    def with_constant(self, coefs: Floats, output: int) -> Floats:
        """The best constant for these coefficients, followed by them."""
        return np.concatenate([[self.output_means[output] - self.means @ coefs], coefs])

    def residual(self, coefs: Floats, output: int) -> float:
        """The summed squared error of these coefficients."""
        return max(0.0, self.squares[output] - coefs @ (2 * self.cross[output] - self.gram @ coefs))
