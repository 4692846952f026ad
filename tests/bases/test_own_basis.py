"""A basis that is defined outside the package."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.base import clone

import volterrakit as vk
from support import assert_close


class Bumps(vk.Basis):
    def __init__(self, n_bumps, n_lags=20):
        self.n_bumps = n_bumps
        self.n_lags = n_lags

    def functions(self):
        centres = np.linspace(0, self.n_lags / 2, self.n_bumps)[:, None]
        return np.exp(-((np.arange(self.n_lags) - centres) ** 2) / 8)


FILTER = [0.5, 0.3, -0.2] @ Bumps(3).functions()
X = np.random.default_rng(0).normal(size=2000)
U = np.convolve(X, FILTER)[: len(X)]
MODELS = [
    vk.VolterraRegressor(basis=Bumps(3)),
    vk.VolterraRegressor(basis=Bumps(3), penalty=vk.KernelPenalty(np.eye(20))),
    vk.SeparableVolterraNetwork(1, 2, basis=Bumps(3)),
]


@pytest.mark.parametrize("model", MODELS)
def test_it_fits_predicts_plots_and_pickles(model):
    model = pickle.loads(pickle.dumps(clone(model).fit(X, U + 0.5 * U**2)))
    assert_close(model.predict(X)[20:], (U + 0.5 * U**2)[20:], 1e-4)
    assert_close(model.kernel(2), 0.5 * np.outer(FILTER, FILTER), 1e-4)
    assert_close(model.frequency_response(1, [0.0, 0.25]), np.fft.fft(FILTER)[[0, 5]], 1e-4)
    assert "Bumps of 3 functions over 20 lags" in model.summary()
    plt.switch_backend("agg")
    assert_close(vk.plot.kernels(model)[0].lines[0].get_ydata(), FILTER, 1e-4)
    assert vk.plot.modes(model).lines
    assert vk.plot.frequency_response(model).lines
    assert vk.plot.prediction(model, X, U).lines
    plt.close("all")


def test_it_serves_spikes_and_pieces():
    spikes = U > 1
    assert vk.ThresholdClassifier(MODELS[0]).fit(X, spikes).score(X, spikes) > 0.999
    pieces = clone(MODELS[0]).partial_fit(X[:900], U[:900]).partial_fit(X[900:], U[900:])
    assert_close(pieces.kernel(1), FILTER, 1e-4)


def test_a_model_file_refuses_it_and_is_not_written(tmp_path):
    with pytest.raises(TypeError, match="no place for a Bumps"):
        clone(MODELS[0]).fit(X, U).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
