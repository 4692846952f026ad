"""Delays of either sign, given or found."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, lfilter

import volterrakit as vk
from reference.volterra import smooth_kernels, volterra
from support import assert_close
from volterrakit.base.work import Work
from volterrakit.fitting.onset import onsets_in

KERNELS = smooth_kernels(4)


def early(x, lead, rest=0.0):
    """The system that looks `lead` samples ahead, with the input at rest on both sides."""
    return volterra(KERNELS, np.r_[np.full(9, rest), x, np.full(lead, rest)])[9 + lead :]


@pytest.mark.parametrize("lead", [2, 9])
def test_the_input_rests_after_each_record_and_before_each_gap(rng, tmp_path, lead):
    model, x = vk.VolterraRegressor.from_kernels(KERNELS, delay=-lead), rng.normal(size=200)
    assert_close(model.predict(x), early(x, lead))
    assert_close(model.predict([x[:1], x[1:]])[0], early(x[:1], lead))
    assert_close(model.predict(x[50:], history=x[:50]), early(x, lead)[50:])
    broken = pd.Series(x, np.r_[:80, 90:210])
    assert_close(model.predict(broken), np.r_[early(x[:80], lead), early(x[80:], lead)])
    x[[0, 80, 81, 199]] = np.nan
    want = np.r_[np.nan, early(x[1:80], lead), np.nan, np.nan, early(x[82:199], lead), np.nan]
    model.set_params(missing="skip").save(tmp_path / "model.vk")
    assert_close(vk.load(tmp_path / "model.vk").predict(x, out=np.empty(200)), want)
    assert_close(model.predict(da.from_array(x, 27)).compute(), want)


def test_a_misfit_on_ringing_tones_is_no_lead(rng):
    plucks = rng.normal(size=(4, 30_000)) * (rng.random((4, 30_000)) < 1e-3)
    strings = zip([0.03, 0.05, 0.08, 0.13], plucks, strict=True)
    x = sum(lfilter([np.sin(w)], [1, -2 * 0.999 * np.cos(w), 0.999**2], p) for w, p in strings)
    x = x / x.std() + 0.01 * rng.normal(size=len(x))
    y = lfilter([1, -1], [1, -0.8], np.tanh(4 * lfilter([1, -1], [1, -0.99], np.tanh(2 * x + 0.3))))
    assert vk.StateSpaceNetwork(1, 0, noise="output", delay="auto").fit(x, y).delay_ >= 0


def test_rows_with_unknown_input_are_left_out(rng):
    x = rng.normal(size=1000)
    y = early(x, 9)
    x[500] = np.nan
    model = vk.VolterraRegressor(n_lags=4, delay=-9, penalty=None, missing="skip").fit(x, y)
    assert (model.warmup_, model.n_rows_, model.delay_) == (0, 1000 - 9 - 10, -9)
    assert_close(model.kernel(2), KERNELS[2])
    assert model.score(x, y) == pytest.approx(1)
    turn = np.exp(2j * np.pi * 0.1 * (9 - np.arange(4)))
    assert_close(model.frequency_response(1, [0.1]), [KERNELS[1] @ turn])


@pytest.mark.parametrize(
    "model",
    [
        vk.VolterraRegressor(),
        vk.SeparableVolterraNetwork(2, 2, n_lags=4),
        vk.StateSpaceNetwork(3, 2),
    ],
    ids=repr,
)
def test_every_model_looks_ahead_and_streams_late(rng, model):
    x = rng.normal(size=1500)
    y = early(x, 5)
    model.set_params(delay=-5).fit(x, y)
    assert vk.nmse(y[30:-5], model.predict(x)[30:-5]) < 1e-3
    assert model.score(x, y) > 0.999
    stream = model.stream()
    assert stream.latency == 5
    assert_close(np.r_[stream.process(x[:77]), stream.process(x[77:])][5:], model.predict(x)[:-5])


def test_pieces_features_and_glitches(rng, monkeypatch, tmp_path):
    x = rng.normal(size=3000)
    y = early(x, 5) + 0.01 * rng.normal(size=3000)
    y[1700] = 1e3
    settings = {"n_lags": 4, "delay": -5}
    whole = vk.VolterraRegressor(penalty=None, outliers="drop", **settings).fit(x, y)
    assert whole.outliers_.tolist() == [1700]
    assert_close(
        vk.VolterraFeatures(**settings).fit(x).transform(x) @ whole.coef_ + whole.intercept_,
        whole.predict(x),
    )
    monkeypatch.setattr("volterrakit.linear.running.BUFFER_VALUES", 1000)
    monkeypatch.setattr("volterrakit.linear.running.BUFFER_ROWS", 500)
    pieces = vk.VolterraRegressor(penalty=None, outliers="drop", **settings).partial_fit(
        x[:3], y[:3]
    )
    pieces.partial_fit(x[3:900], y[3:900]).save(tmp_path / "paused.vk", resumable=True)
    pieces = vk.load(tmp_path / "paused.vk").partial_fit(x[900:], y[900:])
    assert (pieces.delay_, pieces.n_rows_, pieces.outliers_.tolist()) == (-5, whole.n_rows_, [1700])
    assert_close(pieces.coef_, whole.coef_)


@pytest.mark.parametrize("shift", [-300, -13, -1, 0, 3, 400])
@pytest.mark.parametrize("basis", [vk.Taps(4), None])
def test_a_delay_is_found(rng, shift, basis):
    x = rng.normal(size=4000)
    y = np.roll(volterra(KERNELS, x), shift) + 0.05 * rng.normal(size=4000)
    assert vk.VolterraRegressor(basis=basis, delay="auto").fit(x, y).delay_ == shift


def test_each_input_gets_its_own(rng):
    x = rng.normal(size=(5000, 3))
    y = (
        np.roll(volterra(KERNELS, x[:, 0]), -7)
        + np.roll(x[:, 1], 50) ** 2
        + 0.1 * rng.normal(size=5000)
    )
    assert vk.VolterraRegressor(n_lags=4, delay="auto").fit(x, y).delay_[:2] == [-7, 50]


@pytest.mark.parametrize("kind", ["smooth", "periodic", "unrelated"])
def test_a_causal_system_gets_no_lead(rng, kind):
    x = (
        np.tile(rng.normal(size=200), 20)
        if kind == "periodic"
        else lfilter(*butter(4, 0.1), rng.normal(size=4000))
    )
    y = volterra(KERNELS, x / x.std()) * (kind != "unrelated") + 0.05 * rng.normal(size=4000)
    assert 0 <= vk.VolterraRegressor(n_lags=6, delay="auto").fit(x, y).delay_ <= 2


def test_partial_fit_needs_a_given_delay():
    with pytest.raises(ValueError, match="delay_"):
        vk.VolterraRegressor(n_lags=2, delay="auto").partial_fit([1.0], [1.0])


@pytest.mark.parametrize("delay", [0, 40])
def test_an_integrator_s_onset_shows_through_its_ramp(delay):
    for seed in range(20):
        x, noise = np.random.default_rng(seed).normal(size=(2, 4000))
        y = np.cumsum(1 + np.roll(x, delay)) + 0.05 * noise
        assert onsets_in(x[:, None], y[:, None], Work()) == [(0, delay)]
