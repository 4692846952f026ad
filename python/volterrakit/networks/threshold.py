"""Spike outputs: a model of the log-odds, and a threshold on it."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from volterrakit.arguments import Floats, choice, number
from volterrakit.model.prediction import as_input
from volterrakit.model.stream import Stream
from volterrakit.model.summary import Summary, tabulate
from volterrakit.model.training import Options, open_samples, usable_rows
from volterrakit.networks.estimator import Network
from volterrakit.networks.log_odds import train_log_odds
from volterrakit.networks.spikes import Outcomes, check_values
from volterrakit.polynomial.regressor import VolterraRegressor
from volterrakit.signals.arrays import as_signal, is_dask
from volterrakit.signals.samples import BLOCK_VALUES, Samples
from volterrakit.signals.survey import survey
from volterrakit.work import blas_threads

Conversion = Callable[[Floats], NDArray[Any]]


class ThresholdClassifier(ClassifierMixin, BaseEstimator):
    """Any of the three models followed by a threshold: Marmarelis and Zhao's eqs. 13, 19 and 20.

    The model is trained with the logistic loss, so its output is the log-odds of a spike.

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
    classes_ : the two values of `y`. The larger is a spike.
    boundary_ : the log-odds on the trigger boundary.

    Examples
    --------
    >>> x = np.random.default_rng(0).uniform(-1.5, 1.5, 500)
    >>> spikes = x**2 + np.roll(x, 1) ** 2 > 1
    >>> classifier = ThresholdClassifier(VolterraRegressor(n_lags=2)).fit(x, spikes)
    >>> classifier.predict([0.1, 0.2, 1.3]).tolist()
    [False, False, True]
    """

    model_: VolterraRegressor | Network
    classes_: NDArray[Any]
    boundary_: float

    def __init__(self, model: VolterraRegressor | Network, threshold: float | str = "rate") -> None:
        self.model = model
        self.threshold = threshold

    def fit(self, x: Any, y: Any) -> Self:
        """Fits the model to an output with two values, such as 0 and 1. See `Model.fit`."""
        if not isinstance(self.model, VolterraRegressor | Network):
            raise TypeError(
                "model must be a VolterraRegressor, a SeparableVolterraNetwork or a "
                f"ThreeLayerPerceptron, but is {self.model!r}."
            )
        boundary, model, samples = self._given_boundary(), clone(self.model), open_samples(x, y)
        _check_one_output(samples)
        arguments = samples, Options.of(model, samples.n_inputs), model._work()
        with blas_threads(1):
            if isinstance(model, Network):
                fitted, training = model._train_log_odds(*arguments)
            else:
                fitted, training = train_log_odds(model, *arguments)
        model._fitted = replace(fitted, setting=replace(fitted.setting, flat_output=True))
        classes = np.r_[training.survey.y.low, training.survey.y.high]
        if boundary is None:
            outcomes = Outcomes(model._fitted, samples, training.runs, classes[0], training.work)
            boundary = outcomes.rate_boundary()
        assert samples.y is not None
        dtype = np.result_type(*{record.dtype for record in samples.y.signal.records})
        self.model_, self.classes_, self.boundary_ = model, classes.astype(dtype), boundary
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
        model = self._trained
        samples = Samples(as_input(x, model._setting, self), as_signal("y", y), history)
        _check_one_output(samples)
        work, classes = model._work(), self.classes_.astype(np.float64)
        found = survey(samples, model._skips_missing, work)
        runs = usable_rows(samples, found, model.warmup_)
        check_values(samples, runs, classes, work)
        return Outcomes(model._state, samples, runs, classes[0], work).roc_auc()

    def stream(self, method: str = "predict") -> "SpikeStream":
        """As `Model.stream`, for "predict", "predict_proba" or "decision_function"."""
        return SpikeStream(self._trained.stream(), self._conversion(method))

    def summary(self) -> Summary:
        """The summary of `model_`, with the threshold."""
        threshold = f"probability {self.threshold_:.4g}, log-odds {self.boundary_:.4g}"
        title = f"{type(self).__name__} on a {type(self.model_).__name__}"
        return tabulate(title, [*self.model_.summary().rows, ("threshold", threshold)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """As `Model.save`."""
        from volterrakit.io.model_file import save

        save(self, path)

    @property
    def threshold_(self) -> float:
        """The probability of a spike on the trigger boundary."""
        check_is_fitted(self)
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
    def _trained(self) -> VolterraRegressor | Network:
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
        has_gaps = self._trained._skips_missing
        conversions: dict[str, Conversion] = {
            "predict": partial(_spikes, self.boundary_, self.classes_, has_gaps),
            "predict_proba": _probabilities,
            "decision_function": partial(np.add, -self.boundary_),
        }
        return conversions[choice("method", method, conversions)]

    def _convert(self, method: str, x: Any, history: Any, out: Any) -> Any:
        convert, log_odds = self._conversion(method), self.model_.predict(x, history, out)

        def converted(record: Any) -> Any:
            if out is not None:
                for start in range(0, len(record), BLOCK_VALUES):
                    block = slice(start, start + BLOCK_VALUES)
                    record[block] = convert(record[block])
                return record
            if not is_dask(record):
                return convert(record)
            empty = convert(np.empty(0))
            columns = {"new_axis": 1, "chunks": (*record.chunks, (2,))} if empty.ndim == 2 else {}
            return record.map_blocks(convert, meta=empty, dtype=empty.dtype, **columns)

        return list(map(converted, log_odds)) if isinstance(log_odds, list) else converted(log_odds)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = getattr(self.model, "missing", None) == "skip"
        return tags


class SpikeStream:
    """A classifier with the state of its filters. Get one from `classifier.stream()`."""

    def __init__(self, log_odds: Stream, convert: Conversion) -> None:
        self._log_odds, self._convert = log_odds, convert

    def process(self, block: ArrayLike) -> NDArray[Any]:
        """The results for the next samples. A block that is refused leaves the stream as it was."""
        return self._convert(self._log_odds.process(block))

    def reset(self) -> None:
        """Starts a new record."""
        self._log_odds.reset()


def _check_one_output(samples: Samples) -> None:
    if samples.n_outputs != 1:
        raise ValueError(
            f"y has {samples.n_outputs} columns, but a threshold has one output. Fit a classifier "
            "to each spike train."
        )


def _spikes(boundary: float, classes: NDArray[Any], has_gaps: bool, log_odds: Floats) -> Any:
    spikes = np.where(log_odds > boundary, classes[1], classes[0])
    return np.where(np.isnan(log_odds), np.nan, spikes) if has_gaps else spikes


def _probabilities(log_odds: Floats) -> Floats:
    return expit(np.column_stack([-log_odds, log_odds]))
