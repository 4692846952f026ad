"""Nowak's eq. 13, `θ = (XᵀX + nλP)⁻¹ Xᵀy`, with λ given or chosen."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar

from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.polynomial import linalg
from volterrakit.polynomial.kernel_penalty import KernelPenalty
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.posterior import Posterior, ScaledTerms, noise_variance
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.results import PenaltyCurve, PolynomialOutput, training_nmse
from volterrakit.polynomial.statistics import Statistics, total_of
from volterrakit.polynomial.system import System, held_out_errors, without
from volterrakit.work import Work

SINGULAR = 1e13
POINTS_PER_DECADE = 10


@dataclass(frozen=True, eq=False)
class Pencil:
    """Directions in which XᵀX and nP are both diagonal, so that any λ costs one division each.

    For the rows w of `vectors`, `w XᵀX wᵀ = data` and `w nP wᵀ = penalty`.
    """

    system: System
    vectors: Floats
    data: Floats
    penalty: Floats

    @classmethod
    def of(cls, system: System, penalty: Floats, work: Work) -> Self:
        """Either matrix may be singular, as long as their sum is not."""
        energies = np.where(system.energies > 0, system.energies, 1)
        weights = penalty.diagonal() / energies
        balance = 1 / weights[weights > 0].mean() if weights.max() > 0 else 1.0
        scales = (energies + balance * penalty.diagonal()) ** -0.5
        both = linalg.scaled(system.gram + balance * penalty, scales)
        factor = linalg.cholesky(both, work)
        if factor is None or linalg.condition(both, factor, work) > SINGULAR:
            raise _singular(system)
        inverse = linalg.invert_lower(factor, work) * scales
        inner = linalg.multiply(linalg.multiply(inverse, system.gram, work), inverse.T, work)
        shares, rotation = linalg.eigh(inner, work)
        vectors = linalg.multiply(rotation.T, inverse, work)
        # The rank cannot exceed the rows, so any further values are rounding errors.
        shares[: max(0, len(shares) + system.has_constant - system.n_rows)] = 0
        data, rest = (np.where(v > 1 / SINGULAR, v, 0) for v in (shares, 1 - shares))
        return cls(system, vectors, data, rest * system.n_rows / balance)

    def gains(self, strengths: Floats | float) -> Floats:
        return 1 / (self.data + np.multiply.outer(strengths, self.penalty))

    def projections(self, output: int) -> Floats:
        return self.vectors @ self.system.cross[output] * (self.data > 0)

    def strengths(self) -> Floats:
        """A grid from where no direction is shrunk to where all that can be are."""
        both = (self.data > 0) & (self.penalty > 0)
        turning = np.log10(self.data[both] / self.penalty[both]) if both.any() else np.zeros(1)
        low, high = turning.min() - 4, turning.max() + 3
        return np.logspace(low, high, int((high - low) * POINTS_PER_DECADE))

    def gcv(self, strengths: Floats, projections: Floats, output: int) -> Floats:
        """Written in the shrinkage of each direction, which stays accurate as λ goes to 0."""
        seen, n_rows = self.data > 0, self.system.n_rows
        explained = projections[seen] ** 2 / self.data[seen]
        spare = n_rows - self.system.has_constant - np.count_nonzero(seen)
        floor = max(0, self.system.squares[output] - explained.sum()) if spare else 0
        shrinkage = (np.outer(strengths, self.penalty) * self.gains(strengths))[:, seen]
        freedom = np.maximum(spare + shrinkage.sum(axis=1), 1e-100)
        return n_rows * (floor + shrinkage**2 @ explained) / freedom**2


def penalized(
    folds: list[Statistics],
    layout: Layout,
    front: Front,
    output_units: Units,
    penalty: KernelPenalty,
    has_constant: bool,
    work: Work,
) -> list[PolynomialOutput]:
    total, rule = total_of(folds), penalty.checked_strength()
    system, matrix = System.of(total, has_constant), penalty.assemble(layout, front, work)
    coordinates = ScaledTerms(layout, np.arange(layout.n_terms), np.ones(layout.n_terms))
    curves: list[PenaltyCurve | None] = [None] * total.n_outputs
    if isinstance(rule, str):
        pencil = Pencil.of(system, matrix, work)
        choose = _by_gcv(pencil) if rule == "gcv" else _by_folds(pencil, folds, total, matrix, work)
        strengths = [strength for strength, _ in choose]
        curves = [
            PenaltyCurve(pencil.strengths(), scores * scale**2)
            for (_, scores), scale in zip(choose, output_units.scale, strict=True)
        ]
        roots = [_diagonal_root(pencil, strength) for strength in strengths]
    else:
        strengths = [rule] * total.n_outputs
        roots = [_fixed_root(system, matrix, rule, work)] * total.n_outputs

    outputs = []
    for output, (root, dof) in enumerate(roots):
        coefs = system.with_constant(root @ system.cross[output] @ root, output)
        residual = system.residual(coefs[1:], output)
        noise = noise_variance(residual, system.n_rows, dof)
        chosen_by = f" by {rule.upper()}" if isinstance(rule, str) else ""
        outputs.append(
            PolynomialOutput(
                Polynomial(layout, coefs, has_constant),
                training_nmse(residual, total.variation(output)),
                total.shares(layout, coefs),
                f"kernel penalty, {penalty.form} form, strength {strengths[output]:.4g}{chosen_by}",
                dof,
                Posterior(
                    coordinates, root, False, system.means, has_constant / total.n_rows, noise
                ),
                strengths[output],
                curves[output],
            )
        )
    return outputs


def _fixed_root(
    system: System, penalty: Floats, strength: float, work: Work
) -> tuple[Floats, float]:
    """R with `RᵀR = (XᵀX + nλP)⁻¹`, and the effective number of parameters."""
    weight = system.n_rows * strength
    energies = system.energies + weight * penalty.diagonal()
    scales = np.where(energies > 0, energies, 1) ** -0.5
    matrix = linalg.scaled(system.gram + weight * penalty, scales)
    factor = linalg.cholesky(matrix, work)
    if factor is None or linalg.condition(matrix, factor, work) > 1e9:
        # An extreme strength swamps one matrix with the other; the pencil keeps them apart.
        return _diagonal_root(Pencil.of(system, penalty, work), strength)
    root = linalg.invert_lower(factor, work) * scales
    return root, system.has_constant + float(
        np.vdot(linalg.multiply(root, system.gram, work), root)
    )


def _diagonal_root(pencil: Pencil, strength: float) -> tuple[Floats, float]:
    if (pencil.data + strength * pencil.penalty).min() <= 0:
        raise _singular(pencil.system)
    gains = pencil.gains(strength)
    return np.sqrt(gains)[:, None] * pencil.vectors, pencil.system.has_constant + float(
        gains @ pencil.data
    )


def _by_gcv(pencil: Pencil) -> list[tuple[float, Floats]]:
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

    return [choose(output) for output in range(len(pencil.system.cross))]


def _by_folds(
    pencil: Pencil, folds: list[Statistics], total: Statistics, penalty: Floats, work: Work
) -> list[tuple[float, Floats]]:
    grid = pencil.strengths()
    scores = np.zeros((total.n_outputs, len(grid)))
    with work.stage("cross-validating", len(folds)) as advance:
        for fold in folds:
            system = System.of(without(total, fold), pencil.system.has_constant)
            rest = Pencil.of(system, penalty, work)
            for output in range(total.n_outputs):
                path = linalg.multiply(
                    rest.gains(grid) * rest.projections(output), rest.vectors, work
                )
                coefs = np.array([system.with_constant(each, output) for each in path])
                scores[output] += held_out_errors(fold, coefs, output)[0] / total.n_rows
            advance(1)
    return [(float(grid[own.argmin()]), own.clip(0)) for own in scores]


def _singular(system: System) -> ValueError:
    return ValueError(
        f"The problem is singular: {system.n_rows:,} rows do not determine the part of the "
        f"{len(system.gram):,} terms that the penalty leaves free. Penalise more of them: use "
        "form='sum', add a little of the identity to matrix, or use a strength above 0. "
        "Or use penalty='auto'."
    )
