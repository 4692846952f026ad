"""Levenberg–Marquardt, on problems whose minima are known."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from support import assert_close
from volterrakit.base.work import Work
from volterrakit.fitting.descent import Iterate, QuadraticModel, levenberg_marquardt, solve_or_nan

MOST_STEPS = 500


def descend(residuals, jacobian, start, damping=1e-3, tolerance=0.0, second=None, **changes):
    """Every iterate on a sum of squares. `second` is the residuals' curvature along a change."""

    def evaluate(parameters):
        cost = float(np.sum(residuals(parameters) ** 2))
        return Iterate(parameters, cost, cost)

    def expand(at):
        j = jacobian(at.parameters)
        model = QuadraticModel(
            at.cost,
            j.T @ residuals(at.parameters),
            j.T @ j,
            np.ones(j.shape[1]),
            lambda change: evaluate(at.parameters + change),
            geodesic_term=second and (lambda change: j.T @ second(change)),
        )
        return replace(model, **changes)

    descent = levenberg_marquardt(
        evaluate(np.array(start, float)), expand, Work(1), damping, tolerance
    )
    steps = list(islice(descent, MOST_STEPS))
    assert len(steps) < MOST_STEPS
    return steps


def linear(a, b, **settings):
    return descend(lambda p: a @ p - b, lambda p: a, np.zeros(a.shape[1]), **settings)


def rosenbrock(start=(-1.2, 1), steepness=10, is_geodesic=False, **settings):
    return descend(
        lambda p: np.array([steepness * (p[1] - p[0] ** 2), 1 - p[0]]),
        lambda p: np.array([[-2 * steepness * p[0], steepness], [-1, 0]]),
        start,
        second=(lambda d: np.array([-2 * steepness * d[0] ** 2, 0])) if is_geodesic else None,
        **settings,
    )


def costs(steps):
    return np.array([step.cost for step in steps])


@pytest.fixture
def problem(rng):
    return rng.normal(size=(30, 4)), rng.normal(size=30)


def test_one_undamped_step_solves_a_quadratic(problem):
    start, first, *_ = linear(*problem, damping=1e-14)
    assert not start.parameters.any()
    assert_close(first.parameters, np.linalg.lstsq(*problem)[0])


def test_a_damped_step_is_a_ridge_regression(problem):
    a, b = problem
    scales = np.array([1.0, 2, 3, 4])
    first = linear(a, b, damping=5, scales=scales)[1]
    assert_close(first.parameters, np.linalg.solve(a.T @ a + np.diag(5 * scales), a.T @ b))


@pytest.mark.parametrize("is_geodesic", [False, True])
@pytest.mark.parametrize("damping", [1e-9, 1e3])
def test_the_cost_falls_at_each_step_to_rosenbrocks_minimum(is_geodesic, damping):
    steps = rosenbrock(is_geodesic=is_geodesic, damping=damping)
    assert_close(steps[-1].parameters, [1, 1], 1e-8)
    assert np.all(np.diff(costs(steps)) < 0)


def test_the_geodesic_term_follows_a_narrow_valley_in_fewer_steps():
    plain = rosenbrock(steepness=100)
    geodesic = rosenbrock(steepness=100, is_geodesic=True)
    assert_close(geodesic[-1].parameters, [1, 1], 1e-8)
    assert len(geodesic) < len(plain) / 2


@pytest.mark.parametrize("tolerance", [0.1, 0.2, 0.5])
def test_it_stops_at_the_first_two_small_gains_in_a_row(tolerance):
    whole = costs(rosenbrock(steepness=100))
    is_small = -np.diff(whole) < tolerance * whole[:-1]
    first = np.flatnonzero(is_small[:-1] & is_small[1:])[0]
    assert_close(costs(rosenbrock(steepness=100, tolerance=tolerance)), whole[: first + 3])


def test_a_step_that_promises_too_little_is_not_tried(problem):
    a, b = problem
    gain = b @ b - np.linalg.lstsq(a, b)[1][0]
    assert len(linear(a, b, least_gain=1.01 * gain, step=pytest.fail)) == 1
    assert len(linear(a, b, least_gain=0.99 * gain)) == 2


def test_damping_copes_with_a_repeated_column(problem):
    a, b = problem
    last = linear(np.column_stack([a, a[:, 0]]), b)[-1]
    assert last.cost == pytest.approx(np.linalg.lstsq(a, b)[1][0])


def test_a_singular_matrix_that_is_not_damped_leaves_the_start(problem):
    a, b = problem
    a[:, 2] = 0
    assert len(linear(a, b, scales=np.zeros(4))) == 1
    assert np.isnan(solve_or_nan(a.T @ a, a.T @ b, Work(1))).all()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_start_that_is_not_finite_is_not_expanded(value):
    start = Iterate(np.zeros(2), value, value)
    assert list(levenberg_marquardt(start, pytest.fail, Work(1), 1e-3)) == [start]


def test_a_step_to_where_the_cost_is_undefined_is_shortened():
    # From 10, the undamped step for log p = 0 lands at -13.
    with np.errstate(invalid="ignore"):
        steps = descend(np.log, lambda p: np.diag(1 / p), [10], damping=1e-9)
    assert_close(steps[-1].parameters, [1], 1e-8)


def test_stacked_problems_are_solved_independently(rng):
    a = rng.normal(size=(3, 20, 4))
    b = rng.normal(size=(3, 20))

    def errors(flat):
        return np.einsum("kni,ki->kn", a, flat.reshape(3, 4)) - b

    def evaluate(flat):
        cost = float(np.sum(errors(flat) ** 2))
        return Iterate(flat, cost, cost)

    def expand(at):
        gradient = np.einsum("kni,kn->ki", a, errors(at.parameters))
        matrix = np.einsum("kni,knj->kij", a, a)
        return QuadraticModel(
            at.cost, gradient, matrix, np.ones((3, 4)), lambda d: evaluate(at.parameters + d)
        )

    _, first = islice(levenberg_marquardt(evaluate(np.zeros(12)), expand, Work(1), 1e-14), 2)
    want = [np.linalg.lstsq(a[k], b[k])[0] for k in range(3)]
    assert_close(first.parameters.reshape(3, 4), want)
