import pickle

import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from reference.filters import taps
from reference.volterra import regressors, smooth_kernels, volterra
from support import assert_close

KERNELS = smooth_kernels(4)
algorithms = pytest.mark.parametrize("algorithm", ["rls", "nlms"])


def record(rng, x):
    return x, volterra(KERNELS, x) + 0.01 * rng.normal(size=len(x))


@pytest.mark.parametrize("forgetting", [0.99, 1.0])
def test_rls_is_weighted_least_squares(rng, forgetting):
    x, y = record(rng, rng.normal(size=3000))
    adaptive = vk.AdaptiveVolterraFilter(n_lags=4, forgetting=forgetting)
    adaptive.process(x, y)
    rows, roots = regressors([taps(x, 4)], [[4, 4]]), forgetting ** (np.arange(3000)[::-1] / 2)
    frozen = adaptive.freeze()
    assert_close(
        np.r_[frozen.intercept_, frozen.coef_],
        np.linalg.lstsq(rows * roots[:, None], y * roots)[0],
        1e-5,
    )
    before = frozen.predict(x)
    adaptive.process(x, -y)
    assert np.array_equal(frozen.predict(x), before)


@algorithms
@pytest.mark.parametrize("basis", [vk.Taps(4), vk.Laguerre([4, 2], 0.5)])
def test_units_and_blocks_change_nothing(rng, algorithm, basis):
    x, y = record(rng, rng.normal(size=1000))
    plain, scaled = (vk.AdaptiveVolterraFilter(basis=basis, algorithm=algorithm) for _ in range(2))
    parts = [
        scaled.process(3e-9 * u, 7e4 * v)
        for u, v in zip(*(np.split(s, [1, 1, 300]) for s in (x, y)), strict=True)
    ]
    assert_close(np.concatenate(parts) / 7e4, plain.process(x, y), 1e-7)


@algorithms
@pytest.mark.parametrize("idle", [np.zeros(100_000), np.sin(0.3 * np.arange(100_000))])
def test_it_survives_silence_and_a_tone(rng, algorithm, idle):
    x, y = record(rng, np.r_[rng.normal(size=2000), idle, rng.normal(size=300)])
    predicted = vk.AdaptiveVolterraFilter(n_lags=4, algorithm=algorithm, forgetting=0.99).process(
        x, y
    )
    assert vk.nmse(y[-300:], predicted[-300:]) < 0.01


def test_it_goes_on_forgetting_under_a_tone():
    x = np.sin(0.3 * np.arange(40_000))
    y = x * np.repeat([1, 2], 20_000)
    assert_close(
        vk.AdaptiveVolterraFilter(n_lags=8, forgetting=0.99).process(x, y)[-100:], y[-100:], 1e-6
    )


@algorithms
def test_a_noise_floor_before_the_signal_is_forgotten(rng, algorithm):
    x, y = record(rng, np.r_[1e-6 * rng.normal(size=2000), rng.normal(size=2000)])
    predicted = vk.AdaptiveVolterraFilter(n_lags=4, algorithm=algorithm).process(x, y)
    assert abs(predicted).max() < 1000
    assert vk.nmse(y[-500:], predicted[-500:]) < 1e-3


@algorithms
@pytest.mark.parametrize("size", [50, 1e3, 1e4, 1e9])
@pytest.mark.parametrize("span", [slice(0, 1), slice(3000, 3001), slice(1000, 3000)])
def test_it_recovers_from_an_overload(rng, algorithm, size, span):
    x = rng.normal(size=5500)
    x[span] = size * np.sign(x[span])
    y = volterra(KERNELS, x.clip(-5, 5)) + 0.01 * rng.normal(size=len(x))
    predicted = vk.AdaptiveVolterraFilter(n_lags=4, algorithm=algorithm).process(x, y)
    assert vk.nmse(y[-500:], predicted[-500:]) < 1e-3


@algorithms
def test_a_noise_floor_after_the_signal_costs_nothing(rng, algorithm):
    x = rng.normal(size=22_100)
    x[2000:-100] *= 1e-6
    x, y = record(rng, x)
    predicted = vk.AdaptiveVolterraFilter(n_lags=4, algorithm=algorithm).process(x, y)
    assert vk.nmse(y[-100:], predicted[-100:]) < 0.01


def test_rls_follows_a_narrow_input_with_an_offset(rng):
    x = 100 + lfilter([1], [1, -1.8, 0.85], rng.normal(size=30_000))
    y = (x - 100) * np.roll(x - 100, 3) * np.repeat([1, -1], 15_000)
    assert vk.nmse(y[-2000:], vk.AdaptiveVolterraFilter(n_lags=6).process(x, y)[-2000:]) < 1e-6


def test_without_y_it_only_predicts(rng):
    x, y = record(rng, rng.normal(size=600))
    adaptive = vk.AdaptiveVolterraFilter(n_lags=4)
    adaptive.process(x[:500], y[:500])
    frozen = adaptive.freeze()
    assert_close(adaptive.process(x[500:]), frozen.predict(x)[500:])
    assert np.array_equal(adaptive.kernel(2), frozen.kernel(2))


@algorithms
def test_saving_and_pickling(rng, tmp_path, algorithm):
    x, y = record(rng, rng.normal(size=600))
    adaptive = vk.AdaptiveVolterraFilter(
        basis=vk.Kautz(4, [0.5 + 0.2j]), delay=1, algorithm=algorithm
    )
    adaptive.process(x[:300], y[:300])
    adaptive.save(tmp_path / "whole.vk", resumable=True)
    adaptive.save(tmp_path / "bare.vk")
    bare, frozen = vk.load(tmp_path / "bare.vk"), adaptive.freeze()
    assert_close(bare.process(x), frozen.predict(x))
    copies = [vk.load(tmp_path / "whole.vk"), pickle.loads(pickle.dumps(adaptive))]
    want = adaptive.process(x[300:], y[300:])
    assert all(np.array_equal(each.process(x[300:], y[300:]), want) for each in copies)


def test_a_long_block_is_learned_in_parts(rng, monkeypatch):
    x, y = record(rng, rng.normal(size=600))
    want = vk.AdaptiveVolterraFilter(n_lags=4).process(x, y)
    monkeypatch.setattr("volterrakit.estimators.adaptive.BRIEF_WORK", 2e5)
    adaptive = vk.AdaptiveVolterraFilter(n_lags=4)
    assert np.array_equal(
        np.r_[adaptive.process(x[:20], y[:20]), adaptive.process(x[20:], y[20:])], want
    )


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([1.0, np.nan], [1.0, 1.0], "sample 100 .* x holds NaN at index 1"),
        ([1.0, 1.0], [1.0, np.inf], "y holds infinity"),
        ([1e200, 1.0], [1.0, 1.0], "too large"),
        ([1.0, 2.0], [1.0], "equally long"),
        ([], [1.0], "equally long"),
        (np.ones((2, 2)), [1.0, 1.0], "features"),
        ([1.0, 2.0], np.ones((2, 2)), "one output"),
    ],
)
def test_a_bad_block_changes_nothing(rng, x, y, message):
    u, v = record(rng, rng.normal(size=200))
    adaptive = vk.AdaptiveVolterraFilter(n_lags=4)
    adaptive.process(u[:100], v[:100])
    with pytest.raises(ValueError, match=message):
        adaptive.process(x, y)
    assert np.array_equal(
        adaptive.process(u[100:], v[100:]), vk.AdaptiveVolterraFilter(n_lags=4).process(u, v)[100:]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs n_lags"),
        ({"n_lags": 100}, "algorithm='nlms'"),
        ({"n_lags": 1000, "algorithm": "nlms"}, "limit of 100,000"),
        ({"n_lags": 2, "delay": -1}, "look ahead"),
        ({"n_lags": 2, "forgetting": 1.1}, "forgetting"),
        ({"n_lags": 2, "step": 2}, "step"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        vk.AdaptiveVolterraFilter(**settings).process([1.0], [1.0])


def test_changed_settings_need_a_reset():
    adaptive = vk.AdaptiveVolterraFilter(n_lags=2)
    adaptive.process(1.0, 1.0)
    with pytest.raises(ValueError, match="reset"):
        adaptive.set_params(n_lags=3).process(1.0, 1.0)
    adaptive.reset()
    assert adaptive.process(1.0, 1.0).tolist() == [0]
