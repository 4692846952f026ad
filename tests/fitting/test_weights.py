import dask.array as da
import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import volterrakit as vk
from reference.filters import taps
from reference.volterra import projection, regressors, smooth_kernels, volterra
from support import assert_close, nmse

KERNELS = smooth_kernels(4)
MODELS = [
    vk.VolterraRegressor(),
    vk.VolterraRegressor(n_lags=20),
    vk.SeparableVolterraNetwork(2, 2, n_lags=4, n_init=2),
    vk.ThreeLayerPerceptron(6, n_lags=4, n_init=1),
    vk.StateSpaceNetwork(3, 2),
]


@pytest.mark.parametrize("wrap", [np.asarray, lambda values: da.from_array(values, 700)])
def test_it_is_weighted_least_squares_with_a_level_for_each_record(rng, wrap):
    x, weights = rng.normal(size=(2, 1500)), rng.random((2, 1500)) * (rng.random((2, 1500)) < 0.9)
    y = np.array([volterra(KERNELS, own) for own in x]) + rng.normal(size=x.shape) + [[0], [3]]
    model = vk.VolterraRegressor(n_lags=4, penalty=None, baseline="per_record")
    model.fit(
        *([wrap(own) for own in each] for each in (x, np.where(weights > 0, y, np.nan), weights))
    )
    rows = np.vstack([regressors([taps(own, 4)], [[4, 4]])[3:] for own in x])
    rows, roots = np.column_stack([np.repeat([0, 1], 1497), rows]), np.sqrt(weights[:, 3:].ravel())
    want = np.linalg.lstsq(rows * roots[:, None], y[:, 3:].ravel() * roots)[0]
    assert_close(np.r_[np.diff(model.baselines_), model.coef_], np.r_[want[0], want[2:]])
    # Each record's level leaves the output's variance too.
    means = np.repeat(np.average(y[:, 3:], 1, weights[:, 3:]), 1497)
    score = r2_score(y[:, 3:].ravel() - means, rows @ want - means, sample_weight=roots**2)
    assert model.score(list(x), list(y), sample_weight=list(weights)) == pytest.approx(score)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_noisy_samples_with_small_weights_do_no_harm(rng, model):
    x, deviations = rng.normal(size=3000), rng.choice([0.02, 3.0], 3000)
    clean = volterra(KERNELS, x)
    model.fit(x, clean + deviations * rng.normal(size=3000), sample_weight=1e6 / deviations**2)
    assert nmse(model, x, clean, 30) < 1e-3


def test_error_bars_take_weights_for_precisions(rng):
    x, deviations = rng.normal(size=2000), rng.choice([0.1, 1.0], 2000)
    y = volterra(KERNELS, x) + deviations * rng.normal(size=2000)
    model = vk.VolterraRegressor(n_lags=4, penalty=None).fit(x, y, sample_weight=deviations**-2)
    rows = regressors([taps(x, 4)], [[4, 4]])[3:] / deviations[3:, None]
    assert model.kernel_std(1) == pytest.approx(
        np.sqrt(np.linalg.inv(rows.T @ rows).diagonal()[1:5]), rel=0.05
    )


def test_weights_of_zero_only_choose_rows(rng):
    x, y, is_used = rng.normal(size=500), rng.normal(size=500), rng.random(500) < 0.7
    is_used[:3] = False
    model = vk.VolterraRegressor(n_lags=4, penalty=None).fit(x, y, sample_weight=is_used)
    assert model.n_rows_ == is_used.sum()
    assert_close(
        model.predict(x)[is_used],
        projection(regressors([taps(x, 4)], [[4, 4]])[is_used], y[is_used]),
    )


def test_the_area_under_the_curve(rng):
    x, weights = rng.normal(size=800), rng.random(800)
    spikes = x + rng.normal(size=800) > 0
    model = vk.ThresholdClassifier(vk.VolterraRegressor(1, n_lags=1)).fit(x, spikes)
    assert model.score(x, spikes, sample_weight=weights) == pytest.approx(
        roc_auc_score(spikes, x, sample_weight=weights)
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[-1, np.ones(99)], "not negative"),
        (np.r_[np.nan, np.ones(99)], "finite"),
        (np.zeros(100), "zero for every sample"),
        (np.ones(99), "sample_weight has 99"),
        (np.ones((100, 2)), "one value for each sample"),
    ],
)
def test_bad_weights(rng, weights, message):
    with pytest.raises(ValueError, match=message):
        vk.VolterraRegressor(n_lags=2).fit(*rng.normal(size=(2, 100)), sample_weight=weights)
