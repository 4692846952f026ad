import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit

import volterrakit as vk
from reference.filters import taps
from reference.volterra import regressors
from support import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

LEVELS = np.array([6.0, 1.0, -2.0, -7.0])


@pytest.fixture
def subjects(rng, system):
    """Those with a higher input rest at a lower output, against the system's own gain."""
    xs = [mean + rng.normal(size=900) for mean in (-0.6, -0.2, 0.2, 0.6)]
    return xs, [
        system(x) + own + 0.1 * rng.normal(size=900) for x, own in zip(xs, LEVELS, strict=True)
    ]


def test_each_subject_gets_a_constant(make, subjects, system, rng):
    model, test = make().fit(*subjects), rng.normal(size=1000)
    assert_close(model.baselines_ - model.baselines_.mean(), LEVELS - LEVELS.mean(), 0.01)
    assert_close(model.predict(test)[50:], system(test)[50:] + LEVELS.mean(), 0.1)
    assert model.score(*subjects) > 0.98


def test_equal_levels_share_one_constant(make, subjects):
    xs, ys = subjects
    assert len(make().fit(xs, list(np.array(ys) - LEVELS[:, None])).baselines_) == 1


def test_it_is_least_squares_with_a_column_for_each_record(subjects):
    xs, ys = subjects
    rows = np.vstack([regressors([taps(x, 3)], [[3, 3]])[2:, 1:] for x in xs])
    columns = np.hstack([np.repeat(np.eye(4), 898, axis=0), rows])
    want = np.linalg.lstsq(columns, np.concatenate([y[2:] for y in ys]), rcond=None)[0]
    model = vk.VolterraRegressor(n_lags=3, penalty=None, baseline="per_record").fit(xs, ys)
    assert_close(model.kernel(2, about=0), vk.symmetry.unpack(want[7:], 3, 2), 1e-8)
    assert_close(model.baselines_ - model.kernel(0) + model.kernel(0, about=0), want[:4], 1e-8)


def test_a_plain_fit_only_warns(subjects):
    with pytest.warns(UserWarning, match="different resting levels"):
        warned = vk.VolterraRegressor(n_lags=8, penalty=None).fit(*subjects)
    shared = vk.VolterraRegressor(n_lags=8, penalty=None, baseline="shared").fit(*subjects)
    assert np.array_equal(warned.coef_, shared.coef_)


def test_on_disk_and_on_dask(subjects, store):
    model = vk.VolterraRegressor(n_lags=8).fit(*([store(own) for own in each] for each in subjects))
    assert_close(model.baselines_, vk.VolterraRegressor(n_lags=8).fit(*subjects).baselines_, 1e-8)


@pytest.mark.parametrize(
    "model",
    [vk.VolterraRegressor(1, n_lags=2), vk.SeparableVolterraNetwork(1, 1, n_lags=2, n_init=1)],
)
def test_neurons_with_their_own_rates(rng, model):
    xs = [mean + rng.normal(size=4000) for mean in (-1, 1)]
    ys = [rng.random(4000) < expit(0.5 * x + own) for x, own in zip(xs, (1, -3), strict=True)]
    fitted = vk.ThresholdClassifier(model).fit(xs, ys).model_
    assert fitted.kernel(1) == pytest.approx([0.5, 0], abs=0.1)
    assert np.diff(fitted.baselines_) == pytest.approx(-4, abs=0.3)


def test_a_ramp_on_the_output_changes_nothing(make, rng, system):
    x = rng.normal(size=3000)
    y = system(x) + 0.1 * rng.normal(size=3000)
    ramped, level = make().fit(x, y + np.linspace(-8, 8, 3000)), make().fit(x, y)
    assert_close(ramped.predict(x), level.predict(x), 0.03)
    assert "drift" in ramped.summary()
    assert "drift" not in level.summary()


def test_a_slow_system_is_not_taken_for_drift(rng):
    x = rng.normal(size=6000)
    y = lfilter([0.1], [1, -0.99], x)
    assert vk.VolterraRegressor(1).fit(x, y + 0.01 * rng.normal(size=6000)).score(x, y) > 0.9999


def test_slow_noise_is_seldom_taken_for_a_curved_drift(rng):
    found = []
    for x, noise in rng.normal(size=(12, 2, 900)):
        y = x + lfilter([0.003], np.poly([0.97, 0.97]), noise)
        found.append(vk.VolterraRegressor(1, n_lags=2).fit(x, y).system_.had_drift)
    assert sum(found) <= 2


def test_a_curved_drift_is_set_aside(rng):
    x = rng.normal(size=2000)
    y = x + np.linspace(-2, 2, 2000) ** 2 + 0.05 * rng.normal(size=2000)
    assert vk.VolterraRegressor(1).fit(x, y).kernel(1, 3) == pytest.approx([1, 0, 0], abs=0.005)
