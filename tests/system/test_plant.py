import pickle
import sys
from dataclasses import replace

import casadi
import numpy as np
import pytest

import volterrakit as vk
from deployed import COUNTS, RECIPES, X, fitted, polynomial
from reference.operations import run
from reference.state_space import curve
from support import assert_close
from volterrakit.system.operations import Step, Value, apply, join, state_from
from volterrakit.system.plant import Plant

causal = pytest.mark.parametrize(
    "kind", [kind for kind in RECIPES if "ahead" not in kind and kind != "channels"]
)


def simulate(plant, state, x):
    outputs = []
    for row in x:
        state, y = plant.step(state, row)
        outputs.append(y)
    return state, np.array(outputs)


def plant_of(start, following):
    """One input, and the state as the output."""
    x = Value("input", 1)
    state = state_from(np.array(start, float))
    state.following = following(state, x)
    return Plant(Step(x, state, 0, []))


@causal
def test_steps_from_the_steady_state_are_the_prediction(kind):
    system = fitted(kind).system_
    plant = pickle.loads(pickle.dumps(fitted(kind).dynamics()))
    level = system.input_mean + 0.7
    x = level + 3 * (X[:60, : plant.n_inputs] - level)
    # An integrator keeps its value at rest, where a history would move it.
    level = system.rest if kind == "integrator" else level
    got = simulate(plant, plant.steady_state(level), x)[1]
    if kind == "integrator":
        assert_close(got, run(system.emit(), x))
    else:
        want = system.predict(np.vstack([np.tile(level, (500, 1)), x]))[500:]
        assert_close(got, want.reshape(60, -1))
    assert plant.n_states <= len(system.linearize().A) + (kind == "odd Kautz")


@causal
@pytest.mark.parametrize("size", [0.3, 4])
def test_jacobians_and_casadi_agree_with_differences(kind, size, rng):
    plant = fitted(kind).dynamics()
    n = plant.n_states
    point = size * rng.normal(size=n + plant.n_inputs)
    point[n:] += fitted(kind).system_.input_mean

    def step(point):
        return np.concatenate(plant.step(point[:n], point[n:]))

    slopes = [(step(point + h) - step(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))]
    a, b, c, d = plant.jacobians(point[:n], point[n:])
    assert_close(np.block([[a, b], [c, d]]), np.transpose(slopes), 1e-6)
    symbols = casadi.SX.sym("point", len(point))
    whole = casadi.vertcat(*plant.to_casadi()(symbols[:n, :], symbols[n:, :]))
    value, exact = casadi.Function("f", [symbols], [whole, casadi.jacobian(whole, symbols)])(point)
    assert_close(value.full().ravel(), step(point), 1e-12)
    assert_close(exact.full(), np.block([[a, b], [c, d]]), 1e-12)


@pytest.mark.parametrize("z", [-3, -1.5, -1, -0.5, 0, 0.3, 1, 1.5, 3])
def test_a_curve_has_exact_derivatives_at_its_knots(z, rng):
    coefs = rng.normal(size=7)
    x = Value("input", 1)
    plant = Plant(Step(x, x.spline(coefs), 0, []))
    symbol = casadi.SX.sym("z")
    y = plant.to_casadi()([], symbol)[1]
    bend, slope = casadi.Function("f", [symbol], casadi.hessian(y, symbol))(z)
    here, beside = (curve(coefs, at + 1e-30j).imag * 1e30 for at in (z + 1e-9, z + 1e-6))
    assert plant.step([], z)[1].item() == pytest.approx(curve(coefs, np.float64(z)))
    assert [float(slope), plant.jacobians([], z)[3].item()] == pytest.approx([here] * 2, abs=1e-6)
    assert float(bend) == pytest.approx((beside - here) / 1e-6, rel=0.01, abs=1e-3)


def test_more_states_than_one_pass_takes(rng):
    taps = rng.normal(size=300)
    plant = vk.VolterraRegressor.from_kernels([0, taps]).dynamics()
    a, _, c, d = plant.jacobians(np.zeros(299), 0)
    assert_close(np.c_[d, c][0], taps)
    assert_close(a, np.eye(299, k=-1))


@pytest.mark.parametrize("kind", ["Laguerre", "perceptron", "loop"])
def test_ipopt_finds_the_input_that_gave_an_output(kind):
    plant = fitted(kind).dynamics()
    level = fitted(kind).system_.input_mean
    start = plant.steady_state(level)
    wanted = simulate(plant, start, level + 0.2 * np.sin(np.arange(8))[:, None])[1]
    step = plant.to_casadi()
    problem = casadi.Opti()
    x = problem.variable(plant.n_inputs, 8)
    state = start
    cost = 0
    for n in range(8):
        state, y = step(state, level + x[:, n])
        cost += casadi.sumsqr(y - wanted[n])
    problem.minimize(cost)
    problem.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    found = level + np.reshape(problem.solve().value(x), (-1, 8)).T
    assert_close(simulate(plant, start, found)[1], wanted, 1e-4)


def test_an_unstable_plant_has_its_equilibrium():
    linear = plant_of([1], lambda s, x: s * 3 + x)
    assert_close(linear.steady_state(4), [-2.0])
    bent = plant_of([1], lambda s, x: s * 3 + apply("tanh", s) + x)
    assert_close(bent.steady_state(1 + np.tanh(0.5)), [-0.5])


def test_of_several_steady_states_it_is_the_one_that_is_reached():
    plant = plant_of([0.01], lambda s, x: apply("tanh", s * 2) + x)
    assert plant.steady_state(0).item() == pytest.approx(0.957504)


def test_integrators_keep_their_start():
    a = np.array([[1, 0.1, 0], [0, 1, 0], [0.5, 0, 0.5]])
    assert_close(plant_of([7, 2, 0], lambda s, x: a @ s + x).steady_state(1), [7.0, 2, 9])
    # A 1 on the diagonal is no pole, where the state lies in a loop.
    spring = plant_of([7, 2], lambda s, x: join([s[0] + s[1], x - s[0] * 0.2]))
    assert_close(spring.steady_state(1), [5.0, 0])


def test_a_plant_with_no_steady_state_says_so():
    with pytest.warns(UserWarning, match="No steady state"):
        plant_of([1], lambda s, x: s + apply("tanh", s) + x).steady_state(2)


def test_a_spike_probability_of_zero_has_a_slope_of_zero():
    system = fitted("threshold").system_
    units = replace(system.output_units, centre=np.array([-1e4]))
    plant = replace(system, output_units=units).plant()
    assert abs(plant.jacobians(np.zeros(2), 0)[3].item()) < 1e-300


def test_an_adaptive_filter_gives_its_present_model():
    adaptive = vk.AdaptiveVolterraFilter(2, n_lags=1)
    adaptive.process(X[:, 0], X[:, 0] ** 2)
    plant = adaptive.dynamics()
    adaptive.process(X[:, 0], -X[:, 0])
    assert plant.step([], 3)[1].item() == pytest.approx(9, rel=1e-4)


def test_mistakes_are_explained(monkeypatch):
    refractory = vk.CountRegressor(polynomial(n_lags=2), spike_history=2).fit(X[:, 0], COUNTS)
    late = vk.VolterraRegressor.from_kernels([0, [1]], delay=10**6).dynamics()
    plant = fitted("loop").dynamics()
    for call, message in [
        (fitted("ahead").dynamics, "looks 3 sample"),
        (fitted("loop ahead").dynamics, "looks 2 sample"),
        (refractory.dynamics, "spike history"),
        (vk.VolterraRegressor().dynamics, "not fitted"),
        (late.to_casadi, "limit of 100,000"),
        (lambda: late.jacobians(late.steady_state(1), 1), "1,000,000 states"),
        (lambda: plant.step(np.zeros(5), [0, 0]), "state must hold 6"),
        (lambda: plant.step(np.zeros((2, 3)), [0, 0]), "state must hold 6"),
        (lambda: plant.steady_state(1), "x must hold 2"),
        (lambda: plant.step(np.zeros(6), [0, np.nan]), "x holds NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    monkeypatch.setitem(sys.modules, "casadi", None)
    with pytest.raises(ImportError, match="control extra"):
        plant.to_casadi()
