import numpy as np
import pytest
from scipy.signal import lfilter

import volterrakit as vk
from reference.networks import high_order_system
from support import assert_close, nmse

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def record(rng, system):
    x = rng.normal(size=3000)
    return x, system(x) + 0.1 * rng.normal(size=3000)


@pytest.mark.parametrize("value", [25, -9.9e37])
@pytest.mark.parametrize("channel", [0, 1], ids=["x", "y"])
def test_a_glitch_is_left_out_and_listed(make, record, system, rng, channel, value):
    record[channel][1234], test = value, rng.normal(size=1000)
    model = make().fit(*record)
    assert record[channel][1234] == value
    assert model.outliers_.tolist() == [1234]
    assert "1 sample(s) left out" in model.summary()
    assert nmse(model, test, system(test), 50) < 5e-3


def test_a_large_input_that_the_system_answers_is_kept(make, rng, system):
    x = rng.normal(size=3000)
    x[[500, 2000]] = 20, -25
    assert not make().fit(x, system(x) + 0.1 * rng.normal(size=3000)).outliers_.size


@pytest.mark.parametrize("seed", [0, 13, 17])
@pytest.mark.parametrize("order", [2, 3])
def test_peaks_that_the_model_cannot_follow_are_kept(seed, order):
    x = np.random.default_rng(seed).normal(size=1024)
    model = vk.VolterraRegressor(order, basis=vk.Laguerre(6)).fit(x, high_order_system(x))
    assert not model.outliers_.size


def test_sparse_pulses_are_no_glitches(rng):
    x = (rng.random(5000) < 0.004) * rng.uniform(1, 3, 5000)
    y = lfilter([1], [1, -0.5], x) + 0.01 * rng.normal(size=5000)
    assert not vk.VolterraRegressor(n_lags=10).fit(x, y).outliers_.size


def test_a_plain_fit_only_warns_unless_it_is_told(record):
    x, y = record
    y[77], plain = 50, {"n_lags": 8, "penalty": None}
    with pytest.warns(UserWarning, match=r"1 sample\(s\), the first at index 77"):
        warned = vk.VolterraRegressor(**plain).fit(x, y)
    kept, dropped = (vk.VolterraRegressor(**plain, outliers=o).fit(x, y) for o in ("keep", "drop"))
    assert np.array_equal(warned.coef_, kept.coef_)
    y[77] = np.nan
    assert_close(dropped.coef_, vk.VolterraRegressor(**plain, missing="skip").fit(x, y).coef_)


def test_records_on_disk_and_on_dask(record, store):
    record[0][100], record[1][2100] = 1e30, 40
    xs, ys = (np.split(each, 2) for each in record)
    model = vk.VolterraRegressor(n_lags=8).fit(list(map(store, xs)), list(map(store, ys)))
    assert [own.tolist() for own in model.outliers_] == [[100], [600]]
    assert_close(model.coef_, vk.VolterraRegressor(n_lags=8).fit(xs, ys).coef_, 1e-8)


@pytest.mark.parametrize("name", ["outliers", "extrapolation", "baseline"])
def test_an_unknown_choice_is_named(make, record, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        make(**{name: "maybe"}).fit(*record)
