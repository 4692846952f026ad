"""The normal equations with the constant eliminated, which is how it escapes every penalty."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from volterrakit.arguments import Floats
from volterrakit.polynomial.statistics import Statistics


@dataclass(frozen=True, eq=False)
class System:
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
    has_constant: bool

    @classmethod
    def of(cls, statistics: Statistics, has_constant: bool) -> Self:
        sums, size = statistics.matrix[0, 1:], statistics.size - 1
        means = sums / max(statistics.n_rows, 1) * has_constant
        centred: Any = np.outer(-means, sums)
        centred += statistics.matrix[1:, 1:]
        gram, cross = centred[:size, :size], centred[size:, :size]
        squares = centred.diagonal()[size:].clip(0)
        return cls(
            gram, cross, squares, means[:size], means[size:], statistics.n_rows, has_constant
        )

    @property
    def energies(self) -> Floats:
        """The summed square of each term, before its mean was taken out."""
        return self.gram.diagonal() + self.n_rows * self.means**2

    def with_constant(self, coefs: Floats, output: int) -> Floats:
        """The best constant for these coefficients, followed by them."""
        return np.concatenate([[self.output_means[output] - self.means @ coefs], coefs])

    def residual(self, coefs: Floats, output: int) -> float:
        """The summed squared error of these coefficients."""
        return max(0.0, self.squares[output] - coefs @ (2 * self.cross[output] - self.gram @ coefs))


def held_out_errors(held: Statistics, coefs: Floats, output: int) -> tuple[Floats, Floats]:
    """The summed squared error on other rows, and half its gradient; `coefs` may be a stack."""
    slopes = coefs @ held.gram - held.cross[output]
    return held.squares[output] + np.sum(coefs * (slopes - held.cross[output]), axis=-1), slopes


def without(total: Statistics, fold: Statistics) -> Statistics:
    return Statistics(total.matrix - fold.matrix, total.n_outputs)
