"""The fit with a learned prior, by whichever route suits the numbers of rows and terms."""

from dataclasses import replace
from functools import partial

import numpy as np

from volterrakit.arguments import Floats
from volterrakit.bases.front import Front
from volterrakit.model.training import Training
from volterrakit.polynomial import linalg, packed
from volterrakit.polynomial.auto.dual import DualSolver, dual_parts
from volterrakit.polynomial.auto.eigenterms import EigentermJob, Eigenterms
from volterrakit.polynomial.auto.evidence import Evidence
from volterrakit.polynomial.auto.prior import Family, Prior, second_moments
from volterrakit.polynomial.auto.rescaled import Rescaled
from volterrakit.polynomial.auto.search import CLEAR_WIN, Search
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.least_squares import factorise, least_squares
from volterrakit.polynomial.posterior import Posterior, noise_variance
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.results import PolynomialOutput, training_nmse
from volterrakit.polynomial.statistics import (
    N_FOLDS,
    Statistics,
    as_shares,
    gather_statistics,
    total_of,
)
from volterrakit.polynomial.system import System, held_out_errors, without
from volterrakit.signals import runs as rows
from volterrakit.symmetry import MAX_DENSE_TERMS
from volterrakit.work import Work

# The largest matrix that the search factorises, over terms or over rows.
MAX_EXACT = 3000
# When both are larger: the rows that tune the prior's shape, and the eigenterms that are kept.
N_REDUCED = 2000


def check_enough_rows(n_rows: int) -> None:
    if n_rows < N_FOLDS:
        raise ValueError(
            f"Cross-validation needs at least {N_FOLDS} rows after the warm-up, but there are "
            f"{n_rows}. Use a longer record."
        )


def fit_from_statistics(
    folds: list[Statistics],
    layout: Layout,
    front: Front,
    has_constant: bool,
    work: Work,
    training: Training | None,
) -> list[PolynomialOutput]:
    """For up to `MAX_EXACT` terms. The rows of a short record are used too, if at hand."""
    total = total_of(folds)
    check_enough_rows(total.n_rows)
    energies = (
        np.array([total.variation(o) for o in range(total.n_outputs)])
        if has_constant
        else total.squares
    )
    short = training is not None and total.n_rows <= MAX_EXACT
    in_memory = training.sample(total.n_rows) if training and short else None
    family = Family(front, layout, second_moments(front, layout, total))
    evidence = Evidence(family, has_constant, work, total.n_rows, energies, folds, in_memory)
    outputs = []
    for output, prior in enumerate(_tune_all(evidence)):
        own = total.take(layout.positions(prior.scales), [output])
        terms = Eigenterms.of(family, prior, MAX_EXACT, work)
        outputs.append(_solve(evidence, prior, terms, terms.project(own, work)))
    return outputs


def fit_large(training: Training, layout: Layout, has_constant: bool) -> list[PolynomialOutput]:
    """For more than `MAX_EXACT` terms: exactly in the dual if the record is short, or reduced."""
    check_enough_rows(training.n_rows)
    short = training.n_rows <= MAX_EXACT
    v, y = training.sample(training.n_rows if short else N_REDUCED)
    family = Family(training.front, layout, v.T @ v / len(v))
    energies = np.sum((y - has_constant * y.mean(axis=0)) ** 2, axis=0)
    evidence = Evidence(family, has_constant, training.work, len(v), energies, None, (v, y))
    priors = _tune_all(evidence)
    if short:
        return [_solve_short(evidence, v, y[:, [o]], prior) for o, prior in enumerate(priors)]
    return _fit_reduced(training, evidence, priors)


def _tune_all(evidence: Evidence) -> list[Prior]:
    with evidence.work.stage("choosing the penalty") as advance:
        return [evidence.tune(output, advance) for output in range(len(evidence.energies))]


def _solve(
    evidence: Evidence, prior: Prior, terms: Eigenterms, statistics: Statistics
) -> PolynomialOutput:
    """The posterior of standard normal unknowns, from their statistics for one output."""
    work, has_constant = evidence.work, evidence.has_constant
    system = System.of(statistics, has_constant)
    root = _posterior_root(system, work)
    unknowns = root @ system.cross[0] @ root
    dof = has_constant + len(root) - float(np.vdot(root, root))
    residual = system.residual(unknowns, 0)
    noise = noise_variance(residual, system.n_rows, dof)
    coefs = np.r_[system.with_constant(unknowns, 0)[0], terms.coefficients(unknowns)]
    parts = {q: unknowns * (terms.degrees == q) for q in prior.scales}
    return PolynomialOutput(
        Polynomial(evidence.family.layout.keep(prior.scales), coefs, has_constant),
        training_nmse(residual, statistics.variation(0)),
        as_shares({q: part @ system.gram @ part for q, part in parts.items()}),
        evidence.family.describe(prior),
        dof,
        Posterior(terms, root, False, system.means, has_constant / system.n_rows, noise),
    )


def _posterior_root(system: System, work: Work) -> Floats:
    """R with `RᵀR = (I + G)⁻¹`."""
    # On clean data the prior is so weak that the rounding errors of G can outweigh the identity.
    for rounding in 1e-16 * 100.0 ** np.arange(9):
        matrix = linalg.add_to_diagonal(system.gram.copy(), 1 + rounding * system.energies)
        if (factor := linalg.cholesky(matrix, work, overwrite=True)) is not None:
            return linalg.invert_lower(factor, work)
    raise ValueError("The terms overflow float64. Use a lower order, or remove outliers from x.")


def _solve_short(evidence: Evidence, v: Floats, y: Floats, prior: Prior) -> PolynomialOutput:
    """The eigenterms give the error bars. If they are not all the terms, the dual gives the fit."""
    family, work, has_constant = evidence.family, evidence.work, evidence.has_constant
    layout = family.layout.keep(prior.scales)
    terms = Eigenterms.of(
        family, prior, MAX_EXACT if layout.n_terms <= MAX_EXACT else N_REDUCED, work
    )
    reduced = _solve(evidence, prior, terms, work.run(1e10, terms.measure, v, y, work.threads))
    if layout.n_terms <= MAX_EXACT:
        return reduced

    grams = {q: power for q, (_, power) in dual_parts(family, prior, v, work).items()}
    solver = DualSolver(np.sum(list(grams.values()), axis=0), has_constant, work)
    weights, constant = solver.solve(y[:, 0])
    coefs, factors = np.full(1 + layout.n_terms, constant), family.factors(prior)
    for order in layout.orders:
        vectors, cost = v[:, order.variables] @ factors[order.degree], 10 * len(v) * order.n_terms
        entries = work.run(cost, packed.power_sum, vectors, weights, order.degree)
        coefs[order.span] = entries * order.multiplicities
    # The residuals are the dual weights, so the hat matrix is I less the map from y to those.
    spare = float(np.sum(linalg.invert_lower(solver.factor, work) ** 2))
    spare -= 0 if solver.ones is None else solver.ones @ solver.ones / solver.ones.sum()
    residual, dof = float(weights @ weights), len(v) - spare
    assert isinstance(reduced.uncertainty, Posterior)
    return replace(
        reduced,
        readout=Polynomial(layout, coefs, has_constant),
        nmse=training_nmse(residual, len(y) * float(y.var())),
        shares=as_shares({q: np.var(gram @ weights) for q, gram in grams.items()}),
        dof=dof,
        uncertainty=replace(reduced.uncertainty, noise=noise_variance(residual, len(v), dof)),
    )


def _fit_reduced(
    training: Training, evidence: Evidence, priors: list[Prior]
) -> list[PolynomialOutput]:
    """Keeps each prior's shape and its strongest eigenterms, and retunes the scales on all rows."""
    layout, work, has_constant = evidence.family.layout, training.work, evidence.has_constant
    bases = [_with_all_orders(prior, layout) for prior in priors]
    all_terms = [Eigenterms.of(evidence.family, base, N_REDUCED, work) for base in bases]
    row_sets = rows.split(training.runs, N_FOLDS)
    plentiful = layout.n_terms <= MAX_DENSE_TERMS and training.n_rows >= 1.5 * layout.n_terms
    if plentiful:
        all_folds, total, plain_errors = _through_terms(training, layout, all_terms, has_constant)

    outputs, plain = [], None
    for output, (base, terms) in enumerate(zip(bases, all_terms, strict=True)):
        if plentiful:
            folds = all_folds[output]
        else:
            job = EigentermJob(training.front, training.output_units, terms, output)
            folds = training.gather(job, row_sets, "summing moments", N_REDUCED**2 / 2, 20_000)
        own = total_of(folds)
        validator = Rescaled(base, terms.degrees, folds, has_constant, work)
        with work.stage("choosing the penalty") as advance:
            energy = own.variation(0) if has_constant else own.squares[0]
            shapes = [(base.decay, base.smoothness)]
            validate = partial(validator.validate, output=0)
            prior = Search(
                validate, energy, own.n_rows, evidence.family.memory, shapes, advance
            ).run(layout.degrees)
        # The kept eigenterms cannot hold a rough kernel, which plenty of clean data can determine.
        margin = 1 - CLEAR_WIN / np.sqrt(folds[-1].n_rows)
        if plentiful and plain_errors[output] < margin * validate(prior).errors[-1]:
            plain = plain or least_squares(
                total, layout, training.front, has_constant, work, training
            )
            outputs.append(replace(plain[output], penalty="auto; none predicted better"))
            continue
        ratios = {q: scale / base.scales[q] for q, scale in prior.scales.items()}
        kept = np.flatnonzero(np.isin(terms.degrees, list(ratios)))
        gains = np.sqrt([1, *(ratios[q] for q in terms.degrees[kept].tolist()), 1])
        final = Statistics(linalg.scaled(own.take(np.r_[0, 1 + kept], [0]).matrix, gains), 1)
        outputs.append(_solve(evidence, prior, terms.rescaled(ratios), final))
    return outputs


def _with_all_orders(prior: Prior, layout: Layout) -> Prior:
    """An order too weak to show in a sample may pay on all rows, so each gets some eigenterms."""
    floor = 1e-3 * max(prior.scales.values())
    return replace(prior, scales={q: max(prior.scales.get(q, 0), floor) for q in layout.degrees})


def _through_terms(
    training: Training, layout: Layout, all_terms: list[Eigenterms], has_constant: bool
) -> tuple[list[list[Statistics]], Statistics, list[float]]:
    """Each output's folds, the terms' own statistics, and least squares' error on the last fold."""
    work, total = training.work, None
    all_folds: list[list[Statistics]] = [[] for _ in all_terms]
    for runs in rows.split(training.runs, N_FOLDS):
        (fold,) = gather_statistics(training, layout, [runs])
        total = fold if total is None else total + fold
        for output, terms in enumerate(all_terms):
            all_folds[output].append(terms.project(fold.take(np.arange(fold.size), [output]), work))
    assert total is not None
    system = System.of(without(total, fold), has_constant)
    factored = factorise(system, layout, training.front.taps is not None, work)
    errors = [
        float(held_out_errors(fold, system.with_constant(factored.solve(cross), output), output)[0])
        for output, cross in enumerate(system.cross)
    ]
    # A fit that would need a warning is no rival.
    return all_folds, total, [np.inf] * len(errors) if factored.warning else errors
