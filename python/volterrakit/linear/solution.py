"""From a linear model's solution, however it was found, to its output and its error bars.

With H the penalised Gram matrix and Σ the noise's covariance, the unknowns have the covariance
`H⁻¹ XᵀΣX H⁻¹`, plus the prior's share `H⁻¹ Λ H⁻¹`. XᵀΣX is estimated on a sample.
This is White's sandwich estimator, with Σ from an autoregression.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.caching import Deferred
from volterrakit.base.work import Work
from volterrakit.fitting.loss import SQUARED, Loss
from volterrakit.fitting.noise import Noise, positions, spaced
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import NormalEquations, Statistics
from volterrakit.linear.model import LinearModel
from volterrakit.system.output import Evidence
from volterrakit.system.polynomial import LowRank, Polynomial
from volterrakit.system.polynomial_output import PenaltyCurve, PolynomialOutput
from volterrakit.system.terms import TermLayout
from volterrakit.system.uncertainty import Posterior
from volterrakit.system.unknowns import Columns, Unknowns

# Up to this many unknowns XᵀΣX is formed. For more, this many seeded draws of the noise stand in
# for it, which gives each standard error to about 4%.
N_DRAWS = 256

# What is left below this share of the output is rounding, and not noise.
EXACT = 1e-12
# A tuned prior is not known, so its share of the error bars counts this many times.
PRIOR_DOUBT = 2.0
# The default basis follows the noise a little, and leaves out what hides in it. So the covariance
# on that basis counts this many times; `python -m benches.bands` measures the coverage.
BASIS_DOUBT = 1.5


@dataclass(frozen=True, eq=False)
class SandwichTerms:
    """Roots of XᵀX and of XᵀΣX on a sample, for noise of unit variance."""

    noise: Noise
    white: Floats
    coloured: Floats
    work: Work

    @classmethod
    def of(
        cls, noise: Noise, sample: Sample, blocks: Iterable[tuple[slice, Floats]], size: int
    ) -> Self:
        """`blocks` hold the sample's `size` regressors."""
        work = Work(sample.threads)
        if size <= N_DRAWS:
            columns = sample.centred(np.concatenate([block for _, block in blocks]))
            both = columns, noise.colour(spaced(columns, sample.times))
            white, coloured = (_root(part.T.conj() @ part, work) for part in both)
            return cls(noise, white, coloured, work)
        places = positions(sample.times)
        draws = np.random.default_rng(0).standard_normal((places[-1] + 1, N_DRAWS))
        draws /= np.sqrt(N_DRAWS)
        draws = np.hstack([draws[places], noise.colour(draws)[places]])
        draws = sample.centred(draws / sample.roots) * sample.roots
        sums = sum(linalg.multiply(draws[span].T, block, work) for span, block in blocks)
        white, coloured = np.split(np.asarray(sums), 2)
        return cls(noise, white, coloured, work)

    def covariance_root(
        self,
        times_inverse: Callable[[Floats], Floats],
        penalty: Floats | None,
        doubt: float,
        n_rows: int,
    ) -> tuple[Floats, float]:
        """R, and a factor on the residuals' variance, which with RᵀR give the covariance.

        `times_inverse` multiplies rows by H⁻¹. `penalty` is Λ, and `doubt` scales its share.
        """
        white = self.white
        coloured = self.coloured
        directions = times_inverse(coloured)
        prior = np.zeros((0, len(white.T))) if penalty is None else _root(penalty, self.work)
        shrunk = times_inverse(prior)
        # tr(H⁻¹XᵀX) over all rows is known, which says how much of them the sample stands for.
        dof = len(white.T) - np.vdot(prior, shrunk).real
        seen = np.vdot(white, times_inverse(white)).real + 1e-300
        # A tuned prior was set against the noise that each unknown sees, so its share grows too.
        ratios = np.ones(len(prior))
        if doubt > 1:
            ratios = np.sum(coloured**2, axis=0) / (np.sum(white**2, axis=0) + 1e-300)
        of_noise = directions * np.sqrt(max(dof, 0) / seen)
        root = np.vstack([of_noise, shrunk * np.sqrt(np.maximum(ratios, doubt))[:, None]])
        if not n_rows > dof:
            return root, 1.0
        # The fit has absorbed more of such noise than its parameters would of white.
        variance_inflation = np.vdot(coloured, directions).real / seen
        return root, (n_rows - dof) / max(n_rows - dof * variance_inflation, (n_rows - dof) / 4)


def allow_for_noise(
    posterior: Posterior, terms: SandwichTerms, penalty: Floats | None, doubt: float, n_rows: int
) -> Posterior:
    """`posterior` takes the noise to be white."""
    root, absorbed = terms.covariance_root(posterior.times_covariance, penalty, doubt, n_rows)
    slow = min(terms.noise.slow_power / terms.noise.variance, n_rows)
    return replace(
        posterior,
        matrix=root,
        is_factor=False,
        constant_variance=slow * posterior.constant_variance,
        noise=absorbed * posterior.noise,
    )


def sandwich_terms(noise: Noise, sample: Sample, unknowns: Columns) -> SandwichTerms | None:
    """None for white noise, which needs none."""
    if noise.is_white:
        return None
    return SandwichTerms.of(noise, sample, sample.by_block(unknowns), len(unknowns.gains))


def allow_for_doubt(posterior: Posterior, doubt: float) -> Posterior:
    """For white noise and Λ = I, the covariance is `H⁻¹ + (doubt - 1) H⁻²`."""
    root = posterior.matrix
    inner = linalg.add_to_diagonal((doubt - 1) * root @ root.T, 1.0)
    return replace(posterior, matrix=np.linalg.cholesky(inner).T @ root)


def allow_for_chosen_basis(output: PolynomialOutput) -> PolynomialOutput:
    def widened() -> Posterior:
        posterior = output.posterior()
        return replace(posterior, noise=BASIS_DOUBT * posterior.noise)

    return replace(output, error_bars=Deferred(widened))


def _root(matrix: Floats, work: Work) -> Floats:
    """R with `RᵀR = matrix`, which may be singular."""
    return linalg.guarded_cholesky(matrix, 1e-13 * matrix.diagonal() + 1e-300, work)[0].T.conj()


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
        predicted = readout.evaluate(sample.v, sample.threads)
        colour = sample.noise(predicted, output, solution.criterion)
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
