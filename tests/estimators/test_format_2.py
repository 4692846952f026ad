"""Files and pickles that volterrakit 0.2.0 wrote, with `stored_models.py`."""

import json
import pickle
from pathlib import Path

import pytest

import volterrakit as vk
from stored_models import IDENTIFIED, RECIPES, X, predicted, resumed
from support import assert_close

FOLDER = Path(__file__).with_name("version2")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def opened(name, suffix):
    path = FOLDER / f"{name}{suffix}"
    return pickle.loads(path.read_bytes()) if suffix == ".pickle" else vk.load(path)


@pytest.mark.parametrize("suffix", [".vk", ".resumable.vk", ".pickle"])
@pytest.mark.parametrize("name", RECIPES)
def test_every_kind_opens_whole_and_can_be_stored_again(name, suffix, tmp_path):
    old, expected = opened(name, suffix), EXPECTED[name]
    old.save(tmp_path / "model.vk", resumable=suffix != ".vk")
    for model in old, vk.load(tmp_path / "model.vk"), pickle.loads(pickle.dumps(old)):
        assert_close(predicted(name, model), expected["predict"], 1e-9)
        # That pickle holds samples and no solution, so it is solved on today's folds.
        if (name, suffix) != ("paused_baseband", ".pickle"):
            assert list(map(list, model.system_.describe())) == expected["summary"]
        # That release gave a state-space network the slopes of polynomials fitted to its curves.
        if expected["kernel"] and not isinstance(model, vk.StateSpaceNetwork):
            assert_close(model.kernel(1).ravel(), expected["kernel"], 1e-9)
        if expected["resumed"] and suffix != ".vk":
            # A penalty that is chosen again may differ by a step.
            tolerance = 1e-9 if model.get_params().get("penalty") is None else 1e-4
            assert_close(resumed(name, model), expected["resumed"], tolerance)


@pytest.mark.parametrize("name", ["polynomial", "state_space", "baseband"])
def test_a_pickled_system_opens(name):
    model = opened(name, ".vk")
    model.system_ = vk.load(FOLDER / f"{name}.system.pickle", allow_pickle=True)
    assert_close(predicted(name, model), EXPECTED[name]["predict"], 1e-9)


def test_features_open():
    assert_close(opened("features", ".pickle").transform(X[:2]), EXPECTED["features"])


@pytest.mark.parametrize("suffix", [".vk", ".pickle"])
def test_new_settings_take_what_that_release_did(suffix):
    assert opened("separable", suffix).loss == "squared"
    assert opened("baseband", suffix).outliers == "keep"
    assert not hasattr(opened("baseband", suffix), "coef_std_")


@pytest.mark.parametrize("name", IDENTIFIED)
def test_a_pickled_identification_opens_and_reports(name, tmp_path):
    old = vk.load(FOLDER / f"{name}.identified.pickle", allow_pickle=True)
    x, y = IDENTIFIED[name]
    for found in old, pickle.loads(pickle.dumps(old)):
        then = " ".join(EXPECTED[f"{name}.identified"].split())
        assert " ".join(found.summary().split()) == then.replace("held-out RMS", "expected RMS")
        assert found.model.score(x, y) > 0.95
    old.report(tmp_path / "report.html")
    assert ("AM/AM" in (tmp_path / "report.html").read_text("utf-8")) == (name == "baseband")
