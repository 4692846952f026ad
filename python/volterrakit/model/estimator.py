"""The estimator that all three kinds of model extend."""

import os
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from volterrakit.arguments import Floats, choice
from volterrakit.bases import Basis
from volterrakit.model import kernels
from volterrakit.model.fitted import Fitted, Setting
from volterrakit.model.kernels import About
from volterrakit.model.prediction import as_input, predict
from volterrakit.model.scores import r_squared
from volterrakit.model.stream import Stream
from volterrakit.model.summary import Row, Summary, describe, tabulate
from volterrakit.model.training import Options, open_samples
from volterrakit.signals.arrays import as_signal
from volterrakit.signals.samples import Samples
from volterrakit.work import Work, blas_threads


class Model(RegressorMixin, BaseEstimator, ABC):
    """What every model takes and does.

    Parameters
    ----------
    n_lags : int or list of int, optional
        Short for `basis=Taps(n_lags)`.
    basis : Taps, Laguerre, Kautz, FilterBank or a list of them, optional
        One basis for all inputs, or one for each. With neither this nor `n_lags`, `Laguerre(8)`.
    delay : int or list of int
        The basis sees the input this many samples late; one number, or one for each input.
    warmup : int or "auto"
        The samples at the start of each record that `fit` and `score` leave out.
    initial : "mean" or "zero"
        The input before a record: the training mean, or rest, which needs no warm-up.
    missing : "raise" or "skip"
        "skip" treats NaN in `x` as a break between records, and leaves out rows where `y` is NaN.
    n_jobs : int, optional
        The number of threads. By default, all the cores that the process may use.
    progress : "auto" or bool
        "auto" shows a bar on a terminal or in a notebook, once work passes two seconds.
    """

    n_lags: Any
    basis: Any
    delay: Any
    warmup: int | str
    initial: str
    missing: str
    n_jobs: int | None
    progress: bool | str

    # All that `fit` learns. The attributes that end in an underscore are views of it.
    _fitted: Fitted | None = None

    @abstractmethod
    def _train(self, samples: Samples, options: Options, work: Work) -> Fitted:
        """Checks the model's own settings and trains it, without changing `self`."""

    @abstractmethod
    def _describe(self, output: Any) -> list[Row]:
        """The model's own rows in the summary of one output."""

    def fit(self, x: Any, y: Any) -> Self:
        """Fits the model.

        Parameters
        ----------
        x : array of shape (n,) or (n, n_inputs), or a list of them
            A list is several records. Arrays on disk are read block by block.
        y : array of shape (n,) or (n, n_outputs), or a list of them
        """
        samples = open_samples(x, y)
        options = Options.of(self, samples.n_inputs)
        with blas_threads(1):
            self._fitted = self._train(samples, options, self._work())
        return self

    def predict(self, x: Any, history: Any = None, out: Any = None) -> Any:
        """One prediction for each sample, in the shape that `y` had.

        Parameters
        ----------
        x : array of shape (n,) or (n, n_inputs), or a list of them
            A list gives a list, and a Dask array a Dask array.
        history : array or list of arrays, optional
            The input just before each record, oldest first.
        out : array or list of arrays, optional
            Where to write the result, such as a `np.memmap`.
        """
        fitted = self._state
        samples = Samples(as_input(x, fitted.setting, self), history=history)
        return predict(fitted, samples, out, self._skips_missing, self._work())

    def score(self, x: Any, y: Any, history: Any = None) -> float:
        """R² without the warm-up, which `history` shortens by its length."""
        samples = self._paired(x, y, history)
        return r_squared(self._state, samples, self._skips_missing, self._work())

    def stream(self) -> Stream:
        """An object whose `process(block)` continues where the last block ended."""
        return Stream(self._state, self._skips_missing)

    def kernel(self, q: int, n_lags: int | None = None, about: About = None) -> Any:
        """The symmetric Volterra kernel of order q, in the user's units.

        Parameters
        ----------
        q : int
            The order; 0 is the constant.
        n_lags : int, optional
            By default the basis's length or reach. Index i is lag `delay + i`.
        about : float, list of float or "mean", optional
            The kernel is for the input `x - about`. By default, `operating_point_`.

        Returns
        -------
        array of shape (n_lags,) * q, or (n_inputs, n_lags) * q with several inputs
            With a 2-D `y`, outputs come first.
        """
        return kernels.over_lags(
            self._state, q, n_lags, about, lambda output, *at: output.readout.kernel(q, *at)
        )

    def frequency_response(self, q: int, freqs: ArrayLike, about: About = None) -> Any:
        """The q-fold Fourier transform of `kernel(q)`, over all lags and with the delay.

        `freqs` are in cycles per sample. The shape is that of the kernel, with frequencies for
        lags.
        """
        return kernels.over_frequencies(
            self._state, q, freqs, about, lambda output, *at: output.readout.kernel(q, *at)
        )

    def wiener_kernel(self, q: int, variance: ArrayLike, n_lags: int | None = None) -> Any:
        """The Wiener kernel of order q, for white Gaussian input around the operating point.

        `variance` is one number, or one for each input. The shape is that of `kernel(q)`.
        """
        setting = self._setting
        variances = kernels.per_input("variance", variance, setting.n_inputs)
        if variances.min() < 0:
            raise ValueError(f"variance must not be negative, but is {variances.min():g}.")
        covariance = setting.front.covariance(variances)
        return kernels.over_lags(
            self._state, q, n_lags, None, lambda out, *at: out.readout.kernel(q, *at, covariance)
        )

    def summary(self) -> Summary:
        """A short table of the model's size, penalty and fit, and each order's share."""
        return tabulate(type(self).__name__, describe(self._state, self._describe))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model to exactly this path, for `vk.load`. It holds none of the samples."""
        from volterrakit.io.model_file import save

        save(self, path)

    @property
    def basis_(self) -> Basis | list[Basis]:
        """The basis with its poles chosen; with several inputs, a list of one for each."""
        return self._setting.front.public_bases()

    @property
    def operating_point_(self) -> Floats:
        """For each input: zero, or its mean if zero is over three standard deviations away."""
        return self._setting.operating_point

    @property
    def warmup_(self) -> int:
        """The samples left out at the start of each record."""
        return self._setting.warmup

    @property
    def n_rows_(self) -> int:
        """The rows that the fit used."""
        return self._setting.n_rows

    @property
    def n_parameters_(self) -> int:
        """The free parameters, over all outputs."""
        return sum(output.readout.n_parameters for output in self._state.outputs)

    @property
    def n_features_in_(self) -> int:
        """The number of inputs."""
        return self._setting.n_inputs

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The inputs' names, if `x` had named columns."""
        names = self._setting.input_names
        if names is None:
            raise AttributeError("x had no column names.")
        return np.array(names, dtype=object)

    @property
    def _state(self) -> Fitted:
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    @property
    def _setting(self) -> Setting:
        return self._state.setting

    @property
    def _skips_missing(self) -> bool:
        return choice("missing", self.missing, ["raise", "skip"]) == "skip"

    def _paired(self, x: Any, y: Any, history: Any = None) -> Samples:
        """An input and an output, if they have the channels that the model was fitted on."""
        setting = self._setting
        samples = Samples(as_input(x, setting, self), as_signal("y", y), history)
        if samples.n_outputs != setting.n_outputs:
            raise ValueError(
                f"y has {samples.n_outputs} output(s), but the model has {setting.n_outputs}."
            )
        return samples

    def _work(self) -> Work:
        return Work(self.n_jobs, self.progress)

    def _per_output(self, values: list[Any]) -> Any:
        """The one value if `y` was flat, and otherwise the list."""
        return values[0] if self._setting.flat_output else values

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "skip"
        tags.target_tags.multi_output = True
        return tags
