"""Fitting under a quadratic penalty: Nowak's eq. 13, `θ = (XᵀX + nλP)⁻¹ Xᵀy`.

λ is given, or chosen by cross-validation or by Golub, Heath and Wahba's generalised form of it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.folds import N_FOLDS, folds_of_sums
from volterrakit.fitting.loss import Loss
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import NormalEquations, Statistics
from volterrakit.fitting.training import Training
from volterrakit.linear.least_squares import LEAST_RIDGE, summed_equations, unit_gains
from volterrakit.linear.model import Choice, LinearModel, Problem
from volterrakit.linear.newton import NewtonFolds, NewtonProblem
from volterrakit.linear.penalty import QuadraticPenalty
from volterrakit.linear.solution import build_output, degrees_of_freedom, solve_by_root
from volterrakit.linear.solver import PolynomialSolver
from volterrakit.system.polynomial_output import PenaltyCurve, PolynomialOutput
from volterrakit.system.unknowns import ScaledTerms

SINGULAR = 1e13
POINTS_PER_DECADE = 10


class QuadraticSolver(PolynomialSolver):
    penalty: QuadraticPenalty

    def __init__(self, penalty: QuadraticPenalty) -> None:
        super().__init__(penalty)
        self.n_folds = N_FOLDS if penalty.strength == "cv" else 1

    def solve(self, problem: Problem) -> list[PolynomialOutput]:
        model = problem.model
        layout = model.layout
        total = problem.total
        work = problem.work
        rule = self.penalty.strength
        equations = NormalEquations.of(total, model.has_constant)
        matrix = self.penalty.matrix(layout, problem.filters, work)
        unknowns = ScaledTerms.every(layout)

        def build(
            output: int, root: tuple[Floats, float], strength: float, curve: PenaltyCurve | None
        ) -> PolynomialOutput:
            summed = equations.weight * strength * matrix
            solution = solve_by_root(layout, unknowns, total, equations, output, *root, summed)
            words = self._words(strength, rule), strength, curve
            return build_output(model, equations, solution, problem.noise_sample, output, *words)

        if not isinstance(rule, str):
            root = fixed_root(equations, matrix, rule, work)
            return [build(output, root, rule, None) for output in range(total.n_outputs)]
        pencil = Pencil.of(equations, matrix, work)
        if rule == "gcv":
            chosen = choose_by_gcv(pencil)
        else:
            chosen = choose_by_folds(pencil, problem.folds or [], matrix, work)
        outputs = []
        for output, (strength, scores) in enumerate(chosen):
            scale = problem.output_units.scale[output]
            curve = PenaltyCurve(pencil.strengths(), scores * scale**2)
            outputs.append(build(output, diagonal_root(pencil, strength), strength, curve))
        return outputs

    def choose(self, model: LinearModel, training: Training, sample: Sample, loss: Loss) -> Choice:
        layout = model.layout
        work = training.work
        rule = self.penalty.strength
        gains = unit_gains(summed_equations(model, training))
        unknowns = replace(ScaledTerms.every(layout), gains=gains)
        ridge = LEAST_RIDGE * np.eye(len(gains))
        matrix = self.penalty.matrix(layout, training.filters, work)
        matrix = training.n_rows * linalg.scaled(matrix, gains)
        if not isinstance(rule, str):
            return Choice(layout, unknowns, rule * matrix + ridge, self._words(rule, rule), rule)
        strengths = len(sample) / (matrix.diagonal().mean() or 1) * np.logspace(3, -7, 31)
        folds = NewtonFolds(NewtonProblem(model, loss, unknowns, sample, work))
        scores = []
        with work.stage("cross-validating", len(strengths)) as advance:
            for strength in strengths:
                scores.append(folds.validate(strength * matrix + ridge)[0].sum() / len(sample))
                advance(1)
        best = float(strengths[np.argmin(scores)])
        curve = PenaltyCurve(strengths[::-1], np.flip(scores))
        return Choice(layout, unknowns, best * matrix + ridge, self._words(best, "cv"), best, curve)

    def choose_for_windows(
        self, model: LinearModel, training: Training, trials: Sequence[Training], output: int
    ) -> Choice:
        """A strength that is to be chosen is the median of the trials' own."""
        strength = rule = self.penalty.strength
        if isinstance(strength, str):
            fits = (self.solve(self.problem(model, trial))[output] for trial in trials)
            strength = float(np.median([fit.strength or 0 for fit in fits]))
        matrix = self.penalty.matrix(model.layout, training.filters, training.work)
        matrix *= strength * max(trial.n_rows for trial in trials)
        unknowns = ScaledTerms.every(model.layout)
        return Choice(model.layout, unknowns, matrix, self._words(strength, rule), strength)

    def _words(self, strength: float, rule: float | str) -> str:
        chosen_by = f" by {rule.upper()}" if isinstance(rule, str) else ""
        return f"{self.penalty.name}, strength {strength:.4g}{chosen_by}"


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
        low = turning.min() - 4
        high = turning.max() + 3
        return np.logspace(low, high, int((high - low) * POINTS_PER_DECADE))

    def gcv(self, strengths: Floats, projections: Floats, output: int) -> Floats:
        """Written in the shrinkage of each direction, which stays accurate as λ goes to 0."""
        seen = self.data > 0
        n_rows = self.equations.n_rows
        explained = projections[seen] ** 2 / self.data[seen]
        spare = n_rows - self.equations.has_constant - np.count_nonzero(seen)
        floor = max(0, self.equations.squares[output] - explained.sum()) if spare else 0
        shrinkage = (np.outer(strengths, self.penalty) * self.gains(strengths))[:, seen]
        freedom = np.maximum(spare + shrinkage.sum(axis=1), 1e-100)
        return n_rows * (floor + shrinkage**2 @ explained) / freedom**2


def fixed_root(
    equations: NormalEquations, penalty: Floats, strength: float, work: Work
) -> tuple[Floats, float]:
    """R with `RᵀR = (XᵀX + nλP)⁻¹`, and the effective degrees of freedom."""
    weight = equations.weight * strength
    energies = equations.energies + weight * penalty.diagonal()
    scales = np.where(energies > 0, energies, 1) ** -0.5
    matrix = linalg.scaled(equations.gram + weight * penalty, scales)
    factor = linalg.cholesky(matrix, work)
    if factor is None or linalg.condition(matrix, factor, work) > 1e9:
        # An extreme strength swamps one matrix with the other; the pencil keeps them apart.
        return diagonal_root(Pencil.of(equations, penalty, work), strength)
    root = linalg.invert_lower(factor, work) * scales
    return root, degrees_of_freedom(equations, root, work)


def diagonal_root(pencil: Pencil, strength: float) -> tuple[Floats, float]:
    if (pencil.data + strength * pencil.penalty).min() <= 0:
        raise _singular(pencil.equations)
    gains = pencil.gains(strength)
    dof = pencil.equations.has_constant + float(gains @ pencil.data)
    return np.sqrt(gains)[:, None] * pencil.vectors, dof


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
        rest = Pencil.of(equations, penalty, work)
        errors = []
        for output in range(held.n_outputs):
            path = linalg.multiply(rest.gains(grid) * rest.projections(output), rest.vectors, work)
            coefs = np.array([equations.with_constant(values, output) for values in path])
            errors.append(held.errors(coefs, output)[0] / pencil.equations.weight)
        advance(1)
        return errors

    with work.stage("cross-validating", len(folds)) as advance:
        scores = np.sum(folds_of_sums(folds).each(on_fold, work), axis=0)
    return [(float(grid[curve.argmin()]), curve.clip(0)) for curve in scores]


def _singular(equations: NormalEquations) -> ValueError:
    return ValueError(
        f"The problem is singular: {equations.n_rows:,} rows do not determine the part of the "
        f"{len(equations.gram):,} terms that the penalty leaves free. Penalise more of them: use "
        "form='sum', add a little of the identity to matrix, or use a strength above 0. "
        "Or use penalty='auto'."
    )
