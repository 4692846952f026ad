import dask.array as da
import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.signal import lfilter
from sklearn.base import clone

import volterrakit as vk
from support import assert_close, nmse

LAGUERRE = vk.Laguerre(8, 0.55)
MODELS = {
    "default": vk.VolterraRegressor(basis=LAGUERRE),
    "plain": vk.VolterraRegressor(basis=LAGUERRE, penalty=None, outliers="keep"),
    "penalty": vk.VolterraRegressor(
        basis=LAGUERRE, penalty=vk.KernelPenalty(np.eye(60), 1e-4), outliers="keep"
    ),
    "separable": vk.SeparableVolterraNetwork(1, 2, basis=LAGUERRE),
    "perceptron": vk.ThreeLayerPerceptron(3, basis=LAGUERRE),
}


def system(x):
    u = lfilter([0.3], [1, -1.2, 0.45], x)
    return u + 0.4 * u**2


def robust(model):
    return clone(model).set_params(loss="huber")


def contaminated(rng, n):
    """Too many large errors to be glitches."""
    return 0.05 * rng.normal(size=n) + 2 * rng.normal(size=n) * (rng.random(n) < 0.1)


@pytest.mark.parametrize("name", MODELS)
def test_it_beats_squares_on_heavy_tails_and_nearly_equals_them_on_gaussian_noise(name, rng):
    x, fresh = rng.normal(size=(2, 3000))
    for noise, most in (contaminated(rng, 3000), 0.3), (0.3 * rng.normal(size=3000), 1.6):
        squared, huber = (
            nmse(model.fit(x, system(x) + noise), fresh, system(fresh), 50)
            for model in (clone(MODELS[name]), robust(MODELS[name]))
        )
        assert huber < most * squared


def test_it_is_the_m_estimate_at_the_scale_of_its_own_errors(rng):
    x = rng.normal(size=2000)
    y = 1e3 * (5 + x + 0.5 * np.roll(x, 1) ** 2 + contaminated(rng, 2000))
    model = vk.VolterraRegressor(n_lags=2, penalty=None, outliers="keep", loss="huber").fit(x, y)
    columns = np.column_stack([np.ones(2000), vk.VolterraFeatures(n_lags=2).fit_transform(x)])[1:]
    errors = (y - model.predict(x))[1:]
    threshold = 1.345 * np.median(abs(errors)) / 0.6745
    peer = least_squares(
        lambda c: columns @ c - y[1:], np.zeros(6), loss="huber", f_scale=threshold
    )
    assert_close(np.r_[model.intercept_, model.coef_], peer.x, 1e-4)
    assert model.system_.outputs[0].nmse == pytest.approx(1 - model.score(x, y), rel=1e-3)


@pytest.mark.parametrize("name", ["default", "separable"])
def test_drift_and_glitches_are_still_set_aside(name, rng):
    x, fresh = rng.normal(size=(2, 4000))
    y = system(x) + 0.1 * rng.standard_t(1.5, 4000) + np.linspace(-2, 2, 4000)
    y[1234] = 9.9e37
    model = robust(MODELS[name]).fit(x, y)
    assert 1234 in model.outliers_
    assert model.system_.had_drift
    assert nmse(model, fresh, system(fresh), 50) < 2e-3


def test_each_output_has_its_own_scale_and_each_record_a_robust_level(rng):
    x = list(rng.normal(size=(3, 1500)))
    levels = np.array([0.0, 4.0, -3.0])

    def outputs(u, level):
        one_sided = 0.01 * rng.normal(size=1500) + 3 * (rng.random(1500) < 0.1)
        return np.column_stack([u + level + one_sided, 100 * (u**2 + rng.normal(size=1500))])

    y = list(map(outputs, x, levels))
    model = vk.VolterraRegressor(n_lags=2, loss="huber").fit(x, y)
    assert abs(model.baselines_[:, 0] - levels).max() < 0.01
    assert abs(model.kernel(1)[0] - [1, 0]).max() < 0.002
    assert model.kernel(2)[1, 0, 0] == pytest.approx(100, abs=5)


@pytest.mark.parametrize("pole", [0, 0.9])
def test_error_bars_hold(pole, rng):
    scores = []
    for _ in range(15):
        x = lfilter([0.6], [1, -0.8], rng.normal(size=1500))
        noise = lfilter([0.1], [1, -pole], rng.normal(size=1500)) + contaminated(rng, 1500)
        model = vk.VolterraRegressor(1, n_lags=4, penalty=None, outliers="keep", loss="huber")
        model.fit(x, x + noise)
        scores.append((model.kernel(1) - [1, 0, 0, 0]) / model.kernel_std(1))
    assert 0.75 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_a_record_without_noise_is_met(rng):
    x = rng.normal(size=1000)
    y = x + x * np.roll(x, 1)
    for penalty in "auto", None:
        model = vk.VolterraRegressor(n_lags=3, penalty=penalty, loss="huber").fit(x, y)
        assert nmse(model, x, y, 2) < 1e-12


def test_an_output_sigmoid(rng):
    x = rng.normal(size=2000)
    y = np.tanh(np.tanh(x))
    noisy = np.where(rng.random(2000) < 0.1, 0.9, y + 0.01 * rng.normal(size=2000))
    model = vk.ThreeLayerPerceptron(1, "tanh", 1, "tanh", n_lags=1, loss="huber").fit(x, noisy)
    assert nmse(model, x, y) < 1e-4


def test_long_records_dask_pruning_and_files(rng, tmp_path):
    x = rng.normal(size=30_000)
    y = system(x) + contaminated(rng, 30_000)
    model = robust(MODELS["default"]).fit(x, y)
    lazy = robust(MODELS["default"]).fit(*(da.from_array(v, 11_000) for v in (x, y)))
    assert nmse(model, x, system(x), 50) < 1e-4
    assert_close(lazy.predict(x), model.predict(x), 1e-4)
    model.save(tmp_path / "model")
    assert vk.load(tmp_path / "model").loss == "huber"
    network = robust(MODELS["separable"]).set_params(n_units=2).fit(x[:3000], y[:3000])
    assert nmse(network.prune(x[:3000], y[:3000], 1), x, system(x), 50) < 3e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x: m.set_params(loss="poisson").fit(x, x), "one of 'squared', 'huber', but"),
        (lambda m, x: m.partial_fit(x, x), "partial_fit keeps only sums"),
        (lambda m, x: m.fit(x, x).partial_fit(x, x), "keeps no sums"),
        (lambda m, x: vk.track(m, x, x, 50, 50), "track keeps only sums"),
        (lambda m, x: vk.ThresholdClassifier(m).fit(x, x > 0), "a loss of their own"),
    ],
)
def test_refusals(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(vk.VolterraRegressor(n_lags=2, loss="huber"), rng.normal(size=200))
