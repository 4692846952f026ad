"""Adaptive filters and drawn spikes against their NumPy twins."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reference import live
from reference.filters import taps
from reference.volterra import regressors
from support import assert_close, generators, instruction_sets
from volterrakit import _core
from volterrakit.system.terms import TermLayout


def adaptive(lags, order, forgetting):
    filters = _core.Filters([(_core.Bank.taps(m), 0, 0.0, 1.0, 0.0) for m in lags])
    layout = TermLayout(tuple(lags), (tuple(lags),) * order)
    return _core.Adaptive(filters, layout.compile(), forgetting, 0.7, 0.0)


@instruction_sets
@settings(max_examples=15)
@given(
    generators,
    st.lists(st.integers(1, 5), min_size=1, max_size=2),
    st.integers(1, 2),
    st.sampled_from([None, 0.98, 1.0]),
)
def test_adaptive_filters(rng, lags, order, forgetting):
    x, y = rng.normal(size=(450, len(lags))), rng.normal(size=450)
    x[:3], x[3:20], y[rng.random(450) < 0.05] = 0, x[3:20] * rng.choice([1e-6, 0.1, 1]), np.nan
    outputs, sizes = (
        [taps(own, m) for own, m in zip(x.T, lags, strict=True)],
        [[m] * order for m in lags],
    )
    marks = [
        [np.full((1, m), 1.0 + (i == k)) for i, m in enumerate(lags)] for k in range(len(lags))
    ]
    powers = np.log2([regressors(own, sizes)[0] for own in marks]).T
    want = live.adapt(
        regressors(outputs, sizes), powers, list(zip(*outputs, strict=True)), y, forgetting, 0.7
    )
    first, second = (adaptive(lags, order, forgetting) for _ in range(2))
    head = first.process(x[:200], y[:200])
    second.restore(*first.state())
    assert_close(np.r_[head, second.process(x[200:], y[200:])], want[0], 1e-6)
    assert_close(second.coefficients(), want[1], 1e-6)


@instruction_sets
@settings(max_examples=3)
@given(generators, st.sampled_from([None, 0.999]))
def test_a_fresh_filter_takes_over_after_an_overload(rng, forgetting):
    x = rng.normal(size=2200)
    y = x + x**2 + 0.1 * rng.normal(size=2200)
    y[rng.random(2200) < 0.05] = np.nan
    x[100] = 1e5
    outputs = taps(x, 1)
    want = live.adapt(
        regressors([outputs], [[1, 1]]), np.c_[[0, 1, 2]], outputs[:, None], y, forgetting, 0.7
    )
    first = adaptive([1], 2, forgetting)
    first.process(x[:1000, None], y[:1000])
    second = first.copy()
    assert_close(second.process(x[1000:, None], y[1000:]), want[0][1000:], 1e-6)
    assert_close(second.coefficients(), [0, 1, 1], 0.5)


@given(generators, st.integers(0, 6), st.sampled_from([None, 3.0, 1e5]), st.sampled_from([0.5, 99]))
def test_drawn_spikes(rng, n_lags, most_mean, limit):
    drive = rng.normal(size=60) + rng.choice([-1, 0, 7], 60)
    drive[rng.integers(60, size=2)] = np.nan
    kernel, uniforms = rng.normal(size=n_lags) / (most_mean or 1), rng.random((2, 60))
    values = uniforms.copy()
    _core.draw_spikes(drive, kernel, limit, most_mean, values, 2)
    assert_close(values, [live.draw(drive, kernel, limit, most_mean, own) for own in uniforms])


def test_bad_arguments_raise_and_do_not_panic():
    core, zeros = adaptive([2], 2, 0.9), np.zeros(5)
    calls = {
        "one column per input": lambda: core.process(np.zeros((5, 2)), zeros),
        "another filter": lambda: core.restore(zeros, None),
        "for each bin": lambda: _core.draw_spikes(zeros, zeros, 0, None, np.zeros((1, 4)), 1),
        "too large": lambda: _core.draw_spikes(zeros, zeros, 0, np.inf, np.zeros((1, 5)), 1),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
