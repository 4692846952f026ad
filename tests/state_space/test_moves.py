"""The moves of the search, and the tidying, against a simulation written out in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from support import assert_close
from volterrakit.base.work import Work
from volterrakit.state_space import moves
from volterrakit.state_space.batch import Batch
from volterrakit.state_space.objective import BatchFit, ErrorObjective
from volterrakit.state_space.subspace import subspace_fit
from volterrakit.system.dynamics import Dynamics, spline_columns

SLOWEST = 0.999


def simulate(fit, x):
    """The outputs, the states, each unit's z and each unit's w."""
    dynamics = fit.dynamics
    state = fit.starts[0]
    history = []
    for inputs in x:
        linear = np.r_[state, inputs, 1]
        z = dynamics.mix @ linear
        w = dynamics.units_at(z)
        following, y = np.split(dynamics.matrix @ np.r_[linear, w], [dynamics.n_states])
        history.append((y, state, z, w))
        state = following
    return [np.array(signal) for signal in zip(*history, strict=True)]


def outputs(fit, batch):
    return simulate(fit, batch.v)[0]


def batch_of(x, y):
    return Batch(x, y, np.arange(len(x)), 1, bounds=[0, len(x)])


def tidied(fit, batch, slowest=SLOWEST, **settings):
    return moves.tidied(fit, batch.trace(fit.dynamics, fit.starts)[1], slowest, **settings)


def curve_of(function):
    grid = np.linspace(-1, 1, 50)
    return np.linalg.lstsq(spline_columns(9, grid), function(grid))[0]


@pytest.fixture
def fit(rng):
    """3 states, 2 inputs, 2 outputs and 2 units. A cubic is the same spline on any knots."""
    matrix = 0.2 * rng.normal(size=(5, 8))
    curves = curve_of(lambda z: 0.3 + z + z**2), curve_of(lambda z: z**3 - z / 2)
    dynamics = Dynamics(3, 2, matrix, 0.15 * rng.normal(size=(2, 6)), curves)
    return BatchFit(dynamics, 0.1 * rng.normal(size=(1, 3)))


@pytest.fixture
def batch(rng, fit):
    """The output of `fit`, whose z stay well inside ±1."""
    x = rng.uniform(-1, 1, size=(150, 2))
    y, _, z, _ = simulate(fit, x)
    assert abs(z).max() < 0.8
    return batch_of(x, y)


@pytest.mark.parametrize("count", [1, 2])
def test_new_states_are_driven_but_leave_the_output(fit, batch, rng, count):
    fits = moves.with_new_states(fit, count, rng)
    for grown, pole in zip(fits, moves.NEW_POLES, strict=True):
        y, states, *_ = simulate(grown, batch.v)
        assert_close(y, batch.y)
        assert states.shape[1] == 3 + count
        assert states.std(axis=0).min() > 0.01
        assert_close(grown.dynamics.matrix.diagonal()[3 : 3 + count], [pole] * count)


def test_finer_curves_leave_the_output(fit, batch):
    (finer,) = moves.with_finer_curves(fit, batch)
    y, _, z, _ = simulate(finer, batch.v)
    assert [len(curve) - 3 for curve in finer.dynamics.curves] == [12, 12]
    assert_close(y, batch.y)
    assert_close([z.min(axis=0), z.max(axis=0)], [[-1, -1], [1, 1]])


def test_curves_get_no_finer_than_the_limit(fit, batch):
    for _ in range(4):
        (fit,) = moves.with_finer_curves(fit, batch)
    assert len(fit.dynamics.curves[0]) - 3 == moves.MOST_INTERVALS
    assert moves.with_finer_curves(fit, batch) == []


def test_tidying_normalises_the_inner_signals_and_leaves_the_output(fit, batch):
    y, states, z, w = simulate(tidied(fit, batch), batch.v)
    assert_close(y, batch.y)
    assert_close(states.mean(axis=0), np.zeros(3))
    assert_close(np.cov(states.T, bias=True), np.eye(3), 1e-8)
    assert_close([z.min(axis=0), z.max(axis=0)], [[-1, -1], [1, 1]])
    for unit in range(2):
        assert_close(np.polyfit(z[:, unit], w[:, unit], 1), [0, 0])


def test_tidying_with_slack_keeps_the_range_of_z(fit, batch):
    z = simulate(tidied(fit, batch, slack=np.inf), batch.v)[2]
    assert_close(z, simulate(fit, batch.v)[2])


def test_tidying_undoes_a_scale_that_the_output_does_not_show(fit, batch):
    matrix = fit.dynamics.matrix * [1, 1, 1, 1, 1, 1, 50, 50]
    curves = tuple(curve / 50 for curve in fit.dynamics.curves)
    scaled = replace(fit, dynamics=replace(fit.dynamics, matrix=matrix, curves=curves))
    assert_close(tidied(scaled, batch).flat, tidied(fit, batch).flat, 1e-8)


@pytest.mark.parametrize(("slowest", "pole"), [(0.95, 0.9), (0.8, 0.5)])
def test_a_curves_slope_joins_the_pole_only_within_the_limit(rng, slowest, pole):
    matrix = np.array([[0.5, 0.1, 0, 0.4], [1, 0, 0, 0]])
    dynamics = Dynamics(1, 1, matrix, np.eye(1, 3), (curve_of(lambda z: z),))
    batch = batch_of(rng.uniform(-1, 1, size=(100, 1)), np.zeros((100, 1)))
    tidy = tidied(BatchFit(dynamics, np.zeros((1, 1))), batch, slowest)
    assert tidy.dynamics.radius == pytest.approx(pole)


def test_a_new_unit_lowers_the_error_of_a_linear_fit_and_leads_to_the_system(rng):
    x = rng.uniform(-1, 1, size=(1000, 1))
    batch = batch_of(x, lfilter([0, 1], [1, -0.6], x + 0.5 * x**2, axis=0))
    objective = ErrorObjective(batch, SLOWEST, Work(1), lambda cost: None)
    linear, _ = objective.descend(subspace_fit(batch, 1, SLOWEST), 1e-9, 20, 1e-6)
    fits = moves.with_new_unit(linear, batch, rng, 3)
    assert [grown.dynamics.n_units for grown in fits] == [1, 1, 1]
    assert fits[0].error_on(batch) < 0.6 * linear.error_on(batch)
    # The curve acts on the input.
    z = simulate(fits[0], x[:100])[2]
    assert abs(np.corrcoef(z[:, 0], x[:100, 0])[0, 1]) > 0.99
    assert objective.descend(fits[0], 1e-9, 30, 1e-6)[0].error_on(batch) < 1e-8


def test_an_unfiltered_unit_drives_no_state_and_the_outputs_are_refitted(fit, batch):
    fits = moves.with_a_unit_unfiltered(fit, batch)
    assert len(fits) == 2
    for unit, cut in enumerate(fits):
        want = fit.dynamics.matrix[:3].copy()
        want[:, 6 + unit] = 0
        assert_close(cut.dynamics.matrix[:3], want)
        y, states, _, w = simulate(cut, batch.v)
        row = np.column_stack([states, batch.v, np.ones(len(y)), w])
        assert_close(y, row @ np.linalg.lstsq(row, batch.y)[0], 1e-4)


def test_the_state_that_nothing_reads_is_the_one_removed(fit, batch, rng):
    # A rotation hides it among the others.
    grown = moves.with_new_states(fit, 1, rng)[1]
    rotation = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    turned = grown.dynamics.transformed(rotation, rotation.T, np.zeros(4))
    smaller = moves.without_a_state(BatchFit(turned, grown.starts @ rotation))
    assert smaller.dynamics.n_states == 3
    assert_close(outputs(smaller, batch), batch.y, 1e-8)


@pytest.mark.parametrize("unit", [0, 1])
def test_removing_an_idle_unit_leaves_the_output(fit, batch, unit):
    fit.dynamics.matrix[:, 6 + unit] = 0
    smaller = replace(fit, dynamics=fit.dynamics.without_unit(unit))
    assert smaller.dynamics.n_units == 1
    assert_close(outputs(smaller, batch), outputs(fit, batch))


def test_no_move_alters_the_fit_that_it_is_given(fit, batch, rng):
    moves.with_new_unit(fit, batch, rng, 1)
    moves.with_new_states(fit, 1, rng)
    moves.with_finer_curves(fit, batch)
    moves.with_a_unit_unfiltered(fit, batch)
    moves.without_a_state(fit)
    tidied(fit, batch)
    assert fit.dynamics.stabilised(0.01).radius <= 0.01
    assert_close(outputs(fit, batch), batch.y)
