import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import generators
from volterrakit.probe import degree_from_harmonics, degree_from_power_sweep


def tone(frequency, n=2000):
    return np.sin(2 * np.pi * frequency * np.arange(n) + 0.4)


@given(generators, st.integers(1, 8), st.sampled_from([0.0237, 0.01, 0.1937]), st.booleans())
def test_harmonics_give_the_degree_even_past_nyquist(rng, degree, frequency, noisy):
    y = 100 + np.polyval(rng.uniform(0.5, 1, degree + 1), tone(frequency))
    assert (
        degree_from_harmonics(1e-9 * (y + noisy * rng.normal(0, 1e-3, 2000)), frequency) == degree
    )


def test_noise_and_constants_have_no_harmonics(rng):
    assert degree_from_harmonics(rng.normal(size=40_000), 0.0237) == 0
    assert degree_from_harmonics(np.zeros(500), 0.0237) == 0


def test_harmonics_that_run_out_are_reported():
    with pytest.warns(UserWarning, match="Only 4 harmonics"):
        assert degree_from_harmonics(np.exp(tone(0.1)), 0.1) == 4


@given(generators, st.integers(1, 4), st.sampled_from([0, 1e-4]))
def test_a_power_sweep_gives_the_degree_over_a_noise_floor(rng, degree, error):
    powers = np.linspace(0.2, 3, 12)
    variances = np.polyval(rng.uniform(0.5, 2, degree + 1), powers) * rng.normal(1, error, 12)
    assert degree_from_power_sweep(1e6 * powers, 1e-6 * variances) == degree


def test_a_sweep_of_a_simulated_system(rng):
    powers = np.geomspace(0.1, 10, 10)
    inputs = rng.normal(size=(10, 100_000)) * np.sqrt(powers)[:, None]
    assert degree_from_power_sweep(powers, np.var(inputs + inputs**2, axis=1)) == 2


def test_levels_that_run_out_are_reported():
    with pytest.warns(UserWarning, match="at most 2"):
        assert degree_from_power_sweep([1, 2, 3, 4], [1, 4, 9, 16]) == 2


@pytest.mark.parametrize(
    ("probe", "arguments", "message"),
    [
        (degree_from_harmonics, (tone(0.1), 50), "Divide it by the sampling rate"),
        (degree_from_harmonics, (tone(0.001, 100), 0.001), "Record more cycles"),
        (degree_from_harmonics, (tone(0.25), 0.25), "simple fraction"),
        (degree_from_harmonics, ([1, np.nan], 0.1), "NaN"),
        (degree_from_power_sweep, ([1, 2, 3], [1, 2]), "one of each"),
        (degree_from_power_sweep, ([1, 2, 3], [1, 2, 3]), "at least 4 levels"),
        (degree_from_power_sweep, ([1, 2, 3, 4], [1, 2, 0, 4]), "must be over 0"),
    ],
)
def test_bad_input_is_refused(probe, arguments, message):
    with pytest.raises(ValueError, match=message):
        probe(*arguments)
