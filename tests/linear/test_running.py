import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings

import volterrakit as vk
from reference.volterra import smooth_kernels, volterra
from support import assert_close, generators
from volterrakit.linear import running

SETTINGS = {
    "taps": {"n_lags": [6, 4], "delay": 2, "penalty": None},
    "uncentred": {"n_lags": [0, 4], "penalty": None, "fit_intercept": False, "initial": "zero"},
    "laguerre": {"basis": vk.Laguerre(3, 0.6), "warmup": 200, "penalty": None},
    "kernel penalty": {"n_lags": 5, "penalty": vk.KernelPenalty(vk.penalties.roughness(5), 0.1)},
}


@pytest.fixture(autouse=True)
def small_buffer(monkeypatch):
    monkeypatch.setattr(running, "BUFFER_VALUES", 1000)
    monkeypatch.setattr(running, "BUFFER_ROWS", 500)


def record(rng, n=4000, drift=5):
    x = rng.normal(size=n) + np.linspace(0, drift, n)
    return x, volterra(smooth_kernels(6), x) + 0.1 * rng.normal(size=n)


def feed(model, x, y, cuts):
    for block in zip(np.split(x, cuts), np.split(y, cuts), strict=True):
        model.partial_fit(*block)
    return model


@pytest.mark.parametrize("name", SETTINGS)
@settings(max_examples=8)
@given(generators)
def test_any_blocks_records_and_gaps_equal_fit(name, rng):
    records = [record(rng, rng.integers(300, 2000)) for _ in range(rng.integers(1, 4))]
    for signal in records[0]:
        signal[rng.integers(250, len(signal), 2)] = np.nan
    options = {**SETTINGS[name], "missing": "skip"}
    model = vk.VolterraRegressor(**options)
    for x, y in records:
        model.partial_fit(x[:0], y[:0], new_record=True)
        feed(model, x, y, np.sort(rng.integers(0, len(x), 10)))
    whole = vk.VolterraRegressor(**options).fit(*zip(*records, strict=True))
    assert model.n_rows_ == whole.n_rows_
    assert_close(model.predict(x), whole.predict(x), 1e-8)
    # Their noise models come from different samples of the rows, and a slow misfit varies most.
    assert_close(model.kernel_std(2), whole.kernel_std(2), 0.35)


@pytest.mark.parametrize("start", [0.0, 1e-9, 1e5], ids=["silent", "faint", "far away"])
def test_a_first_stretch_unlike_the_rest(rng, start):
    x = np.r_[start * (1 + 1e-3 * rng.normal(size=1500)), rng.normal(size=3000), np.zeros(9000)]
    x = x + 1e3
    y = x + np.roll(x - 1e3, 1) ** 2 / x.std() + rng.normal(size=len(x))
    options = {"basis": vk.Laguerre(2, 0.2), "warmup": 50, "penalty": None, "outliers": "keep"}
    model = feed(vk.VolterraRegressor(**options), x, y, range(100, len(x), 100))
    assert_close(model.predict(x), vk.VolterraRegressor(**options).fit(x, y).predict(x), 1e-8)


def test_the_default_penalty_does_not_depend_on_the_blocks(rng):
    x, y = record(rng, drift=0)
    one, many = (feed(vk.VolterraRegressor(3, n_lags=6), x, y, c) for c in ([], range(7, 4000, 7)))
    assert one.orders_ == [1, 2]
    assert np.array_equal(one.kernel(2), many.kernel(2))
    assert_close(one.kernel(2), smooth_kernels(6)[2], 0.05)


def test_it_solves_only_when_asked_and_then_once(monkeypatch, rng):
    calls, original = [], running.RunningFit.solve
    monkeypatch.setattr(running.RunningFit, "solve", lambda *a: calls.append(1) or original(*a))
    model = feed(vk.VolterraRegressor(n_lags=6), *record(rng), range(1, 4000, 50))
    assert not calls
    assert model.kernel(1).shape == model.kernel_std(1).shape
    assert len(calls) == 1


def test_pickling_asking_and_bad_blocks_change_nothing(rng):
    x, y = record(rng)
    want = feed(vk.VolterraRegressor(n_lags=6), x, y, [1234]).predict(x)
    model = vk.VolterraRegressor(n_lags=6).partial_fit(x[:1234], y[:1234])
    model.predict(x)
    with pytest.raises(ValueError, match=r"y holds NaN at index 1999 .*sample 3233"):
        model.partial_fit(x[:2000], np.r_[y[:1999], np.nan])
    with pytest.raises(ValueError, match="sample 1234 is refused"):
        model.partial_fit(np.c_[x, x], y, new_record=False)
    resumed = pickle.loads(pickle.dumps(model)).partial_fit(x[1234:], y[1234:])
    assert np.array_equal(resumed.predict(x), want)


def test_a_shallow_copy_goes_its_own_way(rng):
    (x, y), other = record(rng, 400), record(rng, 50)
    model = feed(vk.VolterraRegressor(**SETTINGS["taps"]), x[:350], y[:350], [300])
    twin = copy.copy(model)
    model.partial_fit(x[350:], y[350:])
    twin.partial_fit(*other)
    assert_close(model.coef_, vk.VolterraRegressor(**SETTINGS["taps"]).fit(x, y).coef_, 1e-8)


def test_glitches_levels_and_the_bound_past_the_buffer(rng):
    model, records = vk.VolterraRegressor(n_lags=6), [record(rng, 2000, 0) for _ in range(3)]
    records[1][1][1234] = 9.9e37
    for level, (x, y) in zip([0, 5, -3], records, strict=True):
        feed(model.partial_fit(x[:0], y[:0], new_record=True), x, y + level, [700, 1500])
    assert [own.tolist() for own in model.outliers_] == [[], [1234], []]
    assert_close(model.baselines_ - model.baselines_[0], [0, 5, -3], 0.01)
    assert_close(model.kernel(2), smooth_kernels(6)[2], 0.05)
    assert model.system_.outputs[0].bound is not None


def test_after_fit_it_adds_a_record_and_fit_starts_afresh(rng):
    (a, b), (c, d) = record(rng), record(rng, 300, drift=-9)
    model = vk.VolterraRegressor(**SETTINGS["taps"])
    want, alone = model.fit([a, c], [b, d]).predict(a), model.fit(a, b).predict(a)
    assert_close(model.partial_fit(c, d).predict(a), want, 1e-8)
    assert np.array_equal(model.fit(a, b).predict(a), alone)


def test_refusals(rng):
    x, y = record(rng)
    with pytest.raises(ValueError, match="explicit poles"):
        vk.VolterraRegressor().partial_fit(x, y)
    with pytest.raises(ValueError, match="up to 3,000 terms"):
        vk.VolterraRegressor(3, n_lags=40).partial_fit(x[:10], y[:10])
    with pytest.raises(ValueError, match="keeps no sums"):
        vk.VolterraRegressor.from_kernels(smooth_kernels(3)).partial_fit(x, y)
    model = vk.VolterraRegressor(basis=vk.Laguerre(3, 0.5)).partial_fit(x[:3], y[:3])
    assert not hasattr(model, "coef_")
    with pytest.raises(ValueError, match="No rows are left"):
        model.predict(x)
    with pytest.raises(ValueError, match="settings have changed"):
        model.set_params(basis__pole=0.6).partial_fit(x, y)
