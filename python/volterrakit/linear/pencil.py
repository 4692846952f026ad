"""Nowak's eq. 13, `θ = (XᵀX + nλP)⁻¹ Xᵀy`, with λ given or chosen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.folds import folds_of_sums
from volterrakit.fitting.statistics import Statistics

SINGULAR = 1e13
POINTS_PER_DECADE = 10


@dataclass(frozen=True, eq=False)
class Pencil:
    """Directions in which XᵀX and nP are both diagonal, so that any λ costs one division each.

    For the rows w of `vectors`, `w XᵀX wᵀ = data` and `w nP wᵀ = penalty`.
    """

    equations: NormalEquations
    vectors: Floats
    data: Floats
    penalty: Floats

    @classmethod
    def of(cls, equations: NormalEquations, penalty: Floats, work: Work) -> Self:
        """Either matrix may be singular, as long as their sum is not."""
        energies = np.where(equations.energies > 0, equations.energies, 1)
        weights = penalty.diagonal() / energies
        balance = 1 / weights[weights > 0].mean() if weights.max() > 0 else 1.0
        scales = (energies + balance * penalty.diagonal()) ** -0.5
        both = linalg.scaled(equations.gram + balance * penalty, scales)
        factor = linalg.cholesky(both, work)
        if factor is None or linalg.condition(both, factor, work) > SINGULAR:
            raise _singular(equations)
        inverse = linalg.invert_lower(factor, work) * scales
        inner = linalg.multiply(linalg.multiply(inverse, equations.gram, work), inverse.T, work)
        shares, rotation = linalg.eigh(inner, work)
        vectors = linalg.multiply(rotation.T, inverse, work)
        # The rank cannot exceed the rows, so any further values are rounding errors.
        shares[: max(0, len(shares) + equations.has_constant - equations.n_rows)] = 0
        data, rest = (np.where(v > 1 / SINGULAR, v, 0) for v in (shares, 1 - shares))
        return cls(equations, vectors, data, rest * equations.weight / balance)

    def gains(self, strengths: Floats | float) -> Floats:
        return 1 / (self.data + np.multiply.outer(strengths, self.penalty))

    def projections(self, output: int) -> Floats:
        return self.vectors @ self.equations.cross[output] * (self.data > 0)

    def strengths(self) -> Floats:
        """A grid from where no direction is shrunk to where all that can be are."""
        both = (self.data > 0) & (self.penalty > 0)
        turning = np.log10(self.data[both] / self.penalty[both]) if both.any() else np.zeros(1)
        low, high = turning.min() - 4, turning.max() + 3
        return np.logspace(low, high, int((high - low) * POINTS_PER_DECADE))

    def gcv(self, strengths: Floats, projections: Floats, output: int) -> Floats:
        """Written in the shrinkage of each direction, which stays accurate as λ goes to 0."""
        seen, n_rows = self.data > 0, self.equations.n_rows
        explained = projections[seen] ** 2 / self.data[seen]
        spare = n_rows - self.equations.has_constant - np.count_nonzero(seen)
        floor = max(0, self.equations.squares[output] - explained.sum()) if spare else 0
        shrinkage = (np.outer(strengths, self.penalty) * self.gains(strengths))[:, seen]
        freedom = np.maximum(spare + shrinkage.sum(axis=1), 1e-100)
        return n_rows * (floor + shrinkage**2 @ explained) / freedom**2


def fixed_root(
    equations: NormalEquations, penalty: Floats, strength: float, work: Work
) -> tuple[Floats, float]:
    """R with `RᵀR = (XᵀX + nλP)⁻¹`, and the effective number of parameters."""
    weight = equations.weight * strength
    energies = equations.energies + weight * penalty.diagonal()
    scales = np.where(energies > 0, energies, 1) ** -0.5
    matrix = linalg.scaled(equations.gram + weight * penalty, scales)
    factor = linalg.cholesky(matrix, work)
    if factor is None or linalg.condition(matrix, factor, work) > 1e9:
        # An extreme strength swamps one matrix with the other; the pencil keeps them apart.
        return diagonal_root(Pencil.of(equations, penalty, work), strength)
    root = linalg.invert_lower(factor, work) * scales
    return root, equations.has_constant + float(
        np.vdot(linalg.multiply(root, equations.gram, work), root)
    )


def diagonal_root(pencil: Pencil, strength: float) -> tuple[Floats, float]:
    if (pencil.data + strength * pencil.penalty).min() <= 0:
        raise _singular(pencil.equations)
    gains = pencil.gains(strength)
    return np.sqrt(gains)[:, None] * pencil.vectors, pencil.equations.has_constant + float(
        gains @ pencil.data
    )


def choose_by_gcv(pencil: Pencil) -> list[tuple[float, Floats]]:
    grid = pencil.strengths()

    def choose(output: int) -> tuple[float, Floats]:
        projections = pencil.projections(output)
        scores = pencil.gcv(grid, projections, output)
        best = int(scores.argmin())
        refined = minimize_scalar(
            lambda power: pencil.gcv(np.exp([power]), projections, output)[0],
            bounds=np.log(grid[[max(best - 1, 0), min(best + 1, len(grid) - 1)]]),
        )
        return float(np.exp(refined.x) if refined.fun < scores[best] else grid[best]), scores

    return [choose(output) for output in range(len(pencil.equations.cross))]


def choose_by_folds(
    pencil: Pencil, folds: list[Statistics], penalty: Floats, work: Work
) -> list[tuple[float, Floats]]:
    grid = pencil.strengths()

    def on_fold(others: Statistics, held: Statistics) -> list[Floats]:
        equations = NormalEquations.of(others, pencil.equations.has_constant)
        rest, errors = Pencil.of(equations, penalty, work), []
        for output in range(held.n_outputs):
            path = linalg.multiply(rest.gains(grid) * rest.projections(output), rest.vectors, work)
            coefs = np.array([equations.with_constant(each, output) for each in path])
            errors.append(held.errors(coefs, output)[0] / pencil.equations.weight)
        advance(1)
        return errors

    with work.stage("cross-validating", len(folds)) as advance:
        scores = np.sum(folds_of_sums(folds).each(on_fold, work), axis=0)
    return [(float(grid[own.argmin()]), own.clip(0)) for own in scores]


def _singular(equations: NormalEquations) -> ValueError:
    return ValueError(
        f"The problem is singular: {equations.n_rows:,} rows do not determine the part of the "
        f"{len(equations.gram):,} terms that the penalty leaves free. Penalise more of them: use "
        "form='sum', add a little of the identity to matrix, or use a strength above 0. "
        "Or use penalty='auto'."
    )
