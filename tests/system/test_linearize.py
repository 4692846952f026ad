from dataclasses import replace

import numpy as np
import pytest

import volterrakit as vk
from deployed import COUNTS, RECIPES, X, fitted, polynomial
from volterrakit.system.output import Bound


def assert_is_derivative(system, level):
    linear, n = system.linearize(level), 30
    powers = (np.linalg.matrix_power(linear.A, k) for k in range(n - 1))
    got = np.array([linear.D, *(linear.C @ power @ linear.B for power in powers)])
    for index in range(system.n_inputs):
        pulse = np.zeros((300 + n + 5, system.n_inputs))
        pulse[300, index] = 1e-5
        want = (system.predict(level + pulse) - system.predict(level - pulse))[300:-5] / 2e-5
        assert got[..., index] == pytest.approx(want.reshape(n, -1), abs=1e-9 + 1e-6 * want.std())


@pytest.mark.parametrize("kind", [kind for kind in RECIPES if "ahead" not in kind])
@pytest.mark.parametrize("shift", [0.4, -7])
def test_it_is_the_derivative_of_predict(kind, shift):
    system = fitted(kind).system_
    assert_is_derivative(system, system.input_mean + shift)


@pytest.mark.parametrize("kind", ["taps", "separable", "perceptron", "two sigmoids", "loop"])
@pytest.mark.parametrize("shift", [-1, 0.4])
def test_it_has_the_frequency_response_of_order_1(kind, shift):
    model = fitted(kind)
    level = model.system_.input_mean + shift
    linear = model.linearize(level)
    turn = np.exp(2j * np.pi * 0.03) * np.eye(len(linear.A))
    want = linear.D + linear.C @ np.linalg.solve(turn - linear.A, linear.B)
    exact = {"method": "taylor"} if isinstance(model, vk.ThreeLayerPerceptron) else {}
    got = model.frequency_response(1, [0.03], level, **exact)
    assert got.ravel() == pytest.approx(want.ravel(), rel=1e-9)


@pytest.mark.parametrize(("ends", "gain"), [(None, 0.5), ((-1, 1), 0)])
def test_where_the_bound_holds_the_slope_is_the_bounds(ends, gain):
    system = vk.VolterraRegressor.from_kernels([0, [1], [[-1]]]).system_
    bound = Bound(np.array([0, 0.5]), 1, ends)
    system = replace(system, outputs=(replace(system.outputs[0], bound=bound),))
    assert system.linearize(10).D.item() == gain
    assert_is_derivative(system, 10)


@pytest.mark.parametrize(
    ("kind", "n_states"), [("static", 0), ("Laguerre", 6), ("taps", 4 + 2), ("loop", 3 + 3)]
)
def test_it_has_no_more_states_than_the_model(kind, n_states):
    linear = fitted(kind).linearize(dt=0.01)
    assert (len(linear.A), linear.dt) == (n_states, 0.01)


def test_an_adaptive_filter_gives_its_present_model():
    adaptive = vk.AdaptiveVolterraFilter(2, n_lags=1)
    adaptive.process(X[:, 0], X[:, 0] ** 2)
    assert adaptive.linearize(about=3).D.item() == pytest.approx(6, rel=1e-4)


def test_mistakes_are_explained():
    refractory = vk.CountRegressor(polynomial(n_lags=2), spike_history=2).fit(X[:, 0], COUNTS)
    for model, arguments, message in [
        (fitted("ahead"), {}, "looks 3 sample"),
        (fitted("loop ahead"), {}, "looks 2 sample"),
        (refractory, {}, "spike history"),
        (vk.VolterraRegressor.from_kernels([0, [1]], delay=10**6), {}, "1,000,000 states"),
        (fitted("taps"), {"dt": 0}, "dt must be above 0"),
        (fitted("taps"), {"about": [1, 2]}, "about must be a number"),
        (vk.VolterraRegressor(), {}, "not fitted"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.linearize(**arguments)
