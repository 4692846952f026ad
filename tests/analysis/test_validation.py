import numpy as np
import pytest
from scipy.special import expit

import volterrakit as vk


def exact():
    return vk.VolterraRegressor(n_lags=6, penalty=None)


def test_no_lag_crosses_a_seam(rng):
    x, model = rng.normal(size=300), exact()
    result = vk.cross_validate(model, x, x + np.roll(x, 5) ** 2, n_folds=4)
    assert result.nmse == pytest.approx([0] * 4, abs=1e-20)
    assert not hasattr(model, "coef_")


def test_enough_records_are_held_out_whole(rng):
    xs = list(rng.normal(size=(5, 200)))
    ys = [x + rng.normal(size=200) for x in xs]
    want = exact().fit(xs[:4], ys[:4]).score(xs[4], ys[4])
    assert vk.cross_validate(exact(), xs, ys).scores[4] == pytest.approx(want)


def test_a_classifier_has_scores_alone(rng):
    x = rng.normal(size=3000)
    spikes = rng.random(3000) < expit(4 * np.roll(x, 2))
    result = vk.cross_validate(vk.ThresholdClassifier(vk.VolterraRegressor(1, n_lags=3)), x, spikes)
    assert result.nmse is None
    assert result.scores.min() > 0.8


def test_refusals(rng):
    with pytest.raises(TypeError, match="volterrakit model"):
        vk.cross_validate("ridge", *rng.normal(size=(2, 50)))
    with pytest.raises(ValueError, match="n_folds"):
        vk.cross_validate(exact(), *rng.normal(size=(2, 50)), n_folds=1)
