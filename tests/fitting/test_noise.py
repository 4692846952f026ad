import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from volterrakit.fitting.noise import Noise


def drifting(rng, n):
    return lfilter([0.3], [1, -0.95], rng.normal(size=n + 200))[200:]


def test_the_autoregression_is_found_across_gaps(rng):
    times = np.flatnonzero(np.arange(40_000) % 2000 < 1500)
    noise = Noise.of(lfilter([2], [1, -0.9, 0.3], rng.normal(size=40_000))[times], times)
    assert noise.whitener == pytest.approx([1, -0.9, 0.3], abs=0.02)
    assert noise.slow_power == pytest.approx(4 / 0.4**2, rel=0.1)
    assert Noise.of(rng.normal(size=len(times)), times).is_white


@pytest.mark.parametrize("penalty", [None, "auto", vk.KernelPenalty(np.eye(4), 1e-3)])
def test_bands_hold_under_drifting_noise(rng, penalty):
    scores = []
    for _ in range(40):
        x = drifting(rng, 2000) + 0.2 * rng.normal(size=2000)
        model = vk.VolterraRegressor(1, basis=vk.Laguerre(4, 0.7), penalty=penalty)
        model.fit(x, lfilter([1], [1, -0.7], x) + drifting(rng, 2000))
        scores.append((model.kernel(1, 12) - 0.7 ** np.arange(12)) / model.kernel_std(1, 12))
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.25


def test_bands_from_draws_agree_with_the_exact_ones(rng, monkeypatch):
    x = drifting(rng, 6000) + 0.3 * rng.normal(size=6000)
    y, model = x + drifting(rng, 6000), vk.VolterraRegressor(n_lags=24, penalty=None)
    drawn = model.fit(x, y).kernel_std(2)
    monkeypatch.setattr("volterrakit.linear.solution.N_DRAWS", 1000)
    assert drawn == pytest.approx(model.fit(x, y).kernel_std(2), rel=0.2)


def test_an_unrelated_input_does_not_stand_out(rng):
    x = np.column_stack([drifting(rng, 5000), drifting(rng, 5000)])
    model = vk.VolterraRegressor(1, basis=vk.Laguerre(4, 0.8), penalty=None)
    model.fit(x, x[:, 0] + drifting(rng, 5000))
    assert np.max(abs(model.kernel(1, 30) / model.kernel_std(1, 30))[1]) < 4
