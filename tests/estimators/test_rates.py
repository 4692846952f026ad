import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import volterrakit as vk


def timed(values, step="4ms"):
    return pd.Series(values, pd.date_range("2020", periods=len(values), freq=step))


@pytest.fixture
def x(rng):
    return rng.normal(size=400)


MODELS = {
    "polynomial": (lambda: vk.VolterraRegressor(n_lags=2), lambda x: x + x**2),
    "separable": (lambda: vk.SeparableVolterraNetwork(1, 2, n_lags=2), lambda x: x + x**2),
    "state space": (lambda: vk.StateSpaceNetwork(1, 0), lambda x: x + np.roll(x, 1)),
    "spikes": (lambda: vk.ThresholdClassifier(vk.VolterraRegressor(n_lags=2)), lambda x: x > 1),
    "baseband": (lambda: vk.MemoryPolynomial(3, n_lags=2), lambda x: 1j * x),
}


@pytest.mark.parametrize(("make", "system"), MODELS.values(), ids=MODELS)
def test_a_model_keeps_its_rate_and_refuses_another(x, tmp_path, make, system):
    assert make().fit(x, system(x)).rate_ is None
    model = make().fit(timed(x), timed(system(x)))
    model.save(tmp_path / "a.vk")
    assert vk.load(tmp_path / "a.vk").rate_ == pickle.loads(pickle.dumps(model)).rate_ == 250
    assert "250 Hz" in model.summary()
    model.export_c(tmp_path / "a.h", "plant")
    assert "#define plant_RATE 250.0" in (tmp_path / "a.h").read_text()
    assert np.array_equal(model.predict(timed(x)), model.predict(x))
    with pytest.raises(ValueError, match=r"sampled at 1,000 Hz, but .* fitted at 250 Hz"):
        model.predict(timed(x, "1ms"))


def test_breaks_and_months_are_no_change_of_rate(x):
    model = vk.VolterraRegressor(1, n_lags=1)
    broken = timed(x)[np.arange(400) % 100 < 60]
    assert model.fit(broken, broken).rate_ == 250
    monthly = timed(x, "MS")
    assert len(model.fit(monthly, monthly).predict(monthly[1:4])) == 3
    with pytest.raises(ValueError, match=r"x\[1\] is sampled at 500 Hz"):
        model.fit([timed(x), timed(x, "2ms")], [x, x])


def test_partial_fit_keeps_the_rate(x):
    model = vk.VolterraRegressor(1, n_lags=2).partial_fit(timed(x), timed(x))
    model = pickle.loads(pickle.dumps(model))
    assert model.partial_fit(x, x).rate_ == 250
    with pytest.raises(ValueError, match="sampled at 500 Hz"):
        model.partial_fit(timed(x, "2ms"), x)


@pytest.mark.parametrize("refit", [True, False])
def test_identify_gives_every_model_the_rate(x, refit):
    for inputs, rate in (x, 250), (timed(x), None):
        found = vk.identify(inputs, x + x**2, effort="quick", rate=rate, refit=refit)
        models = found.model, found.linear, *(each.model for each in found.candidates)
        assert {model.rate_ for model in models} == {250}
    with pytest.raises(ValueError, match="sampled at 250 Hz, but 100 Hz is expected"):
        vk.identify(timed(x), x, rate=100)
    with pytest.raises(ValueError, match="rate must be above 0"):
        vk.identify(x, x, rate=0)


def test_plots_use_it(x):
    model = vk.VolterraRegressor(n_lags=3).fit(timed(x), x + x**2)
    assert vk.plot.kernel(model, 1).get_xlabel() == "lag (ms)"
    for rate, highest in (None, 125), (10, 5):
        line = vk.plot.frequency_response(model, rate=rate).lines[0]
        assert line.get_xdata().max() == pytest.approx(highest)
    plt.close("all")
