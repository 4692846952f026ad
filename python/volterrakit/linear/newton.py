"""A linear model under any loss, with a quadratic penalty, by Newton's method."""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.warn import warn
from volterrakit.base.work import Work
from volterrakit.fitting.descent import Iterate, QuadraticModel, levenberg_marquardt, solve_or_nan
from volterrakit.fitting.loss import Loss
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.sums import LossSums, UnknownSums
from volterrakit.linear.model import LinearModel
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import block_of_columns
from volterrakit.system.unknowns import Columns

MAX_STEPS = 100
# The damping that a descent starts with, which is next to none.
DAMPING = 1e-12
# A fold's fit stops within this of its least cost, which is as accurate as a search needs. Where
# the classes are nearly separable the whole cost is smaller than that, and a share of it decides.
FOLD_GAIN = 0.02
FOLD_SHARE = 1e-4
# On a long record: the most steps without curvature, and the share of the cost for the last step.
ROUGH_STEPS, LONG_SHARE = 12, 3e-9

# Takes the parameters of each model, with a constant first, and whether to sum the curvature.
MeasureLoss = Callable[[Floats, bool], LossSums]


@dataclass(frozen=True, eq=False)
class _Measured(Iterate):
    sums: LossSums


@dataclass(frozen=True, eq=False)
class _FoldsStep(Iterate):
    """Each field has a row for each fold. The parameters are those rows, joined."""

    # Half the gradient and half the Hessian of the cost on the other folds.
    gradients: Floats
    matrices: Floats
    held_losses: Floats
    held_gradients: Floats


class NewtonProblem:
    """The unknowns of a model on a sample of rows. Without a constant, θ starts at the unknowns."""

    def __init__(
        self, model: LinearModel, loss: Loss, unknowns: Columns, sample: Sample, work: Work
    ) -> None:
        self.model = model
        self.loss = loss
        self.unknowns = unknowns
        self.sample = sample
        self.work = work
        self.free = slice(int(not model.has_constant), None)
        self.size = 1 + len(unknowns.gains)
        self._variables = np.asfortranarray(unknowns.variables(sample.v))
        self._targets = sample.targets
        constant = sample.best_constant(loss)[0] - sample.bias
        if self._targets.shape[1] > 1:
            constant -= np.average(self._targets[:, 0], weights=sample.weights)
        self.start = (constant * np.eye(1, self.size)[0])[self.free]

    def padded(self, thetas: Floats, offset: float = 0.0) -> Floats:
        padded = np.zeros((thetas.size // len(self.start), self.size))
        padded[:, self.free] = thetas.reshape(len(padded), -1)
        padded[:, 0] += offset
        return padded

    def on_sample(
        self, sums: UnknownSums, runs: Runs | None, thetas: Floats, curved: bool
    ) -> LossSums:
        block = block_of_columns(self._variables, self._targets, runs, self.sample.weights)
        arguments = self.padded(thetas, self.sample.bias), curved, block, self.work.threads
        return self.work.run(curved * block.n_rows * self.size**2 / 8, sums.loss_sums, *arguments)

    def hessian(self, curvature: Statistics | None) -> Floats:
        assert curvature is not None
        return curvature.gram[self.free, self.free]

    def penalty(self, matrix: Floats) -> Floats:
        """The penalty over θ. The constant is free."""
        return np.pad(matrix, (int(self.model.has_constant), 0))

    def approach(
        self, measure: MeasureLoss, penalty: Floats, theta: Floats, guess: Floats
    ) -> Floats:
        """BFGS from a guess at the Hessian, for as long as it gains. It sums no curvature."""

        def at(theta: Floats) -> tuple[float, Floats]:
            measured = measure(theta, False)
            of_penalty = penalty @ theta
            cost = measured.losses[0] + theta @ of_penalty
            return cost, measured.gradients[0, self.free] + of_penalty

        matrix = linalg.add_ridge(guess + penalty, 1e-30)
        cost, gradient = at(theta)
        gain = 0.0
        for _ in range(ROUGH_STEPS):
            change = solve_or_nan(matrix, -gradient, self.work)
            last = gain
            gain = float(-change @ gradient)
            # Gains fall by a steady factor, so the next can be foreseen.
            if gain >= 0 and (gain < LONG_SHARE * cost or 10 * gain**2 < LONG_SHARE * cost * last):
                return theta + change
            lower, after = at(theta + change)
            secant = after - gradient
            predicted = matrix @ change
            if not (lower < cost and secant @ change > 0):
                break
            added = np.outer(secant, secant / (secant @ change))
            matrix += added - np.outer(predicted, predicted / (predicted @ change))
            theta = theta + change
            cost = lower
            gradient = after
        return theta

    def minimise(
        self, measure: MeasureLoss, penalty: Floats, theta: Floats, share: float = 1e-12
    ) -> tuple[Floats, LossSums]:
        """The best θ, and the sums there. The last step gains under `share` of the cost."""
        scales = np.zeros(len(theta))

        def evaluate(theta: Floats) -> _Measured:
            measured = measure(theta, True)
            (loss,) = measured.losses
            return _Measured(theta, loss, loss + theta @ penalty @ theta, measured)

        def expand(step: _Measured) -> QuadraticModel[_Measured]:
            matrix = linalg.add_ridge(self.hessian(step.sums.curvature) + penalty, 1e-30)
            # Far from the optimum the curvature can be all but zero, so the largest so far damps.
            np.maximum(scales, matrix.diagonal(), out=scales)
            gradient = step.sums.gradients[0, self.free] + penalty @ step.parameters
            least = 1e-9 + share * step.cost
            return QuadraticModel(
                step.cost, gradient, matrix, scales, lambda d: evaluate(step.parameters + d), least
            )

        steps = levenberg_marquardt(evaluate(theta), expand, self.work, DAMPING)
        (step,) = deque(itertools.islice(steps, MAX_STEPS), maxlen=1)
        if next(steps, None):
            message = "Newton's method did not converge. Use penalty='auto', or fewer terms."
            warn(message, ConvergenceWarning)
        # A last step gains too little to be measured, but doubles the digits that are right.
        near = expand(step)
        change = solve_or_nan(near.matrix, -near.gradient, self.work)
        is_last = -change @ near.gradient <= near.least_gain and abs(change).max(initial=0) < 1e-2
        return step.parameters + (change if is_last else 0), step.sums


class NewtonFolds:
    """Cross-validation on the sample. All folds are fitted at once, each from its last fit."""

    def __init__(self, problem: NewtonProblem) -> None:
        self.problem = problem
        self.folds = problem.sample.folds
        n_folds = len(self.folds)
        self.sums = UnknownSums(problem.unknowns, problem.loss, n_folds)
        self.thetas = np.tile(problem.start, (n_folds, 1))

    def validate(self, matrix: Floats) -> tuple[Floats, Floats]:
        """Each fold's held-out loss, and the gradient of their sum in the penalty's diagonal."""
        problem = self.problem
        penalty = problem.penalty(matrix)
        shape = self.thetas.shape
        others = 1 - np.eye(len(self.thetas))
        counter = itertools.count()

        def evaluate(thetas: Floats, matrices: Floats | None) -> _FoldsStep:
            curved = matrices is None
            parts = [problem.on_sample(self.sums, held, thetas, curved) for held in self.folds]
            if matrices is None:
                hessians = [problem.hessian(part.curvature) for part in parts]
                matrices = linalg.add_ridge(np.tensordot(others, hessians, 1) + penalty, 1e-30)
            # The axes are the fold whose rows are summed, then the fold whose fit is scored.
            losses = np.array([part.losses for part in parts])
            gradients = np.array([part.gradients[:, problem.free] for part in parts])
            of_penalty = thetas.reshape(shape) @ penalty
            loss = np.vdot(others, losses)
            fitted = np.einsum("fk,fki->ki", others, gradients) + of_penalty
            held = losses.diagonal(), np.einsum("kki->ki", gradients)
            cost = loss + np.vdot(of_penalty, thetas)
            return _FoldsStep(thetas, loss, cost, fitted, matrices, *held)

        def expand(step: _FoldsStep) -> QuadraticModel[_FoldsStep]:
            # A Hessian costs as much as many steps, so one serves several.
            taken = next(counter)
            near = evaluate(step.parameters, None) if taken and taken % 3 == 0 else step
            return QuadraticModel(
                near.cost,
                near.gradients,
                near.matrices.copy(),
                np.einsum("kii->ki", near.matrices),
                lambda change: evaluate(near.parameters + change, near.matrices),
                1e-12 * near.cost,
            )

        start = evaluate(self.thetas.ravel(), None)
        steps = levenberg_marquardt(start, expand, problem.work, DAMPING)
        last = next(steps)
        for step in itertools.islice(steps, MAX_STEPS):
            change = (last.parameters - step.parameters).reshape(shape)
            gains = np.sum(last.gradients * change, axis=1)
            last = step
            # A damped step gains little even far from the least cost.
            is_newton = np.vdot(change, step.matrices @ change[..., None]) > gains.sum() / 2
            if is_newton and gains.max() < min(FOLD_GAIN, FOLD_SHARE * step.cost):
                break
        self.thetas = last.parameters.reshape(shape)
        # By implicit differentiation, dθ = -(XᵀWX + Λ)⁻¹ dΛ θ.
        adjoints = solve_or_nan(last.matrices, last.held_gradients, problem.work)
        gradient = -2 * np.sum(adjoints * self.thetas, 0)
        return last.held_losses, gradient[problem.model.has_constant :]
