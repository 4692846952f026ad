import numpy as np
import pytest

import volterrakit as vk
from support import assert_close
from volterrakit import plot


class Repeated:
    """A long signal that is never in memory, and counts the samples read from it."""

    dtype = np.dtype(float)

    def __init__(self, period, length):
        self.period, self.shape, self.n_read = period, (length,), 0

    def __getitem__(self, rows):
        chosen = np.arange(*rows.indices(self.shape[0]))
        self.n_read += len(chosen)
        return self.period[chosen % len(self.period)]


@pytest.fixture
def identity():
    return vk.VolterraRegressor.from_kernels([0, [1]])


def test_a_stretch_is_predicted_with_its_history(rng):
    x, y = rng.normal(size=(2, 500))
    model = vk.VolterraRegressor(basis=vk.Laguerre(3, 0.7), penalty=None).fit(x, y)
    ax = plot.prediction(model, x, y, rate=100, start=300, stop=400, name="$y")
    want = model.predict(x)[300:400]
    assert_close([line.get_ydata() for line in ax.lines], [y[300:400], want, y[300:400] - want])
    assert_close(ax.lines[0].get_xdata(), np.arange(300, 400) / 100)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time (s)", r"\$y")


def test_the_error_is_drawn_beside_a_signal_that_is_far_from_zero(identity, rng):
    x = 100 + rng.uniform(size=200)
    error = plot.prediction(identity, x, x).lines[2]
    assert 99 < error.get_ydata()[0] < 100
    assert error.get_label() == f"error + {error.get_ydata()[0]:g}"


def test_a_long_record_keeps_its_peaks_in_few_points(identity, rng):
    x = rng.uniform(-1, 1, 2_500_000)
    y = x.copy()
    y[1_234_567], y[5] = 9, np.nan
    recorded, predicted, _ = (
        each.get_paths()[0].vertices for each in plot.prediction(identity, x, y).collections
    )
    assert len(recorded) < 2000
    assert (recorded[:, 1].max(), predicted[:, 1].min()) == (9, x.min())
    assert recorded[recorded[:, 1].argmax(), 0] == pytest.approx(1_234_567, abs=2000)


def test_residual_checks_find_what_the_model_lacks_in_a_bounded_sample(identity, rng):
    period = rng.normal(size=100_003)
    x = Repeated(period, 10**9)
    y = Repeated(period + np.roll(period, 7) + np.roll(period, 3) ** 2, 10**9)
    _, against_input, against_past = plot.residuals(identity, x, y)
    linear, square = (line.get_ydata() for line in against_input.lines[:2])
    assert x.n_read < 200_000
    assert_close(linear, np.sqrt(1 / 3) * (np.arange(20) == 7), 0.05)
    assert_close(square, np.sqrt(2 / 3) * (np.arange(20) == 3), 0.05)
    assert abs(against_past.lines[0].get_ydata()).max() < 0.02


def test_an_exact_model_has_flat_checks(identity, rng):
    x = rng.normal(size=100)
    assert not plot.residuals(identity, x, x)[1].lines[0].get_ydata().any()


def test_records_are_drawn_one_at_a_time(identity):
    with pytest.raises(TypeError, match="one record"):
        plot.prediction(identity, [np.ones(5)] * 2, [np.ones(5)] * 2)


def test_the_penalty_curve_marks_the_choice(rng):
    x, noise = rng.normal(size=(2, 200))
    penalty = vk.KernelPenalty(np.eye(10))
    model = vk.VolterraRegressor(n_lags=10, penalty=penalty).fit(x, x + noise)
    curve, choice = plot.penalty_curve(model).lines
    assert_close(np.sort(curve.get_ydata()), np.sort(model.penalty_curve_.scores))
    assert choice.get_xdata()[0] == model.strength_


@pytest.fixture(scope="module")
def circle():
    x = 5 + np.random.default_rng(0).uniform(-1.5, 1.5, 2000)
    spikes = np.hypot(np.roll(x, 1) - 5, np.roll(x, 2) - 5) > 1
    model = vk.ThresholdClassifier(vk.VolterraRegressor(n_lags=2, delay=1))
    return model.fit(x, spikes), x, spikes


@pytest.mark.parametrize(("lags", "centre"), [((1, 2), 5), (None, 0)])
def test_the_trigger_boundary_parts_the_dots(circle, lags, centre):
    ax = plot.trigger_boundary(*circle, lags=lags)
    boundary = ax.collections[0].get_paths()[0].vertices
    silent, fired = (np.hypot(*(line.get_xydata() - centre).T) for line in ax.lines[:2])
    assert abs(np.hypot(*(boundary - centre).T) - 1).max() < 0.08
    assert silent.max() < 1.05
    assert fired.min() > 0.95


def test_a_threshold_is_drawn_as_spikes_and_their_probability(circle):
    classifier, x, spikes = circle
    ax = plot.prediction(classifier, x, spikes, start=10, stop=60)
    assert_close(ax.lines[0].get_ydata(), classifier.predict_proba(x)[10:60, 1])
    assert len(ax.collections[0].get_segments()) == spikes[10:60].sum()
    assert_close(plot.kernel(classifier).lines[0].get_ydata(), classifier.model_.kernel(1))
