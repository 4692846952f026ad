import numpy as np
import pandas as pd
import pytest

import volterrakit as vk
from support import assert_close

X = np.random.default_rng(0).normal(size=600)
Y = X + np.roll(X, 2) ** 2
KEPT = np.r_[:200, 230:400, 401:600]
INDEXES = {
    "integers": pd.RangeIndex(600) * 5,
    "times": pd.date_range("2020-01-01", periods=600, freq="10ms", tz="UTC"),
    "durations": pd.to_timedelta(np.arange(600), "s"),
    "periods": pd.period_range("2020-01-01", periods=600, freq="D"),
}


def fitted(x, y):
    return vk.VolterraRegressor(n_lags=3, penalty=None).fit(x, y)


@pytest.mark.parametrize("name", INDEXES)
def test_a_hole_is_a_break(name):
    x, y = (pd.Series(each, INDEXES[name]).iloc[KEPT] for each in (X, Y))
    model = fitted(x, y)
    assert model.n_rows_ == len(KEPT) - 6
    assert model.score(x, y) == pytest.approx(1)
    assert_close(model.predict(x), np.concatenate(model.predict(np.split(X[KEPT], [200, 370]))))


def test_jitter_is_no_break(rng):
    index = INDEXES["times"] + pd.to_timedelta(rng.uniform(-1, 1, 600), "ms")
    assert fitted(pd.Series(X, index), pd.Series(Y, index)).n_rows_ == 598


def test_indexes_must_agree_and_rise():
    x, y = pd.Series(X), pd.Series(Y)
    with pytest.raises(ValueError, match="different indexes"):
        fitted(x[:-5], y[5:])
    with pytest.raises(ValueError, match="shuffled or repeated"):
        fitted(x.sample(frac=1, random_state=0), y.sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match="shuffled or repeated"):
        fitted(x, y).predict(x[::-1])


def test_swapped_outputs_are_refused():
    y = pd.DataFrame({"flow": Y, "volume": -Y})
    with pytest.raises(ValueError, match="flow"):
        fitted(X, y).score(X, y[["volume", "flow"]])
