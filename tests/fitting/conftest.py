from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk

BASIS = vk.Laguerre(3, 0.6)
MODELS = {
    "default": vk.VolterraRegressor,
    "taps": partial(vk.VolterraRegressor, n_lags=14),
    "separable": partial(vk.SeparableVolterraNetwork, 1, 2, basis=BASIS, n_init=1),
    "perceptron": partial(vk.ThreeLayerPerceptron, 3, basis=BASIS, n_init=1),
}


@pytest.fixture(params=MODELS)
def make(request):
    return MODELS[request.param]


@pytest.fixture
def system():
    def respond(x):
        u = lfilter([0.8], [1, -0.6], x)
        return u + 0.3 * u**2

    return respond


@pytest.fixture(params=["disk", "dask"])
def store(request, tmp_path):
    def on_disk(values):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", values)
        return np.load(path, mmap_mode="r")

    return on_disk if request.param == "disk" else partial(da.from_array, chunks=700)
