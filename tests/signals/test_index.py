import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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


@pytest.mark.parametrize("name", INDEXES)
def test_a_hole_in_a_dask_index_is_a_break(name):
    table = pd.DataFrame({"x": X, "y": Y}, INDEXES[name]).iloc[KEPT]
    lazy = dd.from_pandas(table, chunksize=200)
    assert fitted(lazy[["x"]], lazy["y"]).n_rows_ == len(KEPT) - 6
    with pytest.raises(ValueError, match="different indexes"):
        fitted(lazy[["x"]], table["y"].reset_index(drop=True))


def test_row_numbers_that_restart_in_each_dask_partition_are_no_break(tmp_path):
    pd.DataFrame({"x": X, "y": Y, "at": range(600)}).to_csv(tmp_path / "a.csv", index=False)
    lazy = dd.read_csv(tmp_path / "a.csv", blocksize=7000)
    assert lazy.npartitions > 1
    assert fitted(lazy[["x"]], lazy["y"]).n_rows_ == 598
    kept = lazy[~lazy["at"].isin([100, 500])]
    assert fitted(kept[["x"]], kept["y"]).n_rows_ == 598 - 6


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
@pytest.mark.parametrize("dtype", ["M8[D]", "M8[ms]", "m8[ms]"])
def test_a_column_of_dates_is_no_input(make, dtype):
    with pytest.raises(TypeError, match="its column 'day' holds"):
        fitted(make({"day": np.arange(600).astype(dtype), "x": X}), Y)
    assert fitted(make({"x": X}), Y).n_rows_ == 598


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
