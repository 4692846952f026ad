from dataclasses import replace

import numpy as np
import pytest

import volterrakit as vk
from deployed import RECIPES, fitted
from support import assert_close
from volterrakit.system.feedback import steady


@pytest.mark.parametrize("kind", RECIPES)
@pytest.mark.parametrize("size", [0.7, 6])
def test_they_are_the_spectrum_of_predict(kind, size):
    system, period, cycles = fitted(kind).system_, 4096, 611
    amplitude = size * np.array([1, 0.5])[: system.n_inputs]
    wave = np.cos(2 * np.pi * cycles / period * np.arange(2 * period + 9))
    y = system.predict(system.operating_point + np.outer(wave, amplitude))[period:]
    # An integrator's drift is taken out. Harmonics 4 and 5 are read at their aliases.
    y = y[:period] - np.multiply.outer(np.arange(period) / period, y[period] - y[0])
    want = np.fft.fft(y, axis=0)[cycles * np.arange(1, 257) % period].T[..., None, :] * 2 / period
    assert_close(fitted(kind).harmonics(cycles / period, amplitude), want[..., :5], 2e-5)
    total = np.linalg.norm(want[..., 1:], axis=-1) / abs(want[..., 0])
    assert fitted(kind).thd(cycles / period, amplitude) == pytest.approx(total, 1e-4, 1e-9)


def test_harmonics_that_alias_onto_each_other_stay_apart():
    cubic = vk.VolterraRegressor.from_kernels([0, [1], None, [[[4]]]])
    assert_close(cubic.harmonics([0.25, 0.5], 1, 4), [[4, 0, 1, 0]] * 2)
    for freq in 0.25, 0.5, 0.01:
        near = fitted("loop").harmonics(freq - 1.3e-4, 2)
        assert_close(fitted("loop").harmonics(freq, 2), near, 5e-3)


def test_a_small_sinusoid_meets_the_linear_model():
    linear, freqs = fitted("loop").linearize(), np.array([1e-5, 0.0123, 0.3])
    z = np.exp(2j * np.pi * freqs)[:, None, None] * np.eye(len(linear.A))
    want = (linear.D + linear.C @ np.linalg.inv(z - linear.A) @ linear.B)[..., 1].T
    assert_close(fitted("loop").harmonics(freqs, [0, 1e-4])[..., 0] / 1e-4, want, 1e-4)


def test_a_loop_that_oscillates_by_itself_gives_nan(monkeypatch):
    monkeypatch.setattr(steady, "MOST_SAMPLES", 10_000)
    system = fitted("loop").system_
    matrix, mix = np.zeros((5, 8)), np.eye(2, 6)
    matrix[:2, 6:], matrix[3:, 0] = [[1.1, -0.7], [0.7, 1.1]], 1
    matrix[0, 3], curves = 1e-3, (np.linspace(-2, 2, 5),) * 2
    dynamics = replace(system.dynamics, matrix=matrix, mix=mix, curves=curves)
    with pytest.warns(UserWarning, match="does not settle"):
        assert np.isnan(replace(system, dynamics=dynamics).thd(0.31, 1)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1000, 1), "Divide them by the sampling rate"),
        ((0, 1), "from 1e-06 to 0.5"),
        (([np.nan], 1), "freqs holds NaN"),
        ((0.1, 0), "amplitude must be above 0"),
        ((0.1, -1), "amplitude must be above 0"),
        ((0.1, [1, 2]), "amplitude must be a number"),
        ((0.1, 1, 257), "n_harmonics must be at most 256"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted("static").harmonics(*arguments)
