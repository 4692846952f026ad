"""Saving and loading models. docs/model-file.md gives the format."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volterrakit.arguments import number
from volterrakit.io.atomic import check_writable
from volterrakit.io.contents import UnreadableError
from volterrakit.io.model_file_archive import Fields, read_archive, write_archive
from volterrakit.io.model_file_networks import (
    read_perceptron,
    read_separable,
    write_perceptron,
    write_separable,
)
from volterrakit.io.model_file_polynomial import read_polynomial, write_polynomial
from volterrakit.io.model_file_settings import read_value, write_value
from volterrakit.model.fitted import Fitted
from volterrakit.networks.perceptron import ThreeLayerPerceptron
from volterrakit.networks.separable import SeparableVolterraNetwork
from volterrakit.networks.threshold import ThresholdClassifier
from volterrakit.polynomial.regressor import VolterraRegressor


class Kind(NamedTuple):
    estimator: type
    write: Callable[[Any], Fields]
    read: Callable[[Fields], Fitted]


KINDS = {
    "polynomial": Kind(VolterraRegressor, write_polynomial, read_polynomial),
    "separable": Kind(SeparableVolterraNetwork, write_separable, read_separable),
    "perceptron": Kind(ThreeLayerPerceptron, write_perceptron, read_perceptron),
}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    check_writable(path)
    is_threshold = isinstance(model, ThresholdClassifier)
    write_archive(path, _write_threshold(model) if is_threshold else _write_model(model))


def load(path: str | os.PathLike[str]) -> Any:
    """Opens a model that `save` wrote. Nothing in the file is run or unpickled.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or comes from a later version of the format.
    OSError
        If the file does not exist or may not be opened.
    """
    path = Path(path).expanduser()
    path.open("rb").close()
    try:
        fields = read_archive(path)
        return _read_threshold(fields) if fields["kind"] == "threshold" else _read_model(fields)
    except UnreadableError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from None
    except Exception as error:
        # Damage shows in many ways, from zipfile's checksum to a field of the wrong type.
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"Cannot load {path}: it is damaged ({cause}).") from error


def _write_threshold(classifier: ThresholdClassifier) -> Fields:
    model = _write_model(classifier._trained)
    return {
        "kind": "threshold",
        "settings": {
            "model": _write_settings(classifier.model),
            "threshold": write_value(classifier.threshold),
        },
        "classes": classifier.classes_.tolist(),
        "class_type": classifier.classes_.dtype.name,
        "boundary": classifier.boundary_,
        "log_odds": model,
    }


def _read_threshold(fields: Fields) -> ThresholdClassifier:
    settings, dtype = fields["settings"], np.dtype(fields["class_type"])
    classifier = ThresholdClassifier(_read_settings(settings["model"]), settings["threshold"])
    if dtype.kind not in "biuf" or np.shape(fields["classes"]) != (2,):
        raise ValueError("classes must be two numbers")
    classifier.classes_ = np.array(fields["classes"], dtype)
    classifier.boundary_ = number("boundary", fields["boundary"])
    classifier.model_ = _read_model(fields["log_odds"])
    if not classifier.model_._setting.flat_output:
        raise ValueError("a threshold has one output")
    return classifier


def _write_model(model: Any) -> Fields:
    return _write_settings(model) | KINDS[_kind_of(model)].write(model)


def _read_model(fields: Fields) -> Any:
    model = _read_settings(fields)
    model._fitted = KINDS[fields["kind"]].read(fields)
    # The Rust side makes its own checks, which should fail now and not at the first prediction.
    _ = model._fitted.predictor
    return model


def _kind_of(model: Any) -> str:
    for name, kind in KINDS.items():
        if type(model) is kind.estimator:
            return name
    raise TypeError(f"A model file has no place for a {type(model).__name__}. Use pickle.")


def _write_settings(model: Any) -> Fields:
    settings = {name: write_value(value) for name, value in model.get_params(deep=False).items()}
    return {"kind": _kind_of(model), "settings": settings}


def _read_settings(fields: Fields) -> Any:
    if fields["kind"] not in KINDS:
        raise ValueError(f"there is no kind of model {fields['kind']!r}")
    settings = {name: read_value(value) for name, value in fields["settings"].items()}
    return KINDS[fields["kind"]].estimator(**settings)
