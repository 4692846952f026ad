"""The simulation error and its penalty, as a problem for the shared descent."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from statistics import median

import numpy as np
from scipy.linalg import block_diag

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.descent import Iterate, QuadraticModel, levenberg_marquardt
from volterrakit.state_space.batch import Batch
from volterrakit.system.feedback.dynamics import Dynamics

# In units of the noise on one independent row: the penalty on what a unit adds to the states and
# the outputs, and on the second differences of a curve of 8 intervals. Other entries have 1.
UNIT_PENALTY, CURVE_PENALTY = 10.0, 0.3
# The share of a step at which the errors' curvature is probed.
PROBE = 0.1
FIRST_DAMPING = 1e-3
# In multiply-adds: about what a row, and a step, take besides the sums.
ROW_COST, STEP_COST = 2000, 1e7


@dataclass(frozen=True, eq=False)
class Fit:
    """A network, with a starting state for each stretch of the batch that it was fitted on."""

    dynamics: Dynamics
    starts: Floats
    # The mean squared error after each step that led here.
    losses: tuple[float, ...] = ()

    @property
    def flat(self) -> Floats:
        return np.concatenate([self.dynamics.flat, self.starts.ravel()])

    def with_flat(self, flat: Floats) -> "Fit":
        size = len(self.dynamics.flat)
        starts = flat[size:].reshape(self.starts.shape)
        return Fit(self.dynamics.with_flat(flat[:size]), starts, self.losses)


def row_cost(dynamics: Dynamics) -> float:
    size = len(dynamics.flat)
    return ROW_COST + size * (
        size * dynamics.n_outputs / 2 + dynamics.n_states * len(dynamics.matrix)
    )


@cache
def roughness(size: int) -> Floats:
    differences = np.diff(np.eye(size), 2, axis=0)
    return CURVE_PENALTY * ((size - 3) / 8) ** 3 * differences.T @ differences


def penalty_matrix(dynamics: Dynamics, n_starts: int = 0) -> Floats:
    weights = np.ones(dynamics.matrix.shape)
    weights[:, dynamics.n_linear :] = UNIT_PENALTY
    leading = np.diag(np.r_[weights.ravel(), np.ones(dynamics.mix.size)])
    return block_diag(
        leading, *(roughness(len(curve)) for curve in dynamics.curves), np.eye(n_starts)
    )


def damping_scales(dynamics: Dynamics, diagonal: Floats) -> Floats:
    """JᵀJ's diagonal, with a floor. A curve's coefficients share theirs, so it moves as one."""
    scales = np.maximum(diagonal, 1e-3 * median(diagonal.tolist()) + 1e-12)
    end = dynamics.matrix.size + dynamics.mix.size
    for curve in dynamics.curves:
        scales[end : end + len(curve)] = scales[end : end + len(curve)].sum() / len(curve)
        end += len(curve)
    return scales


@dataclass(frozen=True, eq=False)
class Point(Iterate):
    fit: Fit
    errors: Floats


@dataclass(frozen=True, eq=False)
class Objective:
    batch: Batch
    # The size that no pole of A may pass.
    slowest: float
    work: Work
    # Takes the cost of each step.
    advance: Callable[[float], None]

    def descend(self, fit: Fit, noise: float, n_steps: int, tolerance: float) -> tuple[Fit, bool]:
        """Also gives whether it stopped by itself. `noise` scales the penalty."""
        batch = self.batch
        penalty = noise * penalty_matrix(fit.dynamics, fit.starts.size)
        is_missing = np.isnan(batch.y)
        n_values = max(1, is_missing.size - int(np.count_nonzero(is_missing)))

        def errors_of(trial: Fit) -> Floats:
            errors = batch.errors(trial.dynamics, trial.starts)
            errors[is_missing] = 0
            return errors

        def reach(flat: Floats) -> Point:
            trial = fit.with_flat(flat)
            if (stable := trial.dynamics.stabilised(self.slowest)) is not trial.dynamics:
                trial = replace(trial, dynamics=stable)
                flat = trial.flat
            loss = float(np.vdot(errors := errors_of(trial), errors))
            return Point(flat, loss, loss + float(flat @ penalty @ flat), trial, errors)

        def expand(point: Point) -> QuadraticModel[Point]:
            self.advance(len(batch.x) * row_cost(fit.dynamics) + len(penalty) ** 3 + STEP_COST)
            flat, here = point.parameters, point.fit
            gram, slopes = self._sums(here)

            def geodesic_term(change: Floats) -> Floats:
                moved = errors_of(fit.with_flat(flat + PROBE * change)) - point.errors
                pulled = here.dynamics.compiled.pull_back(
                    batch.x, batch.bounds, here.starts, batch.weighed(moved), batch.threads
                )
                return 2 / PROBE * (pulled / PROBE - gram @ change)

            scales = damping_scales(here.dynamics, gram.diagonal() + penalty.diagonal())
            return QuadraticModel(
                point.cost,
                slopes + penalty @ flat,
                gram + penalty,
                scales,
                lambda change: reach(flat + change),
                geodesic_term=geodesic_term if here.dynamics.n_units else None,
            )

        with np.errstate(all="ignore"):
            descent = levenberg_marquardt(
                reach(fit.flat), expand, self.work, FIRST_DAMPING, tolerance
            )
            points = [(point.fit, point.loss / n_values) for point in islice(descent, 1 + n_steps)]
        losses = (*fit.losses, *(loss for _, loss in points[1:] or points))
        return replace(points[-1][0], losses=losses), len(points) <= n_steps

    def _sums(self, fit: Fit) -> tuple[Floats, Floats]:
        """JᵀJ and Jᵀe, over the parameters and then the starting states."""
        batch = self.batch
        n = fit.dynamics.n_states
        size = len(fit.dynamics.flat)
        arguments = batch.x, batch.bounds, fit.starts, (batch.y, batch.roots), True, batch.threads
        cost = len(batch.x) * row_cost(fit.dynamics)
        shared, borders = self.work.run(cost, fit.dynamics.compiled.normal_equations, *arguments)
        across = borders[..., n:].reshape(-1, size + 1)
        gram = np.zeros((size + len(across),) * 2)
        gram[:size, :size] = shared[:size, :size]
        gram[size:, :size] = across[:, :size]
        gram[:size, size:] = across[:, :size].T
        for index, border in enumerate(borders):
            own = slice(size + index * n, size + (index + 1) * n)
            gram[own, own] = border[:, :n]
        return gram, np.concatenate([shared[size, :size], across[:, size]])
