"""Forecasts, of a system whose disturbance is AR(1), so that the least error is known."""

import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from support import assert_close

X, NOISE = np.random.default_rng(0).normal(size=(2, 6000))
U = lfilter([0.5, 0.3], [1], X)
Y = 5 + U + 0.3 * U**2 + lfilter([0.1], [1, -0.9], NOISE)
MODELS = {
    "polynomial": vk.VolterraRegressor(2, n_lags=3),
    "early": vk.VolterraRegressor(2, n_lags=5, delay=-2),
    "separable": vk.SeparableVolterraNetwork(1, 2, n_lags=3),
    "output error": vk.StateSpaceNetwork(1, 1),
    "innovation": vk.StateSpaceNetwork(2, 1, noise="innovation"),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param].fit(X[:3000], Y[:3000])


@pytest.mark.parametrize("horizon", [1, 8])
def test_the_error_is_near_the_least_possible_and_is_the_one_stated(model, horizon):
    forecast, std = model.forecast(X, Y, horizon, return_std=True)
    least = 0.1 * np.sqrt(np.sum(0.81 ** np.arange(horizon)))
    assert np.std((Y - forecast)[3000:-5]) == pytest.approx(least, rel=0.1)
    assert np.median(std) == pytest.approx(least, rel=0.1)


def test_no_later_output_is_read_and_the_band_widens_without_them(model):
    forecast, std = model.forecast(X, np.r_[Y[:500], np.full(5500, np.nan)], 4, return_std=True)
    assert_close(forecast[:504], model.forecast(X, Y, 4)[:504])
    assert std[600] == pytest.approx(0.1 / np.sqrt(1 - 0.81), rel=0.2)
    assert np.isfinite(forecast).all()


def test_a_stream_equals_the_whole_and_survives_a_refused_block(model):
    live = model.forecaster(3)
    parts = [live.process(X[:7], Y[:5])]
    with pytest.raises(ValueError, match="lags"):
        live.process(X[7:100], Y[5:9])
    parts.append(live.process(X[7:300], Y[5:300]))
    late = live.latency
    assert_close(np.concatenate(parts)[late:], model.forecast(X, Y, 3)[: 300 - late])


def test_records_are_independent_and_may_lie_on_disk(model, tmp_path):
    first, second = model.forecast([X[:200], X[200:500]], [Y[:200], Y[200:500]])
    assert_close(first, model.forecast(X[:200], Y[:200]))
    assert_close(second, model.forecast(X[200:500], Y[200:500]))
    x, y, out = (np.memmap(tmp_path / name, float, "w+", shape=len(X)) for name in "xyo")
    x[:], y[:] = X, Y
    assert model.forecast(x, y, out=out) is out
    assert_close(np.asarray(out), model.forecast(X, Y))


def test_bad_arguments_are_named(model):
    with pytest.raises(ValueError, match="horizon"):
        model.forecast(X, Y, 0)
    with pytest.raises(ValueError, match="samples"):
        model.forecast(X, Y[:-1])
    with pytest.raises(ValueError, match=r"(?i)inf"):
        model.forecast(X, np.r_[np.inf, Y[1:]])


def test_a_new_record_s_own_level_is_learned():
    model = vk.VolterraRegressor(2, n_lags=3, baseline="per_record")
    model.fit([X[:1500], X[1500:3000]], [Y[:1500], Y[1500:3000] + 3])
    errors = Y[3000:] - 2 - model.forecast(X[3000:], Y[3000:] - 2, 20)
    assert abs(errors[1000:].mean()) < 0.1
