"""The test for a closed loop."""

import numpy as np
import pytest
from loops import pi_loop
from scipy.signal import lfilter

from volterrakit.fitting.feedback import fed_back_inputs


@pytest.mark.parametrize("probe", [0.02, 0.3])
@pytest.mark.parametrize("late", [0, 1])
@pytest.mark.parametrize("pole", [0.9, 1.0, 1.05])
def test_a_controlled_input_is_named_and_a_free_one_is_not(rng, pole, late, probe):
    x, y = pi_loop(0, pole=pole, late=late, probe=probe)
    inputs = np.column_stack([rng.normal(size=len(x)), x])
    assert fed_back_inputs(inputs, y[:, None]) == (1,)


@pytest.mark.parametrize("lead", [0, 2, 15])
@pytest.mark.parametrize("colour", [0, 0.95])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_an_open_loop_is_not_named_even_if_its_output_is_early(rng, lead, colour, noise):
    x = lfilter([1], [1, -colour], rng.normal(size=3000))
    y = lfilter([0.3], [1, -0.7], np.tanh(x / x.std())) + noise * rng.normal(size=len(x))
    assert fed_back_inputs(x[: len(x) - lead, None], y[lead:, None]) == ()


def test_gaps_do_not_hide_a_loop():
    x, y = pi_loop(1)
    y[500:520] = x[2000:2005] = np.nan
    assert fed_back_inputs(x[:, None], y[:, None]) == (0,)
