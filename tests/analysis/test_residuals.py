"""The tests on a model's errors."""

from dataclasses import astuple

import numpy as np
import pytest
from loops import pi_loop
from scipy.signal import lfilter

import volterrakit as vk


def recording(seed, n=1500, square=0.0, colour=0.8):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return x, lfilter([1, 0.5], [1], x + square * x**2) + lfilter([0.1], [1, -colour], noise)


@pytest.fixture(scope="module")
def model():
    return vk.VolterraRegressor(1, n_lags=2).fit(*recording(0, 100_000))


def test_p_values_of_a_true_model_are_uniform(model):
    p_values = np.array([astuple(vk.residual_test(model, *recording(s))) for s in range(1, 101)])
    assert np.all(abs(np.quantile(p_values, [0.25, 0.75], axis=0).T - [0.25, 0.75]) < 0.13)


def test_each_fault_fails_its_own_test(model):
    distorted = vk.residual_test(model, *recording(1, square=0.02))
    assert distorted.independent < 1e-6
    recoloured = vk.residual_test(model, *recording(1, colour=0.2))
    assert recoloured.white < 1e-6 < recoloured.independent


def test_a_controller_is_no_fault_of_the_model():
    model = vk.StateSpaceNetwork(n_units=0).fit(*pi_loop(0, 20_000))
    assert min(astuple(vk.residual_test(model, *pi_loop(1)))) > 1e-3


def test_several_outputs_records_and_a_binary_input(rng):
    x = np.sign(rng.normal(size=(4000, 2)))
    y = x + 0.1 * rng.normal(size=x.shape)
    y[2:, 1] += 0.1 * x[:-2, 0]
    model = vk.VolterraRegressor(1, n_lags=1).fit(x[:3000], y[:3000])
    result = vk.residual_test(model, np.split(x[3000:], 2), np.split(y[3000:], 2), n_lags=5)
    assert result.independent[1] < 1e-6 < result.independent[0]


def test_bad_arguments_are_named(model):
    with pytest.raises(ValueError, match="Lower n_lags"):
        vk.residual_test(model, *recording(1, 100))
    with pytest.raises(TypeError, match="real output"):
        vk.residual_test(vk.MemoryPolynomial(), *recording(1))
