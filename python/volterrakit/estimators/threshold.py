"""Spike outputs: a model of the log-odds, and a threshold on it."""

import os
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from volterrakit.base.arguments import Floats, choice, number, skips_missing
from volterrakit.base.fields import Fields
from volterrakit.base.files import check_writable
from volterrakit.base.work import Work
from volterrakit.estimators.model import Model
from volterrakit.estimators.stored import Stored, file_header
from volterrakit.fitting.logistic import LogisticLoss
from volterrakit.fitting.training import open_samples
from volterrakit.signals.arrays import as_signal
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import scan_samples, usable_rows
from volterrakit.system.archive import write_archive
from volterrakit.system.links import Conversion, Threshold
from volterrakit.system.outcomes import Outcomes, check_classes
from volterrakit.system.prediction import convert_records
from volterrakit.system.stream import Stream
from volterrakit.system.summary import Summary, describe_system, tabulate
from volterrakit.system.system import System


class ThresholdClassifier(ClassifierMixin, Stored):
    """Any of the three models followed by a threshold: Marmarelis and Zhao's eqs. 13, 19 and 20.

    The model is trained with the logistic loss, so its output is the log-odds of a spike. To
    cross-validate it, use `vk.cross_validate`: scikit-learn's default folds for a classifier pick
    rows by their class, which scrambles time.

    Parameters
    ----------
    model : VolterraRegressor, SeparableVolterraNetwork or ThreeLayerPerceptron
        It is copied, and its settings hold: basis, delay, warm-up and so on. A perceptron's
        `output_activation` is not used, since the threshold is the output unit.
    threshold : "rate" or float
        The probability above which `predict` gives a spike. "rate" chooses it so that the
        training record gets as many spikes as it has.

    Attributes
    ----------
    model_ : the trained model. Its kernels and its `predict` describe the log-odds.

    Examples
    --------
    >>> x = np.random.default_rng(0).uniform(-1.5, 1.5, 500)
    >>> spikes = x**2 + np.roll(x, 1) ** 2 > 1
    >>> classifier = ThresholdClassifier(vk.VolterraRegressor(n_lags=2)).fit(x, spikes)
    >>> classifier.predict([0.1, 0.2, 1.3]).tolist()
    [False, False, True]
    """

    kind = "threshold"
    model_: Model
    _link: Threshold
    _fit_attributes = ("model_", "_link")

    def __init__(self, model: Model, threshold: float | str = "rate") -> None:
        self.model = model
        self.threshold = threshold

    def fit(self, x: Any, y: Any) -> Self:
        """Fits the model to an output with two values, such as 0 and 1. See `Model.fit`."""
        if not isinstance(self.model, Model):
            raise TypeError(
                "model must be a VolterraRegressor, a SeparableVolterraNetwork or a "
                f"ThreeLayerPerceptron, but is {self.model!r}."
            )
        boundary, model, samples = self._given_boundary(), clone(self.model), open_samples(x, y)
        _check_one_output(samples)
        training = model.fit_samples(samples, LogisticLoss())
        classes = np.r_[training.scan.y.low, training.scan.y.high]
        if boundary is None:
            outcomes = Outcomes(
                model.system_, training.samples, training.runs, classes[0], training.work
            )
            boundary = outcomes.rate_boundary()
        assert samples.y is not None
        dtype = np.result_type(*{record.dtype for record in samples.y.signal.records})
        self.model_, self._link = model, Threshold(classes.astype(dtype), boundary)
        return self

    def predict(self, x: Any, history: Any = None, out: Any = None) -> Any:
        """One of `classes_` for each sample. See `Model.predict`.

        With `missing="skip"` the result is a float, and NaN in a gap. `out` must hold floats.
        """
        return self._convert("predict", x, history, out)

    def predict_proba(self, x: Any, history: Any = None) -> Any:
        """`(n, 2)`: the probability of silence, and of a spike."""
        return self._convert("predict_proba", x, history, None)

    def decision_function(self, x: Any, history: Any = None, out: Any = None) -> Any:
        """The log-odds less `boundary_`: zero on the trigger boundary, and positive for a spike."""
        return self._convert("decision_function", x, history, out)

    def score(self, x: Any, y: Any, history: Any = None) -> float:
        """The area under the ROC curve, without the warm-up."""
        model, classes = self._trained, self.classes_.astype(np.float64)
        samples = Samples(model.system_.check_input(x, self), as_signal("y", y), history)
        _check_one_output(samples)
        work = Work(model.n_jobs, model.progress)
        found = scan_samples(samples, skips_missing(model.missing), work)
        runs = usable_rows(samples, found, model.warmup_)
        check_classes(samples, runs, classes, work)
        return Outcomes(model.system_, samples, runs, classes[0], work).roc_auc()

    def stream(self, method: str = "predict") -> Stream:
        """As `Model.stream`, for "predict", "predict_proba" or "decision_function"."""
        model = self._trained
        return Stream(model.system_, skips_missing(model.missing), self._conversion(method))

    def summary(self) -> Summary:
        """The summary of `model_`, with the threshold."""
        title = f"{type(self).__name__} on a {type(self._trained).__name__}"
        return tabulate(title, describe_system(self.system_))

    def save(self, path: str | os.PathLike[str], resumable: bool = False) -> None:
        """As `Model.save`."""
        check_writable(path)
        header, log_odds = file_header(self), self._trained.file_fields(resumable)
        header["settings"]["model"] = file_header(self.model)
        write_archive(path, header | self._link.to_fields() | {"log_odds": log_odds})

    def write_fit(self) -> Fields:
        return self._link.to_fields() | {"log_odds": self.model_} if "model_" in vars(self) else {}

    def read_fit(self, fields: Fields) -> None:
        if "log_odds" in fields:
            self.model_, self._link = fields["log_odds"], Threshold.from_fields(fields)
            if not self.model_.system_.flat_output:
                raise ValueError("a threshold has one output")

    @property
    def system_(self) -> System:
        """The system of `model_`, with the threshold as its link."""
        return replace(self._trained.system_, link=self._link)

    @property
    def classes_(self) -> NDArray[Any]:
        """The two values of `y`. The larger is a spike."""
        check_is_fitted(self)
        return self._link.classes

    @property
    def boundary_(self) -> float:
        """The log-odds on the trigger boundary."""
        check_is_fitted(self)
        return self._link.boundary

    @property
    def outliers_(self) -> Any:
        """As `Model.outliers_`."""
        return self._trained.outliers_

    @property
    def threshold_(self) -> float:
        """The probability of a spike on the trigger boundary."""
        return float(expit(self.boundary_))

    @property
    def n_features_in_(self) -> int:
        """The number of inputs."""
        return self._trained.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The inputs' names, if `x` had named columns."""
        return self._trained.feature_names_in_

    @property
    def _trained(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _given_boundary(self) -> float | None:
        if isinstance(self.threshold, str):
            choice("threshold, unless it is a probability,", self.threshold, ["rate"])
            return None
        if not 0 < number("threshold", self.threshold) < 1:
            raise ValueError(
                f"threshold is a probability, so it must lie strictly between 0 and 1, but is "
                f"{self.threshold}."
            )
        return float(logit(self.threshold))

    def _conversion(self, method: str) -> Conversion:
        """From log-odds to what the method returns."""
        has_gaps = skips_missing(self._trained.missing)
        conversions: dict[str, Conversion] = {
            "predict": partial(self._link.spikes, has_gaps),
            "predict_proba": _probabilities,
            "decision_function": partial(np.add, -self.boundary_),
        }
        return conversions[choice("method", method, conversions)]

    def _convert(self, method: str, x: Any, history: Any, out: Any) -> Any:
        convert = self._conversion(method)
        return convert_records(self.model_.predict(x, history, out), convert, out is not None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = getattr(self.model, "missing", None) == "skip"
        return tags


def _check_one_output(samples: Samples) -> None:
    if samples.n_outputs != 1:
        raise ValueError(
            f"y has {samples.n_outputs} columns, but a threshold has one output. Fit a classifier "
            "to each spike train."
        )


def _probabilities(log_odds: Floats) -> Floats:
    return expit(np.column_stack([-log_odds, log_odds]))
