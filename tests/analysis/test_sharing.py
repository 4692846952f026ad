"""What `identify` leaves in a pickle, and in the process."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import volterrakit as vk
from volterrakit.base.warn import warn, withholding
from volterrakit.base.work import Work


@pytest.mark.parametrize("kind", ["real", "spikes", "complex"])
def test_a_pickled_result_holds_no_samples(rng, tmp_path, kind):
    x = rng.normal(size=1000) + (1j * rng.normal(size=1000) if kind == "complex" else 0)
    y = x + 0.3 * x * abs(x) + 0.3 * rng.normal(size=1000)
    found = vk.identify(x, y > 1 if kind == "spikes" else y, effort="quick")
    stored = pickle.dumps(found)
    for values in x, y:
        assert not any(values[at : at + 2].tobytes() in stored for at in range(998))
    assert b"paused" not in stored
    loaded = pickle.loads(stored)
    assert loaded.summary() == found.summary()
    assert np.array_equal(loaded.model.predict(x), found.model.predict(x))
    assert found.data is not None
    loaded.report(tmp_path / "page.html")
    assert "stored without its samples" in (tmp_path / "page.html").read_text()


def test_identify_leaves_the_warning_filters_alone(rng, monkeypatch):
    x = rng.normal(size=300)
    vk.identify(x, x + x**2, effort="quick")
    entered = []
    enter = warnings.catch_warnings.__enter__
    monkeypatch.setattr(
        warnings.catch_warnings, "__enter__", lambda self: entered.append(self) or enter(self)
    )
    vk.identify(x, np.tanh(x) + 0.1 * rng.normal(size=300), effort="quick")
    assert not entered


def test_warnings_are_withheld_from_a_call_and_its_workers_alone():
    with withholding(UserWarning), ThreadPoolExecutor(1) as other:
        Work(2).map(1e7, warn, ["from", "workers"])
        with pytest.warns(UserWarning, match="another thread"):
            other.submit(warn, "another thread").result()
