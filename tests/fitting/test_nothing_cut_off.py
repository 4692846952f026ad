"""No level, glitch, dead time, pole or shared prior throws away what the data show."""

import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from support import nmse
from volterrakit.fitting.noise import Noise
from volterrakit.fitting.selection import Score, simplest


def smooth(x, pole):
    return lfilter([1 - pole], [1, -pole], x)


@pytest.mark.parametrize("delay", [0, "auto"])
@pytest.mark.parametrize(
    "system",
    [lambda x: 0.08 * x + np.roll(x, 50), lambda x: x * np.roll(x, 1) + np.roll(x, 25)],
    ids=["a weak direct path", "an early product"],
)
def test_a_dead_time_keeps_what_comes_before_it(rng, system, delay):
    x, fresh = rng.normal(size=(2, 3000))
    model = vk.VolterraRegressor(delay=delay).fit(x, system(x) + 0.01 * rng.normal(size=3000))
    assert nmse(model, fresh, system(fresh), 200) < 1e-4


def test_a_dead_time_holds_for_every_output(rng):
    x = rng.normal(size=3000)
    y = np.column_stack([np.roll(x, lag) for lag in (30, 0, 30, 30)])
    assert vk.VolterraRegressor(1).fit(x, y + 0.01 * rng.normal(size=y.shape)).score(x, y) > 0.999


def test_a_long_rough_response_gets_taps(rng):
    x = rng.normal(size=8000)
    response = rng.normal(size=300) * np.exp(-np.arange(300) / 100)
    model = vk.VolterraRegressor(1).fit(x, lfilter(response, 1, x) + 0.1 * rng.normal(size=8000))
    assert model.kernel(1, 300) == pytest.approx(response, abs=0.01)


def test_rare_answers_are_no_glitches(rng):
    x = np.isin(np.arange(5000), rng.choice(4600, 30, replace=False)) * 1.0
    model = vk.VolterraRegressor(1).fit(x, np.roll(x, 120) + 0.01 * rng.normal(size=5000))
    assert len(model.outliers_) == 0
    assert model.kernel(1, 121)[120] == pytest.approx(1, abs=0.02)


def test_the_gain_of_step_tests_does_not_go_into_levels(rng):
    xs = [np.r_[np.zeros(40), np.full(360, size)] for size in (1, 2, 3, -1, -2, 0.5)]
    ys = [np.tanh(smooth(x, 0.9) / 2) + 0.01 * rng.normal(size=400) for x in xs]
    model = vk.VolterraRegressor(3).fit(xs, ys)
    assert model.predict(xs[2])[-1] == pytest.approx(np.tanh(1.5), abs=0.03)


def test_levels_earn_no_score(rng):
    xs = list(rng.normal(size=(4, 400)))
    ys = list(np.c_[[60, 72, 65, 80]] + rng.normal(size=(4, 400)))
    assert abs(vk.VolterraRegressor().fit(xs, ys).score(xs, ys)) < 0.05


def test_no_response_outlasts_short_trials():
    rng = np.random.default_rng(9)
    trials = list(rng.normal(size=(200, 100)))

    def system(x):
        v = lfilter([0.25], [1, -0.95], x)
        return v + 0.4 * v**2

    ys = [system(x) + 0.04 * rng.normal(size=100) for x in trials]
    model = vk.VolterraRegressor(initial="zero").fit(trials, ys)
    fresh = rng.normal(size=5000)
    assert nmse(model, fresh, system(fresh), 1000) < 3e-4


def test_the_bound_lets_a_true_quadratic_take_a_step(rng):
    x = rng.normal(size=20_000)
    v = 4.36 * smooth(x, 0.9)
    model = vk.VolterraRegressor().fit(x, v + 0.3 * v**2 + 0.3 * rng.normal(size=len(x)))
    assert model.predict(np.full(400, 2.0))[-1] == pytest.approx(8.72 + 0.3 * 8.72**2, rel=0.1)


def test_track_shows_a_change_in_one_window(rng):
    x = rng.normal(size=5000)
    y = x + 0.5 * x**2 * (np.arange(5000) >= 4500) + 0.2 * rng.normal(size=5000)
    squares = vk.track(vk.VolterraRegressor(n_lags=3), x, y, 500, 500).kernel(2)[:, 0, 0]
    assert squares == pytest.approx([0] * 9 + [0.5], abs=0.03)


def test_the_simplest_wins_unless_it_is_clearly_beaten():
    simple = Score(0.0, 1000)
    assert simplest([simple, Score(-0.005, 1000)], lambda score: score) is simple
    assert Score(-0.02, 1000).beats(simple)
    assert not Score(-0.02, 1000, n_parameters=2).beats(simple)
    # The same gain is chance where the noise is slow, and what is new in each row has not fallen.
    slow = Noise(np.array([1, -0.95]), 0.1, 1.0)
    assert not Score(-0.02, 1000, lambda: [slow]).beats(Score(0.0, 1000, lambda: [slow]))
