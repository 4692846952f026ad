"""A polynomial Volterra model of the log-odds of a spike, with each of the three penalties."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
from scipy.special import logit

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.model.training import Options, Training, inner_outputs
from volterrakit.networks import newton
from volterrakit.networks.spikes import as_spikes, balanced_sample
from volterrakit.polynomial import least_squares, linalg
from volterrakit.polynomial.auto.eigenterms import Eigenterms
from volterrakit.polynomial.auto.fit import check_enough_rows
from volterrakit.polynomial.auto.prior import Family, Prior
from volterrakit.polynomial.auto.search import Search
from volterrakit.polynomial.auto.validation import Validation
from volterrakit.polynomial.kernel_penalty import KernelPenalty
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.poles import choose_poles
from volterrakit.polynomial.posterior import Posterior, ScaledTerms
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.regressor import VolterraRegressor
from volterrakit.polynomial.results import PenaltyCurve, PolynomialFit, PolynomialOutput
from volterrakit.polynomial.solve import Problem
from volterrakit.polynomial.statistics import as_shares, gather_statistics
from volterrakit.polynomial.system import System
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Piece, Samples
from volterrakit.work import Work

# A penalty is tuned on this many rows. The automatic one keeps this many eigenterms while it is
# tuned, and then this many in the fit.
SAMPLE_ROWS = 12_000
TUNED_TERMS = 500
FITTED_TERMS = 1000
# With another penalty every term is kept, and so there can be only this many.
MAX_TERMS = 3000
# The values in one block of the regressor matrix.
BLOCK_VALUES = 2**21
# A ridge, relative to each term's mean square, that keeps θ finite when the classes are separable.
LEAST_RIDGE = 1e-8


@dataclass(frozen=True, eq=False)
class Columns:
    """The regressors of the unknowns: the constant if there is one, then one for each unknown."""

    unknowns: Eigenterms | ScaledTerms
    has_constant: bool

    def of(self, v: Floats, threads: int) -> Floats:
        if isinstance(self.unknowns, ScaledTerms):
            layout, kept = self.unknowns.layout, self.unknowns.kept
            terms = _regressors(layout.compile(), v, threads)[:, kept] * self.unknowns.scales
            return np.hstack([np.ones((len(v), int(self.has_constant))), terms])
        parts = [np.ones((len(v), int(self.has_constant)))]
        for order in self.unknowns.orders:
            if len(order.tuples):
                z = v[:, order.variables] @ order.mix[:, : order.n_used]
                terms = _regressors(_core.Terms(order.n_used, [order.tuples]), z, threads)
                parts.append(np.multiply(terms, order.gains, out=terms))
        return np.hstack(parts)

    def padded(self, penalty: Floats) -> Floats:
        """The penalty over all the columns. The constant is free."""
        return np.pad(penalty, (int(self.has_constant), 0))


def _regressors(terms: _core.Terms, v: Floats, threads: int) -> Floats:
    piece = Piece.whole(v, v[:, :0], threads)
    return terms.regressors(Front.unchanged(v.shape[1]).block(piece), threads)


@dataclass(frozen=True, eq=False)
class _SlopesJob:
    front: Front
    units: Units
    columns: Columns
    theta: Floats
    offset: float = 0.0

    def __call__(self, piece: Piece) -> newton.Slopes:
        def measure(runs: rows.Runs) -> newton.Slopes:
            part = replace(piece, runs=runs)
            columns = self.columns.of(self.front.collect(part), piece.threads)
            y = inner_outputs(part, self.units)[:, 0]
            return newton.Slopes.of(columns, y, self.theta, self.offset)

        n_rows = rows.count(piece.runs)
        n_blocks = -(-n_rows * max(len(self.theta), self.front.width) // BLOCK_VALUES)
        return reduce(add, map(measure, rows.split(piece.runs, min(n_blocks, n_rows))))


@dataclass(frozen=True, eq=False)
class _Sample:
    v: Floats
    y: Floats
    offset: float
    work: Work

    def start(self, columns: Columns, size: int) -> Floats:
        """The θ of a constant rate."""
        return np.eye(1, size)[0] * columns.has_constant * (logit(self.y.mean()) - self.offset)

    def folds(self, columns: Columns) -> newton.Folds:
        check_enough_rows(len(self.y))
        matrix = columns.of(self.v, self.work.threads)
        start = self.start(columns, matrix.shape[1])
        return newton.Folds(matrix, self.y, self.offset, start, self.work)

    def slopes(self, columns: Columns, theta: Floats) -> newton.Slopes:
        front, units = Front.unchanged(self.v.shape[1]), Units.unchanged(1)
        piece = Piece.whole(self.v, self.y[:, None], self.work.threads)
        job = _SlopesJob(front, units, columns, theta, self.offset)
        return self.work.run(len(self.y) * len(theta) ** 2 / 2, job, piece)


def train_log_odds(
    model: VolterraRegressor, samples: Samples, options: Options, work: Work
) -> tuple[PolynomialFit, Training]:
    problem = Problem.of(model, options.bases, work)
    if not isinstance(problem.penalty, str):
        what = "for a 0/1 output with this penalty"
        problem.layout.check_size(options.bases, MAX_TERMS, what, "penalty='auto', ")
    training = Training.prepare(samples, options, work, problem.centres_x)
    training = choose_poles(as_spikes(training), problem.layout)
    sample = _Sample(*balanced_sample(training, SAMPLE_ROWS), work)
    fit = _with_prior if isinstance(problem.penalty, str) else _with_all_terms
    setting = replace(training.setting, output_units=Units.unchanged(1))
    return PolynomialFit(setting, (fit(problem, training, sample),), problem.layout), training


def _with_prior(problem: Problem, training: Training, sample: _Sample) -> PolynomialOutput:
    """The prior's shape comes from a grid, and its scales from the usual search."""
    work, rate = training.work, sample.y.mean()
    family = Family(training.front, problem.layout, sample.v.T @ sample.v / len(sample.v))
    latest: dict[tuple[float, ...], tuple[Columns, Floats, newton.Folds]] = {}

    def validate(prior: Prior) -> Validation:
        key = (*prior.logs[:2].round(6), *prior.scales)
        if key not in latest:
            latest.clear()
            unit = replace(prior, scales=dict.fromkeys(prior.scales, 1.0))
            terms = Eigenterms.of(family, unit, TUNED_TERMS, work)
            columns = Columns(terms, problem.has_constant)
            latest[key] = (
                columns,
                np.equal.outer(list(prior.scales), terms.degrees),
                sample.folds(columns),
            )
        columns, in_order, folds = latest[key]
        precisions = np.exp(-prior.logs[2:]) @ in_order
        errors, slopes = folds.validate(columns.padded(np.diag(precisions)))
        gradient = np.r_[0, 0, -(in_order @ (slopes[problem.has_constant :] * precisions))]
        return Validation(errors, lambda: gradient)

    m = family.memory
    lengths = [0.4, max(m / 20, 0.7), max(m / 8, 1.2)] if family.is_smooth else [0.4]
    shapes = [(decay, length) for decay in (m / 8, m / 2, 3 * m) for length in lengths]
    null = float(newton.deviances(logit(rate), sample.y).sum())
    with work.stage("choosing the penalty") as advance:
        search = Search(validate, null, len(sample.y), m, shapes, advance)
        prior = search.run(problem.layout.degrees)
    latest.clear()
    terms = Eigenterms.of(family, prior, FITTED_TERMS, work)
    layout, identity = problem.layout.keep(prior.scales), np.eye(len(terms.degrees))
    output = _fit(training, sample, layout, Columns(terms, problem.has_constant), identity)
    return replace(output, penalty=family.describe(prior))


def _with_all_terms(problem: Problem, training: Training, sample: _Sample) -> PolynomialOutput:
    layout, penalty, work, n_rows = problem.layout, problem.penalty, training.work, training.n_rows
    (statistics,) = gather_statistics(training, layout, [training.runs])
    system, kept = System.of(statistics, problem.has_constant), np.arange(layout.n_terms)
    if penalty is None:
        least_squares.check_enough_rows(layout, n_rows, problem.has_constant)
        # This leaves out the terms that a binary or spike input makes dependent.
        kept = least_squares.factorise(system, layout, training.front.taps is not None, work).kept
    scales = np.where(system.energies > 0, system.energies / n_rows, 1)[kept] ** -0.5
    columns = Columns(ScaledTerms(layout, kept, scales), problem.has_constant)
    ridge = LEAST_RIDGE * np.eye(len(kept))
    if not isinstance(penalty, KernelPenalty):
        return _fit(training, sample, layout, columns, ridge)

    matrix = n_rows * linalg.scaled(penalty.assemble(layout, training.front, work), scales)
    strength, curve = penalty.checked_strength(), None
    description = f"kernel penalty, {penalty.form} form, strength {{:.4g}}"
    if isinstance(strength, str):
        strengths = len(sample.y) / (matrix.diagonal().mean() or 1) * np.logspace(3, -7, 31)
        folds, scores = sample.folds(columns), []
        with work.stage("cross-validating", len(strengths)) as advance:
            for each in strengths:
                scores.append(folds.validate(columns.padded(each * matrix + ridge))[0].sum())
                advance(1)
        strength, description = float(strengths[np.argmin(scores)]), description + " by CV"
        curve = PenaltyCurve(strengths[::-1], np.array(scores[::-1]) / len(sample.y))
    output = _fit(training, sample, layout, columns, strength * matrix + ridge)
    return replace(output, penalty=description.format(strength), strength=strength, curve=curve)


def _fit(
    training: Training, sample: _Sample, layout: Layout, columns: Columns, penalty: Floats
) -> PolynomialOutput:
    """Newton's method on the sample, then on all rows. Error bars are Laplace's approximation."""
    work, first, full = training.work, int(columns.has_constant), columns.padded(penalty)

    def on_all_rows(theta: Floats) -> newton.Slopes:
        job = _SlopesJob(training.front, training.output_units, columns, theta)
        return training.gather(job, [training.runs], "a pass over all rows", len(theta) ** 2 / 2)[0]

    measures: list[Callable[[Floats], newton.Slopes]] = [partial(sample.slopes, columns)]
    theta = sample.start(columns, len(full))
    for measure in measures + [on_all_rows] * (len(sample.y) < training.n_rows):
        theta, slopes = newton.minimise(measure, full, theta, work)

    hessian, weight = slopes.hessian, slopes.hessian[0, 0]
    means = first * hessian[0, first:] / weight
    centred = hessian[first:, first:] - weight * np.outer(means, means)
    system = newton.stiffened(centred + penalty + 1e-12 * np.diag(hessian.diagonal()[first:]))
    factor = linalg.cholesky(system, work)
    if factor is None:
        raise ValueError(
            "The terms overflow float64. Use a lower order, or remove outliers from x."
        )
    root = linalg.invert_lower(factor, work)

    unknowns, coefs = columns.unknowns, np.zeros(1 + layout.n_terms)
    coefs[0] = first * theta[0]
    if isinstance(unknowns, Eigenterms):
        coefs[1:], degrees = unknowns.coefficients(theta[first:]), unknowns.degrees
    else:
        coefs[1 + unknowns.kept] = unknowns.scales * theta[first:]
        degrees = np.repeat(layout.degrees, [o.n_terms for o in layout.orders])[unknowns.kept]
    parts = columns.of(training.sample(2000)[0], work.threads)[:, first:] * theta[first:]
    return PolynomialOutput(
        Polynomial(layout, coefs, columns.has_constant),
        None,
        as_shares({q: float(np.var(parts @ (degrees == q))) for q in layout.degrees}),
        "none",
        first + float(np.vdot(linalg.multiply(root, centred, work), root)),
        Posterior(unknowns, root, False, means, first / weight, 1.0),
    )
