"""From the solution of a linear model, however it was found, to what the system keeps of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.caching import Deferred
from volterrakit.base.work import Work
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.loss import SQUARED, Loss
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import Statistics
from volterrakit.linear.error_bars import (
    SandwichTerms,
    allow_for_doubt,
    allow_for_noise,
    sandwich_terms,
)
from volterrakit.linear.model import LinearModel
from volterrakit.system.output import Evidence
from volterrakit.system.polynomial import LowRank, Polynomial
from volterrakit.system.polynomial_output import PenaltyCurve, PolynomialOutput
from volterrakit.system.posterior import Posterior
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import Unknowns

# What is left below this share of the output is rounding, and not noise.
EXACT = 1e-12
# A tuned prior is not known, so its share of the error bars counts this many times.
PRIOR_DOUBT = 2.0


@dataclass(frozen=True, eq=False)
class Solution:
    layout: TermLayout
    # Of the terms in v, with the constant first.
    coefs: Floats
    # Summed over the rows: the loss, and that of the best constant.
    loss: float
    variation: float
    shares: Mapping[int, float]
    dof: float
    unknowns: Unknowns
    # As in `Posterior`.
    matrix: Floats
    means: Floats
    is_factor: bool = False
    # The penalty's matrix over the unknowns.
    penalty: Floats | None = None
    # Whether the unknowns are standard normal under a prior that was tuned on the same rows.
    is_tuned: bool = False
    # As in `Output`.
    evidence: Evidence = field(default_factory=dict)
    # If the loss is not the squared one: that, and its `dispersion`.
    criterion: Loss = SQUARED
    dispersion: float | None = None
    low_rank: LowRank | None = None


def build_output(
    model: LinearModel,
    equations: NormalEquations,
    solution: Solution,
    noise: Callable[[], Sample] | SandwichTerms | None,
    output: int,
    words: str,
    strength: float | None = None,
    curve: PenaltyCurve | None = None,
) -> PolynomialOutput:
    """`noise` gives the rows that show the noise's colour, or is what they have shown."""
    variance = solution.dispersion
    if variance is None:
        variance = residual_variance(solution.loss, equations.n_rows - solution.dof)
    posterior = Posterior(
        solution.unknowns,
        solution.matrix,
        solution.is_factor,
        solution.means,
        model.has_constant / equations.weight,
        variance,
    )
    readout = Polynomial(solution.layout, solution.coefs, model.has_constant, solution.low_rank)
    if callable(noise) and solution.loss <= EXACT * solution.variation:
        noise = None
    finish = partial(_finished, posterior, readout, solution, noise, output, equations.n_rows)
    nmse = float(solution.loss / solution.variation) if solution.variation > 0 else 0.0
    return PolynomialOutput(
        readout,
        None if solution.criterion.has_link else nmse,
        solution.shares,
        model.layout,
        words,
        solution.dof,
        Deferred(finish),
        strength,
        curve,
        evidence=solution.evidence,
    )


def residual_variance(squared_error: float, n_spare_rows: float) -> float:
    return squared_error / n_spare_rows if n_spare_rows > 1e-6 else np.inf


def _finished(
    posterior: Posterior,
    readout: Polynomial,
    solution: Solution,
    noise: Callable[[], Sample] | SandwichTerms | None,
    output: int,
    n_rows: int,
) -> Posterior:
    """`posterior` takes the noise to be white, and the prior to be known."""
    doubt = PRIOR_DOUBT if solution.is_tuned else 1.0
    if callable(noise):
        sample = noise()
        colour = sample.noise(
            readout.evaluate(sample.v, sample.threads), output, solution.criterion
        )
        noise = sandwich_terms(colour, sample, solution.unknowns)
    if noise:
        return allow_for_noise(posterior, noise, solution.penalty, doubt, n_rows)
    return allow_for_doubt(posterior, doubt) if solution.is_tuned else posterior


def inverse_root(
    equations: NormalEquations, penalty: Floats, ridge: Floats, work: Work
) -> tuple[Floats, float]:
    """R with `RᵀR = (XᵀX + penalty)⁻¹`, and the effective degrees of freedom."""
    factor, _ = linalg.guarded_cholesky(equations.gram + penalty, ridge, work)
    root = linalg.invert_lower(factor, work)
    return root, degrees_of_freedom(equations, root, work)


def degrees_of_freedom(equations: NormalEquations, root: Floats, work: Work) -> float:
    """The trace of the hat matrix."""
    projected = linalg.multiply(root, equations.gram, work)
    return equations.has_constant + float(np.vdot(projected, root).real)


def solve_by_root(
    layout: TermLayout,
    unknowns: Unknowns,
    statistics: Statistics,
    equations: NormalEquations,
    output: int,
    root: Floats,
    dof: float,
    penalty: Floats,
) -> Solution:
    """The penalised least-squares solution, given R with `RᵀR = (XᵀX + penalty)⁻¹`."""
    values = root @ equations.cross[output] @ root
    constant = equations.with_constant(values, output)[0]
    return Solution(
        layout,
        np.r_[constant, unknowns.coefficients(values)],
        equations.residual(values, output),
        statistics.variation(output),
        statistics.shares(unknowns.degrees, values),
        dof,
        unknowns,
        root,
        equations.means,
        penalty=penalty,
        low_rank=unknowns.low_rank(constant, values, layout),
    )
