import numpy as np
import pytest
from core.cases import POLES
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import volterrakit as vk
from reference.filters import convolve, kautz_responses
from support import assert_close, generators, instruction_sets

BASES = [
    vk.Taps([2, 5]),
    vk.Laguerre(5, pole=0.8),
    vk.Laguerre(3, pole=0),
    vk.Kautz(6, poles=[0.5, 0.6 + 0.6j]),
    vk.FilterBank([[1, 2, 3], [0, -1, 0.5]]),
]


@instruction_sets
@given(st.integers(1, 11), st.lists(st.sampled_from(POLES), min_size=1, max_size=3), generators)
def test_kautz_filters_as_its_transfer_functions_say(size, poles, rng):
    x = rng.normal(size=rng.integers(1, 1000))
    assert_close(vk.Kautz(size, poles).filter(x), convolve(x, kautz_responses(size, poles, len(x))))


def test_a_slow_filter_is_exact_across_parallel_tasks(rng):
    x = rng.normal(size=150_000) + 3
    want = convolve(x, kautz_responses(3, [0.97], 3000))
    assert_close(vk.Laguerre(3, pole=0.97).filter(x), want, 1e-13)


@pytest.mark.parametrize("basis", BASES, ids=repr)
def test_responses_transfer_and_inner_products_agree(basis):
    responses, freqs = basis.impulse_responses(1000), np.array([0, 0.13, -0.4])
    phases = np.exp(-2j * np.pi * np.outer(np.arange(1000), freqs))
    assert_close(basis.transfer(freqs), responses @ phases)
    assert_close(basis.inner_products(), responses @ responses.T)
    assert_close(clone(basis).impulse_responses(1000), responses)


@pytest.mark.parametrize("basis", BASES[1:4], ids=repr)
def test_reach_is_the_first_lag_that_leaves_a_millionth(basis):
    energy = basis.impulse_responses(1000) ** 2
    after, before = (energy[:, lag:].sum(axis=1).max() for lag in (basis.reach, basis.reach - 1))
    assert after < 1e-6 <= before


def test_tiny_signals_are_not_mistaken_for_silence(rng):
    x, basis = rng.normal(size=1000), vk.Laguerre(3, pole=0.9)
    assert_close(basis.filter(1e-100 * x), 1e-100 * basis.filter(x))


@pytest.mark.parametrize(
    ("basis", "message"),
    [
        (vk.Laguerre(3), "automatic pole"),
        (vk.Laguerre(3, pole=1.0), "unit circle"),
        (vk.Laguerre(3, pole=0.5j), "real number"),
        (vk.Laguerre(3, pole=1 - 1e-12), "too near 1"),
        (vk.Kautz(3, poles=[np.nan]), "unit circle"),
        (vk.Kautz(3, poles=[]), "list of numbers"),
        (vk.Taps([0, 0]), "above 0"),
        (vk.FilterBank([1, 2]), "2 axes"),
    ],
    ids=repr,
)
def test_refusals(basis, message):
    with pytest.raises((ValueError, TypeError), match=message):
        basis.filter([1.0, 2.0])
