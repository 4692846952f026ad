"""The last fit of `identify` starts from the model that was scored."""

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.base import clone

import volterrakit as vk
from support import assert_close
from volterrakit.estimators.estimator import fit_samples, open_for
from volterrakit.fitting.options import WarmStart


def system(x):
    return np.tanh(lfilter([0.6], [1, -0.5], x))


@pytest.mark.parametrize(
    "model",
    [
        vk.ThreeLayerPerceptron(1, basis=vk.Laguerre(3, 0.5)),
        vk.SeparableVolterraNetwork(1, 9, basis=vk.Laguerre(3, 0.5)),
        vk.StateSpaceNetwork(1, 1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_it_carries_over_to_records_in_other_units_and_at_other_levels(rng, model):
    x = rng.uniform(-2, 2, size=1500)
    first = clone(model).fit(x, system(x) + 0.01 * rng.normal(size=1500))
    xs = list(rng.uniform(-1, 1.8, size=(2, 1500)))
    ys = [system(xs[i]) + 0.2 * i + 0.01 * rng.normal(size=1500) for i in range(2)]
    last = clone(model)
    fit_samples(last, open_for(last, xs, ys), WarmStart(first.system_))
    assert_close(np.diff(last.baselines_), [0.2], 0.01)
    assert np.std((last.predict(xs[0]) - system(xs[0]))[50:]) < 0.003
