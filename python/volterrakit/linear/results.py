"""From the solution of a linear model, however it was found, to what the system keeps of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.statistics import Statistics
from volterrakit.linear.error_bars import Colouring, NoiseSample, allow_for_doubt, allow_for_noise
from volterrakit.linear.penalty import LinearModel
from volterrakit.system.output import Evidence
from volterrakit.system.polynomial import LowRank, Polynomial
from volterrakit.system.polynomial_output import Deferred, PenaltyCurve, PolynomialOutput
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
    # As in `Output`, and a factor on the variance that the loss assumes.
    evidence: Evidence = field(default_factory=dict)
    dispersion: float = 1.0
    low_rank: LowRank | None = None


def build_output(
    model: LinearModel,
    equations: NormalEquations,
    solution: Solution,
    sample: NoiseSample | Colouring | None,
    output: int,
    words: str,
    strength: float | None = None,
    curve: PenaltyCurve | None = None,
) -> PolynomialOutput:
    posterior = Posterior(
        solution.unknowns,
        solution.matrix,
        solution.is_factor,
        solution.means,
        model.has_constant / equations.weight,
        solution.dispersion * model.loss.noise(solution.loss, equations.n_rows - solution.dof),
    )
    readout = Polynomial(solution.layout, solution.coefs, model.has_constant, solution.low_rank)
    is_exact = solution.loss <= EXACT * solution.variation
    if isinstance(sample, NoiseSample):
        sample = None if is_exact else sample.detached
    finish = partial(_finished, posterior, readout, solution, sample, output, equations.n_rows)
    return PolynomialOutput(
        readout,
        model.loss.nmse(solution.loss, solution.variation),
        solution.shares,
        model.layout,
        words,
        solution.dof,
        Deferred(finish),
        strength,
        curve,
        evidence=solution.evidence,
    )


def _finished(
    posterior: Posterior,
    readout: Polynomial,
    solution: Solution,
    sample: NoiseSample | Colouring | None,
    output: int,
    n_rows: int,
) -> Posterior:
    """`posterior` takes the noise to be white, and the prior to be known."""
    doubt = PRIOR_DOUBT if solution.is_tuned else 1.0
    if isinstance(sample, NoiseSample):
        noise = sample.noise(readout.evaluate(sample.v, sample.work.threads), output)
        sample = None if noise.is_white else Colouring.of(noise, solution.unknowns, sample)
    if sample:
        return allow_for_noise(posterior, sample, solution.penalty, doubt, n_rows)
    return allow_for_doubt(posterior, doubt) if solution.is_tuned else posterior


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
