"""A network's two ways downhill: Levenberg–Marquardt, and the paper's backpropagation."""

from collections.abc import Iterator

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.fitting.descent import Iterate, QuadraticModel, levenberg_marquardt, solve_or_nan
from volterrakit.networks.objective import NOISE_FLOOR, Objective, Point

# Levenberg–Marquardt stops after two steps in a row that each gain less than this share.
TOLERANCE = 1e-4
# Backpropagation stops once a window of steps gains less than that together.
MOMENTUM, WINDOW = 0.95, 100


def _iterate(point: Point, loss: float, ridge: Floats) -> Iterate:
    return Iterate(point.flat, loss, loss + float(ridge @ point.flat**2))


def _settle(objective: Objective, point: Point, ridge: Floats) -> Iterate:
    """The point under its constraint, and with the best coefficients if one solve finds them."""
    point = objective.constrained(point)
    if not objective.is_projected:
        return _iterate(point, objective.gradient(point)[0], ridge)
    loss, gradient, matrix = objective.equations(point, linear=True)
    on_coefs = ridge[: point.n_linear]
    # Units that coincide make the matrix singular, and an exact fit has no ridge to prevent that.
    system = linalg.add_ridge(matrix.copy(), on_coefs)
    downhill = -gradient - on_coefs * point.flat[: point.n_linear]
    change = solve_or_nan(system, downhill, objective.work)
    point = point.moved(change)
    reached = loss + float(change @ (2 * gradient + matrix @ change))
    if not (objective.loss.is_quadratic and reached > 1e-6 * loss):
        # The formula holds only for squares, and only if not too much has cancelled.
        reached = objective.gradient(point)[0]
    return _iterate(point, reached, ridge)


def gauss_newton(objective: Objective, start: Point, linear: bool = False) -> Iterator[Iterate]:
    """Yields the start, then each step until they no longer gain. `linear` fixes the weights.

    Where `_settle` solves for the coefficients, only the weights are damped. That is Golub and
    Pereyra's variable projection.
    """

    def expand(step: Iterate) -> QuadraticModel[Iterate]:
        point = start.with_flat(step.parameters)
        loss, gradient, matrix = objective.equations(point, linear)
        ridge = objective.ridge(point, loss)
        size = len(gradient)
        linalg.add_ridge(matrix, ridge[:size])
        scales = _damping_scales(objective, point, matrix.diagonal())
        if objective.sigmoid is None and not linear:
            _keep_norms(point, matrix)
        return QuadraticModel(
            _iterate(point, loss, ridge).cost,
            gradient + (ridge * point.flat)[:size],
            matrix,
            scales,
            lambda change: _settle(objective, point.moved(change), ridge),
        )

    first = _settle(objective, start, objective.ridge(start, objective.gradient(start)[0]))
    damping = 1e-6 if linear else 1e-2
    for step in levenberg_marquardt(first, expand, objective.work, damping, TOLERANCE):
        yield step
        if step.loss < NOISE_FLOOR * objective.rows.n_rows:
            return


def _damping_scales(objective: Objective, point: Point, diagonal: Floats) -> Floats:
    """The coordinates are whitened, so all weights share one scale."""
    scales = diagonal + 1e-9
    if len(diagonal) > point.n_linear:
        scales[point.n_linear :] = scales[point.n_linear :].mean()
    if objective.is_projected:
        scales[: point.n_linear] = 0
    return scales


def _keep_norms(point: Point, matrix: Floats) -> None:
    """Makes the matrix stiff along each unit's own weights, so that a step only turns them."""
    n_units, length = point.weights.shape
    stiffness = 1e3 * matrix.diagonal().max()
    for unit in range(n_units):
        block = slice(point.n_linear + unit * length, point.n_linear + (unit + 1) * length)
        matrix[block, block] += stiffness * point.weights[unit] * point.weights[unit, :, None]


def backpropagation(objective: Objective, point: Point, linear: bool = False) -> Iterator[Iterate]:
    """As `gauss_newton`, by gradient descent with momentum on all the rows at once.

    A fixed rate diverges on high degrees. So a step that raises the cost is taken back, along with
    the momentum and half the rate, and each that lowers it raises the rate a little.
    """
    point = objective.constrained(point)
    n_rows = objective.rows.n_rows
    loss, gradient = objective.gradient(point)
    yield _iterate(point, loss, objective.ridge(point, loss))
    rate = 0.01
    velocity = np.zeros(point.n_linear if linear else len(gradient))
    gains: list[float] = []
    while rate > 1e-30 and NOISE_FLOOR * n_rows < loss < np.inf:
        ridge = objective.ridge(point, loss)
        cost = _iterate(point, loss, ridge).cost
        mean_gradient = (gradient + ridge * point.flat)[: len(velocity)] / n_rows
        velocity = MOMENTUM * velocity - rate * mean_gradient
        moved = objective.constrained(point.moved(velocity))
        new_loss, new_gradient = objective.gradient(moved)
        current = _iterate(moved, new_loss, ridge)
        if not current.cost < cost:
            rate = rate / 2
            velocity = np.zeros_like(velocity)
            continue
        point = moved
        loss = new_loss
        gradient = new_gradient
        rate = 1.02 * rate
        yield current
        gains = [*gains[-WINDOW:], 1 - current.cost / cost]
        if len(gains) > WINDOW and sum(gains) < TOLERANCE:
            return
