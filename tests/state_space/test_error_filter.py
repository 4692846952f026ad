import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk

HIGH = [1, -0.97], [1]


@pytest.fixture
def bands(rng):
    x = rng.normal(size=4000)
    return x, lfilter([0.3], [1, -0.97], x) + lfilter([0.15], [1, 0.9], x)


def test_a_model_too_small_for_two_bands_fits_the_favoured_one(bands, tmp_path):
    x, y = bands
    plain = vk.StateSpaceNetwork(1, 0, noise="output").fit(x, y)
    high = vk.StateSpaceNetwork(1, 0, error_filter=HIGH).fit(x, y)
    assert plain.linearize().A.item() > 0.9
    assert high.linearize().A.item() == pytest.approx(-0.9, abs=0.02)
    assert vk.esr(y, high.predict(x), HIGH) < 0.3 * vk.esr(y, plain.predict(x), HIGH)
    assert high.system_.training_nmse[0] == pytest.approx(vk.nmse(y, high.predict(x)), rel=0.05)
    high.save(tmp_path / "a.vk")
    assert vk.load(tmp_path / "a.vk").error_filter == [[1, -0.97], [1]]


def test_the_filters_gain_changes_nothing(bands):
    x, y = bands
    fits = [
        vk.StateSpaceNetwork(1, 0, error_filter=([gain, -0.97 * gain], [2])).fit(x, y).predict(x)
        for gain in (1e-6, 1e3)
    ]
    assert vk.nmse(*fits) < 1e-10


def test_identify_compares_filtered_errors_and_reports_plain_ones(rng):
    x = rng.normal(size=1000)
    clean = lfilter([0.5], [1, -0.5], np.tanh(2 * x))
    hum = np.sin(0.01 * np.arange(1000))
    found = vk.identify(x, clean + hum, effort="quick", error_filter=([1, -2, 1], [1]))
    assert found.verdict == "nonlinear"
    assert np.var((found.model.predict(x) - clean)[50:]) < 0.01
    assert found.nmse > 0.3


def test_esr(rng):
    y, y_hat = 1 + rng.normal(size=(2, 100, 2))
    assert vk.esr(y, y_hat) == pytest.approx(np.mean(np.sum((y - y_hat) ** 2, 0) / np.sum(y**2, 0)))
    filtered = (lfilter(*HIGH, each, axis=0) for each in (y, y_hat))
    assert vk.esr(y, y_hat, HIGH) == pytest.approx(vk.esr(*filtered))
    assert vk.esr(np.split(y, 2), np.split(y_hat, 2)) == pytest.approx(vk.esr(y, y_hat))
    for bad, message in (0 * y, "zero throughout"), (np.nan * y, "NaN"), (y[:, 0], "channel"):
        with pytest.raises(ValueError, match=message):
            vk.esr(bad, y_hat)


@pytest.mark.parametrize(
    ("error_filter", "message"),
    [
        (0.95, r"must be \(b, a\)"),
        ([1, -0.95], r"must be \(b, a\)"),
        (([1], [1, -1]), "stable"),
        (([0], [1]), "let something through"),
        (([np.nan], [1]), "error_filter"),
        ((np.ones(300), [1]), "1 to 256"),
    ],
)
def test_bad_filters(bands, error_filter, message):
    with pytest.raises(ValueError, match=message):
        vk.StateSpaceNetwork(1, 0, error_filter=error_filter).fit(*bands)
