import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from support import assert_close


def band(ax):
    """The curve's frequencies and values, and the band's edges there."""
    freqs, curve = ax.lines[0].get_data()
    vertices = ax.collections[0].get_paths()[0].vertices
    edges = [vertices[vertices[:, 0] == freq, 1] for freq in freqs]
    return freqs, curve, np.array(list(map(min, edges))), np.array(list(map(max, edges)))


@pytest.fixture
def model(rng):
    """The second input's response to the second output sinks into the noise."""
    x = rng.normal(size=(600, 2))
    y = x + 0.3 * rng.normal(size=(600, 2))
    y[:, 1] += lfilter([0.2], [1, -0.8], x[:, 1]) - 1.1 * x[:, 1]
    return vk.VolterraRegressor(1, n_lags=20, penalty=None).fit(x, y)


def test_the_bands_are_those_of_a_disc(model):
    gain = vk.plot.frequency_response(model, inputs=1, output=1)
    freqs, curve, low, high = band(gain)
    sizes = abs(model.frequency_response(1, freqs)[1, 1])
    radii = 1.96 * model.frequency_response_std(1, freqs)[1, 1]
    is_clear = sizes > radii
    assert 0 < is_clear.sum() < len(freqs)
    assert_close(10 ** (high / 20), sizes + radii)
    assert_close(10 ** (low / 20), np.maximum(sizes - radii, 0))
    bottom, top = gain.get_ylim()
    assert low[~is_clear].max() < curve.min() - 25 < bottom < curve.min()
    assert high.max() < top < curve.max() + 25

    _, phase, low, high = band(vk.plot.frequency_response(model, part="phase", inputs=1, output=1))
    assert_close(high - phase, phase - low)
    assert np.allclose((high - phase)[~is_clear], 180)
    assert_close(np.sin(np.radians(high - phase))[is_clear], (radii / sizes)[is_clear])


def test_many_inputs_take_their_frequencies_in_parts(model, monkeypatch):
    whole = band(vk.plot.frequency_response(model))
    monkeypatch.setattr("volterrakit.plot.spectra.MOST_RESPONSES", 5000)
    assert_close(band(vk.plot.frequency_response(model)), whole)


def test_a_model_without_errors_has_no_band():
    ax = vk.plot.frequency_response(vk.VolterraRegressor.from_kernels([0, [1, 0.5]]))
    assert not ax.collections
