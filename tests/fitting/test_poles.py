import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk


def test_each_input_gets_its_own_pole(rng):
    x = rng.normal(size=(4000, 2))
    fast, slow = lfilter([1], [1, -0.3], x[:, 0]), lfilter([0.3], [1, -0.93], x[:, 1])
    basis = vk.Laguerre(1)
    model = vk.VolterraRegressor(basis=basis).fit(x, fast + slow + 0.3 * fast * slow)
    assert [own.pole for own in model.basis_] == pytest.approx([0.3, 0.93], abs=0.01)
    assert basis.pole == "auto"


@pytest.mark.parametrize("pole", [0.95 * np.exp(0.3j), 0.8 * np.exp(2j), 0.99 * np.exp(0.05j)])
def test_kautz_finds_a_resonance(rng, pole):
    x = rng.normal(size=10_000)
    u = lfilter([1], np.poly([pole, pole.conjugate()]).real, x)
    model = vk.VolterraRegressor(basis=vk.Kautz(2)).fit(x, u + 0.2 * u**2 / u.std())
    assert model.basis_.poles[0] == pytest.approx(pole, abs=0.005)


def test_a_time_constant_fits_twenty_times_into_the_record(rng):
    x = rng.normal(size=200)
    assert vk.VolterraRegressor(basis=vk.Laguerre(2)).fit(x, np.cumsum(x)).basis_.pole <= 0.901


def test_a_long_delay_leaves_room_for_a_pole(rng):
    x = rng.normal(size=3000)
    y = lfilter(np.eye(1, 1001, 1000)[0], [1, -0.8], x)
    model = vk.VolterraRegressor(1, basis=vk.Laguerre(1), delay=1000).fit(x, y)
    model.basis_.set_params(pole=0.1)
    assert model.basis_.pole == pytest.approx(0.8, abs=0.01)


def test_features_need_y_to_choose_a_pole(rng):
    x = rng.normal(size=1000)
    features = vk.VolterraFeatures(1, basis=vk.Laguerre(1))
    assert features.fit(x, lfilter([1], [1, -0.6], x)).basis_.pole == pytest.approx(0.6, abs=0.01)
    with pytest.raises(ValueError, match="Pass y"):
        features.fit(x)
