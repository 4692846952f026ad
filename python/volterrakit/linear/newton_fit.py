"""A linear model under a loss that has no closed form, with any spike history beside it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from volterrakit.base.arguments import Floats
from volterrakit.fitting.folds import N_FOLDS, held_out_gain
from volterrakit.fitting.loss import Loss
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import NormalEquations
from volterrakit.fitting.sums import LossSums, Offsets, UnknownSums
from volterrakit.fitting.training import Training
from volterrakit.linear.model import Choice, LinearModel
from volterrakit.linear.newton import LONG_SHARE, NewtonFolds, NewtonProblem
from volterrakit.linear.solution import Solution, build_output, inverse_root
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt, block_of_columns
from volterrakit.system.eigenterms import Eigenterms
from volterrakit.system.filters import InputFilters
from volterrakit.system.links import SpikeHistory
from volterrakit.system.output import Evidence
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.polynomial_output import PolynomialOutput
from volterrakit.system.unknowns import Columns, ScaledTerms, SomeColumns

# The rows that show how the readout divides among the orders.
SHARE_ROWS = 2000
FOLD_RIDGE = 1e-2
# A fit to a sample, which only starts that to all rows, stops within this share of its least cost.
START_SHARE = 1e-3
# The Hessian of all rows is first guessed from one in so many.
GUESS_THINNING = 6


class _WithHistory(Columns):
    """A model's columns, and then those of a spike history. So is its v."""

    def __init__(self, inner: Columns, history: SpikeHistory) -> None:
        self.inner = inner
        self.history = history
        self.width = history.filters.width
        self.gains = np.r_[inner.gains, np.ones(self.width)]

    def products(self) -> tuple[int, list[NDArray[np.uint32]]]:
        count, groups = self.inner.products()
        past = np.arange(count, count + self.width, dtype=np.uint32)
        return count + self.width, [*groups, past[:, None]]

    def variables(self, v: Floats) -> Floats:
        return np.hstack([self.inner.variables(v[:, : -self.width]), v[:, -self.width :]])

    def collect(self, filters: InputFilters, excerpt: Excerpt) -> Floats:
        return np.hstack([filters.collect(excerpt), self.history.columns(excerpt)])


@dataclass(frozen=True, eq=False)
class NewtonFit:
    model: LinearModel
    training: Training
    loss: Loss
    sample: Sample
    choice: Choice
    # The penalty on each weight of a spike history.
    history_ridge: float

    def fit(self, output: int) -> tuple[PolynomialOutput, SpikeHistory | None]:
        """On the sample, then on all rows. Error bars are Laplace's approximation."""
        choice = self.choice
        history = self.training.history
        work = self.training.work
        unknowns = choice.unknowns
        size = len(choice.matrix)
        matrix = choice.matrix
        sample = self.sample
        joint: Columns = unknowns
        if history and sample.past is not None:
            joint = _WithHistory(unknowns, history)
            matrix = block_diag(matrix, self.history_ridge * np.eye(history.filters.width))
            sample = replace(sample, v=np.hstack([sample.v, sample.past]), feedback=None)
        theta, measured, on_sample = self._minimised(joint, sample, matrix, output)
        assert measured.curvature is not None
        equations = NormalEquations.of(measured.curvature, self.model.has_constant)
        root, dof = inverse_root(equations, matrix, 1e-12 * equations.energies + 1e-30, work)
        values = theta[1 : 1 + size]
        means = equations.means[:size]
        coefs = np.r_[theta[0], unknowns.coefficients(values)]
        low_rank = unknowns.low_rank(theta[0], values, choice.layout)
        readout = Polynomial(choice.layout, coefs, low_rank=low_rank)
        readouts = readout.evaluate(self.sample.v, work.threads)
        readouts += 0 if sample.offsets is None else sample.offsets
        constant_variance = 0.0
        if history and sample.past is not None:
            readouts += sample.past @ theta[1 + size :]
            history = replace(history, weights=theta[1 + size :], root=_triangle(root[:, size:]))
            # The constant also moves with the history's weights, which are summed out here.
            shift = root @ equations.means
            root = root[:, :size]
            means = np.asarray(np.linalg.lstsq(root, shift)[0], np.float64)
            constant_variance = float(np.sum((shift - root @ means) ** 2))
            root = _triangle(root)
        weights = 1.0 if sample.weights is None else sample.weights
        dispersion = self.loss.dispersion(sample.y[:, 0], readouts, weights, dof)
        solution = Solution(
            choice.layout,
            coefs,
            measured.losses[0],
            self.training.n_rows * sample.best_constant(self.loss)[1],
            self._shares(values),
            dof,
            unknowns,
            root,
            means,
            penalty=choice.matrix,
            is_tuned=choice.is_tuned,
            low_rank=low_rank,
            evidence=self._evidence(on_sample) if choice.evidence is None else choice.evidence,
            criterion=self.loss,
            dispersion=dispersion,
        )
        equations = replace(equations, weight=1 / (1 / equations.weight + constant_variance))
        if history and history.root is not None:
            history = replace(history, root=history.root * np.sqrt(dispersion))
        words = choice.words, choice.strength, choice.curve
        noise = None if self.loss.has_link else self.training.noise_sample()
        return build_output(self.model, equations, solution, noise, output, *words), history

    def _shares(self, values: Floats) -> dict[int, float]:
        unknowns = self.choice.unknowns
        degrees = self.choice.layout.degrees
        if len(degrees) == 1:
            return {degrees[0]: 1.0}
        v = self.training.sample(SHARE_ROWS, with_outputs=False).v
        block = block_of_columns(unknowns.variables(v), v[:, :1])
        statistics = UnknownSums(unknowns).statistics(block, self.training.work.threads)
        return statistics.shares(unknowns.degrees, values)

    def _minimised(
        self, columns: Columns, sample: Sample, matrix: Floats, output: int
    ) -> tuple[Floats, LossSums, Floats]:
        """The constant and the unknowns, the sums there, and the θ that suits the sample."""
        training = self.training
        n_rows = training.n_rows
        problem = NewtonProblem(self.model, self.loss, columns, sample, training.work)
        on_sample = partial(problem.on_sample, UnknownSums(columns, self.loss), None)
        penalty = problem.penalty(matrix)
        is_whole = len(sample.y) >= n_rows
        share = 1e-12 if is_whole else START_SHARE
        first, measured = problem.minimise(on_sample, penalty, problem.start, share)
        if is_whole:
            return problem.padded(first)[0], measured, first
        on_rows = self._on_rows(problem, output)
        few = training.spread(n_rows // GUESS_THINNING, 64)
        measure = partial(on_rows, training.runs)
        guess = problem.hessian(on_rows(few, first, True).curvature) * n_rows / rows.count(few)
        near = problem.approach(measure, penalty, first, guess)
        theta, measured = problem.minimise(measure, penalty, near, LONG_SHARE)
        return problem.padded(theta)[0], measured, first

    def _on_rows(self, problem: NewtonProblem, output: int) -> Callable[..., LossSums]:
        """As a `MeasureLoss`, on the runs that it is given first."""
        training = self.training
        unknowns = self.choice.unknowns
        layout = self.choice.layout
        columns = problem.unknowns
        to_terms = None
        if isinstance(unknowns, Eigenterms) and layout.n_terms <= 2 * len(unknowns.gains):
            # The terms themselves are summed straight from the input, with no mixing on each row.
            columns = ScaledTerms.every(layout)
            pairs = zip(unknowns.orders, layout.orders, strict=True)
            maps = [products.project(np.eye(order.n_terms), 1).T for products, order in pairs]
            if training.history:
                columns = _WithHistory(columns, training.history)
                maps.append(np.eye(columns.width))
            to_terms = block_diag(1.0, *maps)
        sums = UnknownSums(columns, self.loss)
        offsets = Offsets.of(training.levels)

        def measure(runs: Runs, theta: Floats, curved: bool) -> LossSums:
            thetas = problem.padded(theta)
            size = len(sums.gains)
            job = partial(sums.loss_sums, thetas if to_terms is None else thetas @ to_terms, curved)
            cost = size * (size / 8 if curved else 8)
            (measured,) = sums.over_rows(job, training, output, [runs], cost, offsets)
            return measured if to_terms is None else measured.mapped(to_terms, training.work)

        return measure

    def _evidence(self, theta: Floats) -> Evidence:
        """Each higher order is left out of the folds' fits in turn. The lowest meets a constant."""
        sample = self.sample
        unknowns = self.choice.unknowns
        matrix = self.choice.matrix
        if len(sample.y) < 2 * N_FOLDS:
            return {}
        # A fold may be separable where the whole is not, which a faint ridge keeps finite.
        matrix = matrix + FOLD_RIDGE * np.diag(matrix.diagonal() < FOLD_RIDGE)
        whole = len(sample.y) * sample.best_constant(self.loss)[1]
        gains = {}

        def without(is_out: NDArray[np.bool_]) -> Floats:
            if is_out.all():
                # A column that is held at zero stands for none.
                is_kept = np.arange(len(is_out)) == 0
                penalty = np.full((1, 1), 1e20)
            else:
                is_kept = ~is_out
                penalty = matrix[np.ix_(~is_out, ~is_out)]
            columns = SomeColumns(unknowns, is_kept)
            problem = NewtonProblem(self.model, self.loss, columns, sample, self.training.work)
            folds = NewtonFolds(problem)
            if not is_out.any():
                folds.thetas[:] = theta[: folds.thetas.shape[1]]
            return folds.validate(penalty)[0]

        degrees = unknowns.degrees
        lowest, *higher = self.choice.layout.degrees
        losses = alone = without(degrees < 0)
        for degree in higher:
            alone = without(degrees == degree)
            gains[degree] = held_out_gain(losses, alone, whole)
        if len(higher) > 1:
            alone = without(degrees > lowest)
        gains[lowest] = held_out_gain(alone, without(degrees > 0), whole)
        return gains


def _triangle(root: Floats) -> Floats:
    """A square R with the same RᵀR."""
    return np.asarray(np.linalg.qr(root, mode="r"))
