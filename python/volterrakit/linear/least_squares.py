"""Least squares from the normal equations, kept accurate when they are badly conditioned."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning, lapack

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.warn import warn
from volterrakit.base.work import Work
from volterrakit.fitting.loss import Loss
from volterrakit.fitting.moments import gather_moments
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import NormalEquations
from volterrakit.fitting.sums import UnknownSums
from volterrakit.fitting.training import Training
from volterrakit.linear.model import Choice, LinearModel, Problem
from volterrakit.linear.penalty import Factored, TermSelection
from volterrakit.linear.solution import Solution, build_output
from volterrakit.linear.solver import PolynomialSolver
from volterrakit.system.polynomial_output import PolynomialOutput
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import ScaledTerms

# Condition numbers: below the first the solution is accurate as it is, and below the second
# refinement makes it so.
WELL_CONDITIONED = 1e8
SOLVABLE = 1e14
# A term is dependent if the earlier ones explain all but this share of its energy.
DEPENDENT = 1e-11
# A ridge, relative to each term's mean square, that keeps θ finite when classes are separable.
LEAST_RIDGE = 1e-8


class IndependentTerms(TermSelection):
    """`penalty=None`: all the terms, less any that are sums of others."""

    phrase = "without a penalty"

    def least_rows(self, layout: TermLayout) -> int:
        return layout.n_terms

    def select(
        self, equations: NormalEquations, layout: TermLayout, on_taps: bool, work: Work
    ) -> Factored:
        return factorise(equations, layout, on_taps, work)


class SubsetSolver(PolynomialSolver):
    """Least squares on the terms that a rule selects."""

    penalty: TermSelection

    def check_rows(self, model: LinearModel, n_rows: int) -> None:
        least = self.penalty.least_rows(model.layout) + model.has_constant
        if n_rows < least:
            raise ValueError(
                f"There are {n_rows:,} rows after the warm-up, but {least:,} terms to estimate. "
                "Use penalty='auto', a smaller model or a longer record."
            )

    def solve(self, problem: Problem) -> list[PolynomialOutput]:
        model = problem.model
        total = problem.total
        layout = model.layout
        self.check_rows(model, total.n_rows)
        cost = linalg.PASS_COST * total.gram.size
        equations = problem.work.run(cost, NormalEquations.of, total, model.has_constant)
        on_taps = problem.filters.taps is not None
        factored = self.penalty.select(equations, layout, on_taps, problem.work)
        if factored.warning:
            warn(factored.warning, LinAlgWarning)
        return solve_factored(problem, equations, factored)

    def choose(self, model: LinearModel, training: Training, sample: Sample, loss: Loss) -> Choice:
        self.check_rows(model, training.n_rows)
        return self._choice(model, training, LEAST_RIDGE)

    def choose_for_windows(
        self, model: LinearModel, training: Training, trials: Sequence[Training], output: int
    ) -> Choice:
        self.check_rows(model, max(trial.n_rows for trial in trials))
        return self._choice(model, training, 0.0)

    def _choice(self, model: LinearModel, training: Training, ridge: float) -> Choice:
        equations = summed_equations(model, training)
        on_taps = training.filters.taps is not None
        kept = self.penalty.select(equations, model.layout, on_taps, training.work).kept
        unknowns = ScaledTerms(model.layout, kept, unit_gains(equations)[kept])
        return Choice(model.layout, unknowns, ridge * np.eye(len(kept)), "none")


def solve_factored(
    problem: Problem, equations: NormalEquations, factored: Factored
) -> list[PolynomialOutput]:
    model = problem.model
    training = problem.training
    total = problem.total
    layout = model.layout
    unknowns = ScaledTerms(layout, factored.kept, factored.scales)
    is_whole = training and training.levels is None and training.n_rows == total.n_rows
    degrees = layout.term_degrees
    outputs = []
    for output, cross in enumerate(equations.cross):
        coefs = equations.with_constant(factored.solve(cross), output)
        if factored.condition > WELL_CONDITIONED and training and is_whole:
            for _ in range(2):
                coefs += _correction(training, layout, equations, factored, coefs, output)
        solution = Solution(
            layout,
            coefs,
            equations.residual(coefs[1:], output),
            total.variation(output),
            total.shares(degrees, coefs[1:]),
            float(len(factored.kept) + model.has_constant),
            unknowns,
            factored.factor,
            equations.means[factored.kept] * factored.scales,
            is_factor=True,
        )
        words = "none" + factored.remedy
        noise = problem.noise_sample
        outputs.append(build_output(model, equations, solution, noise, output, words))
    return outputs


def summed_equations(model: LinearModel, training: Training) -> NormalEquations:
    (statistics,) = gather_moments(training, model.layout, [training.runs])
    return NormalEquations.of(statistics, model.has_constant)


def unit_gains(equations: NormalEquations) -> Floats:
    """The gains that give each term a mean square of 1."""
    return np.where(equations.energies > 0, equations.energies / equations.weight, 1) ** -0.5


def factorise(
    equations: NormalEquations, layout: TermLayout, on_taps: bool, work: Work
) -> Factored:
    energies = equations.energies.copy()
    for order in layout.orders if on_taps else ():
        # Moments on taps carry rounding errors from the largest term of their order, so a term
        # that is always zero must not be scaled up until those errors look like a signal.
        of_order = energies[order.span.start - 1 : order.span.stop - 1]
        np.maximum(of_order, 1e-4 * of_order.max(), out=of_order)
    scales = np.where(energies > 0, energies, 1) ** -0.5
    cost = linalg.PASS_COST * equations.gram.size
    scaled = partial(work.run, cost, linalg.scaled, equations.gram, scales)
    every = np.arange(len(scales))
    factor = linalg.cholesky(scaled(), work, overwrite=True)
    if factor is not None and linalg.has_condition_under(factor, WELL_CONDITIONED):
        return Factored(factor, every, scales, WELL_CONDITIONED)
    matrix = scaled()
    condition = linalg.condition(matrix, factor, work)
    if factor is not None and condition < WELL_CONDITIONED:
        return Factored(factor, every, scales, condition)

    kept, reduced = _independent_terms(matrix, layout, work)
    reduced_condition = linalg.condition(matrix[np.ix_(kept, kept)], reduced, work)
    if len(kept) < len(every) and reduced_condition < WELL_CONDITIONED:
        remedy = f"; {len(every) - len(kept):,} dependent terms left out"
        lowest = layout.orders[0]
        # Few-valued inputs make higher orders redundant, which is no cause for alarm.
        unexcited = np.count_nonzero(kept < lowest.n_terms) < lowest.n_terms
        warning = (
            f"Some terms of order {lowest.degree} are sums of others, so the input does not "
            "determine the kernels, and those terms were left out. Use an input with more "
            "frequencies in it, remove duplicate inputs, or use penalty='auto'."
        )
        warning = warning if unexcited else ""
        return Factored(reduced, kept, scales[kept], reduced_condition, remedy, warning)
    if factor is not None and condition < SOLVABLE:
        return Factored(factor, every, scales, condition)

    ridge = np.abs(matrix).sum(axis=0).max() / SOLVABLE
    factor, growth = linalg.guarded_cholesky(matrix, ridge, work, growth=10)
    ridge *= growth
    warning = (
        f"The terms are nearly dependent, so a ridge of {ridge:.0e} was added. The model fits this "
        "kind of input, but its kernels are unreliable. Use penalty='auto', or fewer functions."
    )
    remedy = f"; singular, so a ridge of {ridge:.0e}"
    return Factored(factor, every, scales, SOLVABLE, remedy, warning)


def _independent_terms(
    matrix: Floats, layout: TermLayout, work: Work
) -> tuple[NDArray[np.intp], Floats]:
    """Pivoted Cholesky in order of degree, so an effect stays in the lowest order possible."""
    # SciPy's pivoted Cholesky holds the GIL, so it is given only blocks.
    step = 512
    columns = np.zeros_like(matrix)
    kept = np.zeros(0, dtype=np.intp)
    for order in layout.orders:
        for start in range(order.span.start - 1, order.span.stop - 1, step):
            end = min(start + step, order.span.stop - 1)
            rank = len(kept)
            known = columns[start:, :rank]
            rest = matrix[start:, start:end] - linalg.multiply(known, known[: end - start].T, work)
            if rest.diagonal().max() <= DEPENDENT:
                continue
            factor, pivots, gained, _ = lapack.dpstrf(rest[: end - start], DEPENDENT, lower=True)
            chosen = pivots[:gained] - 1
            inverse = linalg.invert_lower(np.tril(factor[:gained, :gained]), work)
            columns[start:, rank : rank + gained] = rest[:, chosen] @ inverse.T
            kept = np.r_[kept, start + chosen]
    return kept, np.tril(columns[kept, : len(kept)])


def _correction(
    training: Training,
    layout: TermLayout,
    equations: NormalEquations,
    factored: Factored,
    coefs: Floats,
    output: int,
) -> Floats:
    """The least-squares fit of the residuals, which are computed from the samples themselves."""
    sums = UnknownSums(ScaledTerms.every(layout))
    job = partial(sums.loss_sums, coefs[None], False)
    (measured,) = sums.over_rows(job, training, output, [training.runs], 16 * len(coefs))
    total = -measured.gradients[0, 0]
    products = -measured.gradients[0, 1:]
    step = factored.solve(products - total * equations.means)
    return np.r_[equations.has_constant * total / equations.weight - step @ equations.means, step]
