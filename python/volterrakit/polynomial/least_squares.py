"""Least squares from the normal equations, kept accurate when they are badly conditioned."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgWarning, lapack

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.model.training import Training, inner_outputs
from volterrakit.polynomial import linalg, packed
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.posterior import Posterior, ScaledTerms, noise_variance
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.results import PolynomialOutput, training_nmse
from volterrakit.polynomial.statistics import Statistics
from volterrakit.polynomial.system import System
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Piece
from volterrakit.work import Work

# Condition numbers: below the first the solution is accurate as it is, and below the second
# refinement makes it so.
WELL_CONDITIONED = 1e8
SOLVABLE = 1e14
# A term is dependent if the earlier ones explain all but this share of its energy.
DEPENDENT = 1e-11


@dataclass(frozen=True, eq=False)
class Factored:
    """`factor` is the Cholesky factor of the Gram matrix of the `kept` terms, times `scales`."""

    factor: Floats
    kept: NDArray[np.intp]
    scales: Floats
    condition: float
    # What was done about a singular problem, for the summary and for a warning.
    remedy: str = ""
    warning: str = ""

    def solve(self, cross: Floats) -> Floats:
        coefs = np.zeros(len(cross))
        coefs[self.kept] = self.scales * linalg.solve(self.factor, self.scales * cross[self.kept])
        return coefs


def check_enough_rows(layout: Layout, n_rows: int, has_constant: bool) -> None:
    if n_rows < layout.n_terms + has_constant:
        raise ValueError(
            f"There are {n_rows:,} rows after the warm-up, but {layout.n_terms + has_constant:,} "
            "terms to estimate. Use penalty='auto', a smaller model or a longer record."
        )


def least_squares(
    statistics: Statistics,
    layout: Layout,
    front: Front,
    has_constant: bool,
    work: Work,
    training: Training | None,
) -> list[PolynomialOutput]:
    """The fit of each output. It is refined on the samples of `training`, if they are at hand."""
    check_enough_rows(layout, statistics.n_rows, has_constant)
    system = work.run(linalg.PASS_COST * statistics.gram.size, System.of, statistics, has_constant)
    factored = factorise(system, layout, front.taps is not None, work)
    if factored.warning:
        warnings.warn(factored.warning, LinAlgWarning, stacklevel=2)
    coefs = np.array(
        [system.with_constant(factored.solve(b), o) for o, b in enumerate(system.cross)]
    )
    if factored.condition > WELL_CONDITIONED and training is not None:
        for _ in range(2):
            coefs += _correction(training, layout, system, factored, coefs)

    coordinates = ScaledTerms(layout, factored.kept, factored.scales)
    means = system.means[factored.kept] * factored.scales
    dof = float(len(factored.kept) + has_constant)
    outputs = []
    for output, own in enumerate(coefs):
        residual = system.residual(own[1:], output)
        noise = noise_variance(residual, system.n_rows, dof)
        outputs.append(
            PolynomialOutput(
                Polynomial(layout, own, has_constant),
                training_nmse(residual, statistics.variation(output)),
                statistics.shares(layout, own),
                "none" + factored.remedy,
                dof,
                Posterior(
                    coordinates, factored.factor, True, means, has_constant / system.n_rows, noise
                ),
            )
        )
    return outputs


def factorise(system: System, layout: Layout, on_taps: bool, work: Work) -> Factored:
    energies = system.energies
    for order in layout.orders if on_taps else ():
        # Moments on taps carry rounding errors from the largest term of their order, so a term
        # that is always zero must not be scaled up until those errors look like a signal.
        own = energies[order.span.start - 1 : order.span.stop - 1]
        np.maximum(own, 1e-4 * own.max(), out=own)
    scales = np.where(energies > 0, energies, 1) ** -0.5
    matrix = work.run(linalg.PASS_COST * system.gram.size, linalg.scaled, system.gram, scales)
    every = np.arange(len(scales))
    factor = linalg.cholesky(matrix, work)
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
        return Factored(
            reduced, kept, scales[kept], reduced_condition, remedy, warning if unexcited else ""
        )
    if factor is not None and condition < SOLVABLE:
        return Factored(factor, every, scales, condition)

    ridge = np.abs(matrix).sum(axis=0).max() / SOLVABLE
    while (factor := linalg.cholesky(linalg.add_to_diagonal(matrix.copy(), ridge), work)) is None:
        ridge *= 10
    warning = (
        f"The terms are nearly dependent, so a ridge of {ridge:.0e} was added. The model fits this "
        "kind of input, but its kernels are unreliable. Use penalty='auto', or fewer functions."
    )
    return Factored(
        factor, every, scales, SOLVABLE, f"; singular, so a ridge of {ridge:.0e}", warning
    )


def _independent_terms(
    matrix: Floats, layout: Layout, work: Work
) -> tuple[NDArray[np.intp], Floats]:
    """Pivoted Cholesky in order of degree, so an effect stays in the lowest order possible."""
    # SciPy's pivoted Cholesky holds the GIL, so it is given only blocks.
    step = 512
    columns, kept = np.zeros_like(matrix), np.zeros(0, dtype=np.intp)
    for order in layout.orders:
        for start in range(order.span.start - 1, order.span.stop - 1, step):
            end, rank = min(start + step, order.span.stop - 1), len(kept)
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
    training: Training, layout: Layout, system: System, factored: Factored, coefs: Floats
) -> Floats:
    """The least-squares fit of the residuals, which are computed from the samples themselves."""
    job = _ResidualProducts(training.front, training.output_units, layout, coefs)
    # The job holds the basis outputs of its block, so they count toward the cost that sizes it.
    cost = 3 * coefs.size + 1000 * layout.width
    (products,) = training.gather(job, [training.runs], "refining", cost)
    steps = np.array([factored.solve(row[1:] - row[0] * system.means) for row in products])
    constants = system.has_constant * products[:, 0] / system.n_rows - steps @ system.means
    return np.column_stack([constants, steps])


@dataclass(frozen=True)
class _ResidualProducts:
    """Gives Xᵀ(y - Xθ) for each output."""

    front: Front
    output_units: Units
    layout: Layout
    coefs: Floats

    def __call__(self, piece: Piece) -> Floats:
        readouts = [(Polynomial(self.layout, own).compile(), 0.0, 1.0) for own in self.coefs]
        predicted = np.empty_like(piece.y, order="C")
        _core.Predictor(self.front.filters, readouts).predict(piece.x, predicted, piece.threads)
        residuals = inner_outputs(piece, self.output_units) - predicted[rows.indices(piece.runs)]
        v, products = self.front.collect(piece), np.empty_like(self.coefs)
        for own, residual in zip(products, residuals.T, strict=True):
            own[0] = residual.sum()
            for order in self.layout.orders:
                own[order.span] = packed.power_sum(v[:, order.variables], residual, order.degree)
        return products
