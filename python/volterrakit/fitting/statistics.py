"""Sums that add up across blocks, folds, threads and machines, and their normal equations."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.system.output import as_shares


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sums over some rows, in inner units. X is `[1, terms]`. If it is complex, ᵀ conjugates."""

    # XᵀX; Xᵀy, with a row for each output; and each yᵀy.
    gram: Floats
    cross: Floats
    squares: Floats
    # The rows, less any that were spent on the output's levels.
    n_rows: int

    @classmethod
    def of(cls, matrix: Floats, n_outputs: int, n_rows: int) -> Self:
        """From the Gram matrix of `[1, terms, outputs]`."""
        size = len(matrix) - n_outputs
        return cls(matrix[:size, :size], matrix[size:, :size], matrix.diagonal()[size:], n_rows)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Self) -> Self:
        return type(self)(*map(operator.sub, vars(self).values(), vars(other).values()))

    @property
    def weight(self) -> float:
        """The summed weight of the rows. Without weights it is their number."""
        return float(self.gram.item(0).real)

    @property
    def size(self) -> int:
        """The number of terms, with the constant."""
        return len(self.gram)

    @property
    def n_outputs(self) -> int:
        return len(self.squares)

    def scaled(self, gains: Floats) -> Self:
        """With each column of X multiplied by its gain."""
        return replace(self, gram=linalg.scaled(self.gram, gains), cross=self.cross * gains)

    def variation(self, output: int) -> float:
        """The summed squared deviation of an output from its mean."""
        return max(0.0, self.squares[output] - self.cross[output, 0] ** 2 / (self.weight or 1))

    def take(self, terms: NDArray[np.intp], outputs: Sequence[int]) -> Self:
        """The statistics of some of the terms and outputs, both ascending."""
        gram = self.gram if len(terms) == self.size else self.gram[np.ix_(terms, terms)]
        chosen = np.asarray(outputs, np.intp)
        cross = self.cross[np.ix_(chosen, terms)]
        return type(self)(gram, cross, self.squares[chosen], self.n_rows)

    def shares(self, degrees: NDArray[np.intp], coefs: Floats) -> dict[int, float]:
        """Each order's share of the summed variances of the orders' outputs."""
        variances = {}
        ends = np.bincount(degrees).cumsum().tolist()
        for q, (start, end) in enumerate(pairwise(ends), 1):
            if end > start:
                part = coefs[start:end]
                span = slice(1 + start, 1 + end)
                total = float(self.gram[0, span] @ part)
                variances[q] = part @ self.gram[span, span] @ part - total**2 / self.weight
        return as_shares(variances)

    def errors(self, coefs: Floats, output: int) -> tuple[Floats, Floats]:
        """The summed squared error, and half its gradient; `coefs` may be a stack."""
        gradients = coefs @ self.gram - self.cross[output]
        errors = self.squares[output] + np.sum(coefs * (gradients - self.cross[output]), -1)
        return errors, gradients


def total_of(parts: Sequence[Statistics]) -> Statistics:
    if len(parts) < 3:
        return reduce(operator.add, parts)
    total = parts[0] + parts[1]
    for part in parts[2:]:
        # In place, since a new matrix costs more than the sum.
        total = Statistics(*map(operator.iadd, vars(total).values(), vars(part).values()))
    return total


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
        sums = statistics.gram[0, 1:]
        output_sums = statistics.cross[:, 0]
        means = share * sums
        output_means = share * output_sums
        gram = statistics.gram[1:, 1:]
        if has_constant:
            gram = linalg.less_outer(gram.copy(), share, sums)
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
