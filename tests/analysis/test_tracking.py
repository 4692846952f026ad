import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from reference.filters import taps
from reference.volterra import regressors, smooth_kernels, volterra
from support import assert_close

_, FIRST, SECOND = smooth_kernels(5)


@pytest.mark.parametrize(
    ("window", "step"), [(200, 50), (200, 73), (100, 250), (150, 150), (60, 1)]
)
@pytest.mark.parametrize("delay", [1, -2])
def test_each_window_is_least_squares(rng, window, step, delay):
    x, y = rng.normal(size=700), rng.normal(size=(700, 2))
    found = vk.track(vk.VolterraRegressor(n_lags=3, delay=delay, penalty=None), x, y, window, step)
    starts, rows = (
        np.arange(0, 701 - window, step),
        regressors([taps(np.roll(x, delay), 3)], [[3, 3]]),
    )
    assert_close(found.centres, starts + window / 2)
    for start, model in zip(starts, found.models, strict=True):
        kept = slice(max(start, delay + 2, 0), min(start + window, 700 + delay))
        if start > 2:
            assert_close(model.coef_, np.linalg.lstsq(rows[kept], y[kept])[0][1:].T, 1e-8)
        assert model.n_rows_ == len(y[kept])


@pytest.mark.parametrize(
    "model",
    [
        vk.VolterraRegressor(),
        vk.VolterraRegressor(n_lags=5, penalty=vk.KernelPenalty(np.eye(5))),
    ],
    ids=["default", "kernel penalty"],
)
def test_a_kernel_that_changes_sign_is_followed(rng, model):
    x, share = rng.normal(size=12_000), np.linspace(-1, 1, 12_000)
    y = (
        volterra([0, FIRST], x)
        + share * volterra([0, 0 * FIRST, SECOND], x)
        + 0.05 * rng.normal(size=12_000)
    )
    found = vk.track(model, x, y, 1000, 500)
    assert (
        abs(found.kernel(2, 5) - share[found.centres.astype(int), None, None] * SECOND).max() < 0.03
    )
    assert found.frequency_response(1, [0.1, 0.2]).shape == (23, 2)
    assert not hasattr(model, "basis_")


def test_bands_hold_in_coloured_noise(rng):
    x, noise = lfilter([1], [1, -0.9], rng.normal(size=(2, 60_000)))
    found = vk.track(vk.VolterraRegressor(1, n_lags=1, penalty=None), x, x + noise, 500, 500)
    assert np.std((found.kernel(1) - 1) / found.kernel_std(1)) == pytest.approx(1, abs=0.2)


def test_gaps_and_silence(rng):
    x = rng.normal(size=1000)
    x[600:] *= np.repeat([0, 1], 200)
    y = 2 * x + 0.01 * rng.normal(size=1000)
    y[200:400] = np.nan
    found = vk.track(
        vk.VolterraRegressor(1, n_lags=1, penalty=None, missing="skip"), x, y, 200, 200
    )
    assert found.models[1] is None
    assert_close(found.kernel(1)[[0, 1, 2, 4], 0], [2, np.nan, 2, 2], 0.01)
    assert found.kernel_std(1)[3, 0] > 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": 2000}, "only 1,000"),
        ({"window": 5}, "needs 10 rows"),
        ({"window": 15}, "terms to estimate"),
        ({"step": 0}, "step"),
        ({"x": [np.ones(9)] * 2, "y": [np.ones(9)] * 2}, "one unbroken record"),
        ({"model": vk.SeparableVolterraNetwork()}, "Only a VolterraRegressor"),
    ],
)
def test_refusals(rng, change, message):
    x, model = rng.normal(size=1000), vk.VolterraRegressor(n_lags=5, penalty=None)
    with pytest.raises((ValueError, TypeError), match=message):
        vk.track(**{"model": model, "x": x, "y": x, "window": 100, "step": 100} | change)
