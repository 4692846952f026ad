"""From the solution of a linear model, however it was found, to what the system keeps of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.statistics import Statistics
from volterrakit.linear.penalty import LinearModel
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.polynomial_output import PenaltyCurve, PolynomialOutput
from volterrakit.system.posterior import Posterior
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import Unknowns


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


def build_output(
    model: LinearModel,
    equations: NormalEquations,
    solution: Solution,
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
        model.loss.noise(solution.loss, equations.n_rows - solution.dof),
    )
    return PolynomialOutput(
        Polynomial(solution.layout, solution.coefs, model.has_constant),
        model.loss.nmse(solution.loss, solution.variation),
        solution.shares,
        model.layout,
        words,
        solution.dof,
        posterior,
        strength,
        curve,
    )


def solve_by_root(
    layout: TermLayout,
    unknowns: Unknowns,
    statistics: Statistics,
    equations: NormalEquations,
    output: int,
    root: Floats,
    dof: float,
) -> Solution:
    """The penalised least-squares solution, given R with `RᵀR = (XᵀX + penalty)⁻¹`."""
    values = root @ equations.cross[output] @ root
    return Solution(
        layout,
        np.r_[equations.with_constant(values, output)[0], unknowns.coefficients(values)],
        equations.residual(values, output),
        statistics.variation(output),
        statistics.shares(unknowns.degrees, values),
        dof,
        unknowns,
        root,
        equations.means,
    )
