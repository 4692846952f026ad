import pickle

import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from support import assert_close
from volterrakit.fitting.noise import Noise


def coloured(rng, n, pole=0.9):
    return lfilter([0.1], [1, -pole], rng.normal(size=n))


def recording(rng, n=4000):
    x = rng.normal(size=n)
    return x, 3 + 2 * x + x**2 + coloured(rng, n)


def found(model, output=0):
    """The whitener, and the innovation's deviation in the user's units."""
    system = model.system_
    fitted = system.autoregressions()[output]
    return fitted.whitener, np.sqrt(fitted.innovation) * system.output_units.scale[output]


def assert_found(model, pole=0.9, deviation=0.1, output=0):
    whitener, got = found(model, output)
    assert whitener == pytest.approx([1, -pole], abs=0.04)
    assert got == pytest.approx(deviation, rel=0.08)


@pytest.mark.parametrize("length", [8, 50, 8000])
def test_no_lag_spans_a_gap(rng, length):
    times = np.flatnonzero(np.arange(16_000) % (2 * length) < length)
    errors = lfilter([2], [1, -1.5, 0.7], rng.normal(size=16_000))
    fitted = Noise.of(errors[times], times)
    assert fitted.whitener == pytest.approx([1, -1.5, 0.7], abs=0.03)
    assert fitted.innovation == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(("pole", "slope"), [(0, 0), (0.999, 0), (1, 0), (0, 1e-3), (0, 0.1)])
def test_slow_errors_are_forecast_nearly_as_well_as_is_possible(rng, pole, slope):
    errors = coloured(rng, 12_000, pole) + slope * (np.arange(12_000) - 3000)
    times = np.flatnonzero(np.arange(6000) % 300 < 200)
    whitener = Noise.of(errors[times], times).whitener
    missed = lfilter(whitener, 1, errors)[6000:]
    # From 16 noisy samples, the best straight line misses the next by 1.13 times their noise.
    assert np.sqrt(np.mean(missed**2)) < 0.1 * (1.16 if slope == 0.1 else 1.06 if slope else 1.02)
    assert abs(np.roots(whitener)).max(initial=0) < 1 + 1e-9


@pytest.mark.parametrize("errors", [np.zeros(99), np.ones(99), np.arange(99.0), np.ones(1)])
def test_errors_with_nothing_random_in_them(errors):
    fitted = Noise.of(errors, np.arange(len(errors)))
    missed = lfilter(fitted.whitener, 1, errors)[len(fitted.whitener) - 1 :]
    assert fitted.innovation == pytest.approx(np.mean(missed**2), abs=1e-9)
    assert fitted.innovation < 1e-3 or len(errors) == 1


@pytest.mark.parametrize(
    "model",
    [
        vk.VolterraRegressor(n_lags=3),
        vk.VolterraRegressor(n_lags=4, penalty=None, delay=-2),
        vk.VolterraRegressor(n_lags=3, penalty=vk.KernelPenalty(np.eye(3))),
        vk.VolterraRegressor(n_lags=3, loss="huber"),
        vk.SeparableVolterraNetwork(1, 2, n_lags=2),
        vk.ThreeLayerPerceptron(3, n_lags=1, n_init=1),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_fit_keeps_one_through_files_and_pickles(model, rng, tmp_path):
    assert_found(model.fit(*recording(rng)))
    model.save(tmp_path / "plain")
    model.save(tmp_path / "whole", resumable=True)
    for twin in (*map(vk.load, tmp_path.iterdir()), pickle.loads(pickle.dumps(model))):
        assert_close(np.hstack(found(twin)), np.hstack(found(model)), 0)


def test_pruning_and_curves_keep_one(rng):
    x, y = recording(rng)
    network = vk.SeparableVolterraNetwork(2, 2, n_lags=2)
    assert_found(network.fit_curves(x, y))
    assert_found(network.prune(x, y, 1))


def test_each_output_has_its_own(rng):
    x, y = recording(rng)
    both = np.column_stack([y, x + 50 * coloured(rng, len(x), -0.5)])
    model = vk.VolterraRegressor(n_lags=2).fit(x, both)
    assert_found(model)
    assert_found(model, -0.5, 5, output=1)


@pytest.mark.parametrize(("method", "n"), [("fit", 2000), ("partial_fit", 150_000)])
def test_baselines_are_taken_out(rng, method, n):
    xs, ys = zip(*(recording(rng, n) for _ in range(3)), strict=True)
    model = vk.VolterraRegressor(n_lags=2, baseline="per_record")
    getattr(model, method)(list(xs), [y + 40 * index for index, y in enumerate(ys)])
    assert_found(model)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_drift_is_left_in(rng, loss):
    x = rng.normal(size=4000)
    y = x + np.linspace(0, 5, 4000) + 0.1 * rng.normal(size=4000)
    model = vk.VolterraRegressor(1, n_lags=2, loss=loss).fit(x, y)
    assert model.system_.had_drift
    assert np.std(lfilter(found(model)[0], 1, y - model.predict(x))[20:]) < 0.107


def test_that_of_a_fit_serves_until_partial_fit_has_enough_rows(rng, tmp_path):
    model = vk.VolterraRegressor(n_lags=2, baseline="shared").fit(*recording(rng))
    before = np.hstack(found(model))
    x = 3 * rng.normal(size=5000)
    y = 3 + 2 * x + x**2 + coloured(rng, 5000, -0.5)
    model.partial_fit(x[:20], y[:20]).save(tmp_path / "model", resumable=True)
    model = vk.load(tmp_path / "model").partial_fit(x[20:40], y[20:40])
    assert_close(np.hstack(found(model)), before)
    assert_found(model.partial_fit(x[40:], y[40:]), -0.5)


def test_each_window_has_its_own_variance(rng):
    x = rng.normal(size=9000)
    y = x + coloured(rng, 9000, 0.6) * np.repeat([1, 2, 4], 3000)
    models = vk.track(vk.VolterraRegressor(1, n_lags=2), x, y, 3000, 3000).models
    for model, deviation in zip(models, [0.1, 0.2, 0.4], strict=True):
        assert_found(model, 0.6, deviation)


def test_spikes_and_given_kernels_have_none(rng):
    x, y = recording(rng, 500)
    spiking = vk.ThresholdClassifier(vk.VolterraRegressor(n_lags=2)).fit(x, y > 4)
    assert spiking.system_.autoregressions() is None
    assert vk.VolterraRegressor.from_kernels([0, [1, 2]]).system_.autoregressions() is None
