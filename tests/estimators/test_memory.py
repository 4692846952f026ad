import gc
import weakref

import numpy as np
import pytest

import volterrakit as vk

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FITS = {
    "defaults": lambda x, y: vk.VolterraRegressor().fit(x, y),
    "plain": lambda x, y: vk.VolterraRegressor(n_lags=3, penalty=None).fit(x, y),
    "delay": lambda x, y: vk.VolterraRegressor(n_lags=3, delay="auto").fit(x, y),
    "trials": lambda x, y: vk.VolterraRegressor(n_lags=3).fit(np.split(x, 20), np.split(y, 20)),
    "spikes": lambda x, y: vk.ThresholdClassifier(vk.VolterraRegressor(n_lags=3)).fit(x, y > 1),
    "network": lambda x, y: vk.SeparableVolterraNetwork(1, 2, n_init=1).fit(x, y),
    "state space": lambda x, y: vk.StateSpaceNetwork(1, 1).fit(x, y),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_a_recording_is_freed_as_soon_as_its_user_drops_it(rng, fit):
    x = rng.normal(size=1000)
    y = np.roll(x + x**2, 2) + 0.1 * rng.normal(size=1000)
    # A first call imports modules, and some of those keep their callers' frames.
    fit(x.copy(), y)
    recording = weakref.ref(x)
    gc.disable()
    try:
        model = fit(x, y)
        del x
        assert recording() is None
    finally:
        gc.enable()
    assert model.n_features_in_ == 1
