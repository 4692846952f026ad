"""The fit with a learned prior, by whichever route suits the numbers of rows and terms."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from volterrakit.base import linalg, packed
from volterrakit.base.arguments import Floats
from volterrakit.base.limits import MAX_DENSE_TERMS, MAX_TERMS
from volterrakit.base.work import Work
from volterrakit.bases.basis import Basis
from volterrakit.fitting.equations import NormalEquations
from volterrakit.fitting.folds import N_FOLDS, cut_folds
from volterrakit.fitting.loss import RowSample
from volterrakit.fitting.statistics import Statistics, gather_statistics, total_of
from volterrakit.fitting.training import Training
from volterrakit.linear.auto.dual import DualSolver, dual_parts
from volterrakit.linear.auto.prior import Prior, PriorFamily, second_moments
from volterrakit.linear.auto.rescaled import Rescaled
from volterrakit.linear.auto.search import CLEAR_WIN, PriorSearch
from volterrakit.linear.auto.strongest import project, strongest_terms
from volterrakit.linear.auto.tuning import TuningData
from volterrakit.linear.auto.validation import Validation
from volterrakit.linear.least_squares import NoPenalty, factorise
from volterrakit.linear.newton import NewtonFolds, NewtonProblem
from volterrakit.linear.penalty import Choice, LinearModel, Penalty
from volterrakit.linear.results import Solution, build_output, solve_by_root
from volterrakit.linear.sums import UnknownSums
from volterrakit.signals.samples import block_of_columns
from volterrakit.system.eigenterms import Eigenterms
from volterrakit.system.filters import InputFilters
from volterrakit.system.output import as_shares
from volterrakit.system.polynomial_output import PolynomialOutput
from volterrakit.system.system import System
from volterrakit.system.terms import TermLayout

# The largest matrix that the search factorises, over terms or over rows.
MAX_EXACT = 3000
# When both are larger: the rows that tune the prior's shape, and the eigenterms that are kept.
N_REDUCED = 2000


# While a loss with no closed form is tuned it keeps this many eigenterms, and then this many.
TUNED_TERMS = 500
FITTED_TERMS = 1000


class LearnedPrior(Penalty):
    phrase = "with penalty='auto'"

    @property
    def n_folds(self) -> int:
        return N_FOLDS

    def check(self, model: LinearModel, bases: tuple[Basis, ...], work: Work) -> None:
        model.layout.check_size(bases, MAX_TERMS, self.phrase)
        model.layout.check_width(bases, MAX_DENSE_TERMS)

    def check_resumable(self, model: LinearModel) -> None:
        if model.layout.n_terms > MAX_EXACT:
            raise ValueError(
                f"With penalty='auto', partial_fit takes up to {MAX_EXACT:,} terms, but this model "
                f"has {model.layout.n_terms:,}. Use fit, which also reads from disk, a smaller "
                "model, or another penalty."
            )

    def fit(
        self, model: LinearModel, training: Training
    ) -> tuple[list[PolynomialOutput], list[Statistics] | None]:
        if model.layout.n_terms > MAX_EXACT:
            return _fit_large(model, training), None
        return super().fit(model, training)

    def solve(
        self,
        model: LinearModel,
        folds: list[Statistics],
        blank: System,
        work: Work,
        training: Training | None,
    ) -> list[PolynomialOutput]:
        return _fit_from_statistics(model, folds, blank.filters, work, training)

    def choose(self, model: LinearModel, training: Training, sample: RowSample) -> Choice:
        """The prior's shape comes from a grid, and its scales from the usual search."""
        work, n_rows = training.work, len(sample.y)
        family = PriorFamily(training.filters, model.layout, sample.v.T @ sample.v / n_rows)

        @lru_cache(1)
        def prepared(decay: float, smoothness: float, *degrees: int) -> tuple[Floats, NewtonFolds]:
            unit = Prior(decay, smoothness, dict.fromkeys(degrees, 1.0))
            terms = strongest_terms(family, unit, TUNED_TERMS, work)
            folds = NewtonFolds(NewtonProblem(model, terms, sample, work))
            return np.equal.outer(degrees, terms.degrees), folds

        def validate(prior: Prior) -> Validation:
            in_order, folds = prepared(*np.exp(prior.logs[:2].round(9)), *prior.scales)
            precisions = np.exp(-prior.logs[2:]) @ in_order
            errors, slopes = folds.validate(np.diag(precisions))
            return Validation(errors, lambda: np.r_[0, 0, -(in_order @ (slopes * precisions))])

        m, null = family.memory, n_rows * model.loss.best_constant(sample.y)[1]
        lengths = [0.4, max(m / 20, 0.7), max(m / 8, 1.2)] if family.is_smooth else [0.4]
        shapes = [(decay, length) for decay in (m / 8, m / 2, 3 * m) for length in lengths]
        with work.stage("choosing the penalty") as advance:
            prior = PriorSearch(validate, null, n_rows, m, shapes, advance).run(
                model.layout.degrees
            )
        terms = strongest_terms(family, prior, FITTED_TERMS, work)
        layout = model.layout.keep(prior.scales)
        return Choice(layout, terms, np.eye(len(terms.gains)), family.describe(prior))


def _fit_from_statistics(
    model: LinearModel,
    folds: list[Statistics],
    filters: InputFilters,
    work: Work,
    training: Training | None,
) -> list[PolynomialOutput]:
    """For up to `MAX_EXACT` terms. The rows of a short record are used too, if at hand."""
    total, layout, has_constant = total_of(folds), model.layout, model.has_constant
    energies = (
        np.array([total.variation(o) for o in range(total.n_outputs)])
        if has_constant
        else total.squares
    )
    short = training is not None and total.n_rows <= MAX_EXACT
    in_memory = training.sample(total.n_rows) if training and short else None
    family = PriorFamily(filters, layout, second_moments(filters, layout, total))
    tuning = TuningData(family, has_constant, work, total.n_rows, energies, folds, in_memory)
    outputs = []
    for output, prior in enumerate(_tune_all(tuning)):
        own = total.take(layout.positions(prior.scales), [output])
        terms = strongest_terms(family, prior, MAX_EXACT, work)
        outputs.append(_solve(model, tuning, prior, terms, project(terms, own, work)))
    return outputs


def _fit_large(model: LinearModel, training: Training) -> list[PolynomialOutput]:
    """For more than `MAX_EXACT` terms: exactly in the dual if the record is short, or reduced."""
    layout, has_constant = model.layout, model.has_constant
    short = training.n_rows <= MAX_EXACT
    v, y = training.sample(training.n_rows if short else N_REDUCED)
    family = PriorFamily(training.filters, layout, v.T @ v / len(v))
    energies = np.sum((y - has_constant * y.mean(axis=0)) ** 2, axis=0)
    tuning = TuningData(family, has_constant, training.work, len(v), energies, None, (v, y))
    priors = _tune_all(tuning)
    if short:
        return [_solve_short(model, tuning, v, y[:, [o]], prior) for o, prior in enumerate(priors)]
    return _fit_reduced(model, training, tuning, priors)


def _tune_all(tuning: TuningData) -> list[Prior]:
    with tuning.work.stage("choosing the penalty") as advance:
        return [tuning.tune(output, advance) for output in range(len(tuning.energies))]


def _solve(
    model: LinearModel, tuning: TuningData, prior: Prior, terms: Eigenterms, statistics: Statistics
) -> PolynomialOutput:
    equations, solution = _solution(model, prior, terms, statistics, tuning.work)
    return build_output(model, equations, solution, tuning.family.describe(prior))


def _solution(
    model: LinearModel, prior: Prior, terms: Eigenterms, statistics: Statistics, work: Work
) -> tuple[NormalEquations, Solution]:
    """The posterior of standard normal unknowns, from their statistics for one output."""
    equations = NormalEquations.of(statistics, model.has_constant)
    # On clean data the prior is so weak that the rounding errors of G can outweigh the identity.
    matrix = linalg.add_to_diagonal(equations.gram.copy(), 1.0)
    root = linalg.invert_lower(
        linalg.guarded_cholesky(matrix, 1e-16 * equations.energies, work)[0], work
    )
    dof = model.has_constant + len(root) - float(np.vdot(root, root))
    layout = model.layout.keep(prior.scales)
    return equations, solve_by_root(layout, terms, statistics, equations, 0, root, dof)


def _solve_short(
    model: LinearModel, tuning: TuningData, v: Floats, y: Floats, prior: Prior
) -> PolynomialOutput:
    """The eigenterms give the error bars. If they are not all the terms, the dual gives the fit."""
    family, work, has_constant = tuning.family, tuning.work, tuning.has_constant
    layout = family.layout.keep(prior.scales)
    terms = strongest_terms(
        family, prior, MAX_EXACT if layout.n_terms <= MAX_EXACT else N_REDUCED, work
    )
    block = block_of_columns(terms.variables(v), y)
    statistics = work.run(1e10, UnknownSums(terms).statistics, block, work.threads)
    equations, reduced = _solution(model, prior, terms, statistics, work)
    if layout.n_terms <= MAX_EXACT:
        return build_output(model, equations, reduced, family.describe(prior))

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
    shares = as_shares({q: np.var(gram @ weights) for q, gram in grams.items()})
    exact = replace(
        reduced, coefs=coefs, loss=float(weights @ weights), shares=shares, dof=len(v) - spare
    )
    return build_output(model, equations, exact, family.describe(prior))


def _fit_reduced(
    model: LinearModel, training: Training, tuning: TuningData, priors: list[Prior]
) -> list[PolynomialOutput]:
    """Keeps each prior's shape and its strongest eigenterms, and retunes the scales on all rows."""
    layout, work, has_constant = tuning.family.layout, training.work, tuning.has_constant
    bases = [_with_all_orders(prior, layout) for prior in priors]
    all_terms = [strongest_terms(tuning.family, base, N_REDUCED, work) for base in bases]
    row_sets = cut_folds(training.runs).held
    plentiful = layout.n_terms <= MAX_DENSE_TERMS and training.n_rows >= 1.5 * layout.n_terms
    if plentiful:
        all_folds, total, plain_errors = _through_terms(training, layout, all_terms, has_constant)

    outputs, plain = [], None
    for output, (base, terms) in enumerate(zip(bases, all_terms, strict=True)):
        if plentiful:
            folds = all_folds[output]
        else:
            sums = UnknownSums(terms)
            folds = sums.over_rows(sums.statistics, training, output, row_sets, N_REDUCED**2 / 2)
        own = total_of(folds)
        validator = Rescaled(base, terms.degrees, folds, has_constant, work)
        with work.stage("choosing the penalty") as advance:
            energy = own.variation(0) if has_constant else own.squares[0]
            shapes = [(base.decay, base.smoothness)]
            validate = partial(validator.validate, output=0)
            prior = PriorSearch(
                validate, energy, own.n_rows, tuning.family.memory, shapes, advance
            ).run(layout.degrees)
        # The kept eigenterms cannot hold a rough kernel, which plenty of clean data can determine.
        margin = 1 - CLEAR_WIN / np.sqrt(folds[-1].n_rows)
        if plentiful and plain_errors[output] < margin * validate(prior).errors[-1]:
            plain = plain or NoPenalty().solve(model, [total], training.system(), work, training)
            outputs.append(replace(plain[output], penalty="auto; none predicted better"))
            continue
        ratios = {q: scale / base.scales[q] for q, scale in prior.scales.items()}
        kept = np.flatnonzero(np.isin(terms.degrees, list(ratios)))
        gains = np.sqrt([1, *(ratios[q] for q in terms.degrees[kept].tolist()), 1])
        final = Statistics(
            linalg.scaled(own.take(np.r_[0, 1 + kept], [0]).matrix, gains), 1, own.n_rows
        )
        outputs.append(_solve(model, tuning, prior, terms.rescaled(ratios), final))
    return outputs


def _with_all_orders(prior: Prior, layout: TermLayout) -> Prior:
    """An order too weak to show in a sample may pay on all rows, so each gets some eigenterms."""
    floor = 1e-3 * max(prior.scales.values())
    return replace(prior, scales={q: max(prior.scales.get(q, 0), floor) for q in layout.degrees})


def _through_terms(
    training: Training, layout: TermLayout, all_terms: list[Eigenterms], has_constant: bool
) -> tuple[list[list[Statistics]], Statistics, list[float]]:
    """Each output's folds, the terms' own statistics, and least squares' error on the last fold."""
    work, total = training.work, None
    all_folds: list[list[Statistics]] = [[] for _ in all_terms]
    for runs in cut_folds(training.runs).held:
        (fold,) = gather_statistics(training, layout, [runs])
        total = fold if total is None else total + fold
        for output, terms in enumerate(all_terms):
            all_folds[output].append(
                project(terms, fold.take(np.arange(fold.size), [output]), work)
            )
    assert total is not None
    equations = NormalEquations.of(total - fold, has_constant)
    factored = factorise(equations, layout, training.filters.taps is not None, work)
    errors = [
        float(fold.errors(equations.with_constant(factored.solve(cross), output), output)[0])
        for output, cross in enumerate(equations.cross)
    ]
    # A fit that would need a warning is no rival.
    return all_folds, total, [np.inf] * len(errors) if factored.warning else errors
