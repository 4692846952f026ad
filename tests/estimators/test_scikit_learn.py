import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import volterrakit as vk
from support import assert_close


def test_grid_search_in_a_pipeline_finds_the_pole(rng):
    x = rng.normal(5, 2, (1500, 1))
    u = lfilter([1], [1, -0.7], x[:, 0] - 5)
    pipeline = make_pipeline(StandardScaler(), vk.VolterraRegressor(basis=vk.Laguerre(2, 0.1)))
    grid = {"volterraregressor__basis__pole": [0.3, 0.7, 0.9]}
    search = GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(3)).fit(x, u + u**2)
    assert search.best_estimator_[-1].basis_.pole == 0.7
    assert search.best_score_ == pytest.approx(1, abs=1e-5)


def test_features_feed_another_regressor_and_have_names(rng):
    x, y = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"]), rng.normal(size=200)
    options = {"basis": [vk.Taps([2, 1]), vk.Laguerre(1, 0.5)], "delay": [3, 0]}
    pipeline = make_pipeline(vk.VolterraFeatures(**options), LinearRegression())
    pipeline.set_output(transform="pandas").fit(x, y)
    model = vk.VolterraRegressor(penalty=None, warmup=0, **options).fit(x, y)
    assert_close(model.coef_, pipeline[-1].coef_)
    names = ["a[3]", "a[4]", "b[b0]", "a[3]^2", "a[3] b[b0]", "b[b0]^2"]
    assert pipeline[-1].feature_names_in_.tolist() == names
    assert_close(
        np.asarray(pipeline[0].transform(x[9:], history=x[:9])), pipeline[0].transform(x)[9:]
    )


def test_features_take_their_input_by_name(rng):
    x = rng.normal(size=20)
    features = vk.VolterraFeatures(n_lags=2).set_output(transform="pandas")
    table = features.fit_transform(x=x)
    assert table.equals(features.transform(x=x))
    assert np.array_equal(table["x[0]"], x)
