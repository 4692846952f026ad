"""Kernels over a sliding window, for a system that changes while it is recorded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from volterrakit.base.arguments import Floats, integer
from volterrakit.base.work import Work, blas_threads
from volterrakit.estimators.regressor import VolterraRegressor
from volterrakit.fitting.loss import SquaredLoss
from volterrakit.fitting.training import open_samples
from volterrakit.linear.windows import WindowFits
from volterrakit.system.kernels import About

MAX_WINDOWS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """One model for each window. Its methods are the models' own, with windows along axis 0.

    Attributes
    ----------
    centres : array
        The middle of each window, in samples.
    models : list of VolterraRegressor
        None stands for a window that gaps left too few rows. Its kernels are NaN.
    """

    centres: Floats
    models: list[VolterraRegressor | None]

    def kernel(self, q: int, n_lags: int | None = None, about: About = None) -> Any:
        """As `Model.kernel`. All windows share one operating point."""
        return self.each(lambda model: model.kernel(q, n_lags, about))

    def kernel_std(self, q: int, n_lags: int | None = None, about: About = None) -> Any:
        """As `VolterraRegressor.kernel_std`."""
        return self.each(lambda model: model.kernel_std(q, n_lags, about))

    def frequency_response(self, q: int, freqs: ArrayLike, about: About = None) -> Any:
        """As `Model.frequency_response`."""
        return self.each(lambda model: model.frequency_response(q, freqs, about))

    def each(self, view: Callable[[VolterraRegressor], Any]) -> Any:
        """What any function gives for each window's model."""
        values = [None if model is None else view(model) for model in self.models]
        blank = np.nan * next(value for value in values if value is not None)
        return np.array([blank if value is None else value for value in values])

    def __repr__(self) -> str:
        first, last = self.centres[[0, -1]]
        return f"Track of {len(self.centres):,} windows, centred from {first:,.10g} to {last:,.10g}"


def track(
    model: VolterraRegressor, x: Any, y: Any, window: int, step: int, sample_weight: Any = None
) -> Track:
    """Fits a model to each whole window of output samples, `[k·step, k·step + window)`.

    The input before a window is its history. All windows share one basis, delay and penalty, which
    are chosen from the whole record. Each has its own constant, and none has a bound on its
    extrapolation. `model` is left as it is.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=900)
    >>> y = x * np.repeat([1, 2, 3], 300)
    >>> found = track(vk.VolterraRegressor(1, n_lags=1), x, y, window=300, step=300)
    >>> found.kernel(1).round(2).tolist()
    [[1.0], [2.0], [3.0]]
    """
    if not isinstance(model, VolterraRegressor):
        raise TypeError(f"Only a VolterraRegressor can be tracked, not {type(model).__name__}.")
    window, step = integer("window", window, 1), integer("step", step, 1)
    samples, work = open_samples(x, y, sample_weight), Work(model.n_jobs, model.progress)
    if len(samples.x.records) > 1:
        raise ValueError(
            "track takes one unbroken record. Track each by itself, or mark gaps by NaN with "
            "missing='skip'."
        )
    (length,) = samples.x.signal.lengths
    if window > length:
        raise ValueError(f"window is {window:,} samples, but the record has only {length:,}.")
    if (length - window) // step >= MAX_WINDOWS:
        raise ValueError(f"That is over {MAX_WINDOWS:,} windows. Use a longer step.")
    starts = np.arange(0, length - window + 1, step)
    template = clone(model).set_params(extrapolation="polynomial", baseline="shared")
    with blas_threads(1):
        trainer, samples, options = template.prepare(samples, SquaredLoss(), work)
        linear, training = trainer.prepare(samples, replace(options, window=window), work)
        spans = np.add.outer(starts + options.lookahead, [0, window])
        fits = WindowFits(linear, trainer.penalty, training, spans)
        by_window = zip(*map(fits.outputs, range(samples.n_outputs)), strict=True)
    blank, settings = training.system(), template.get_params(deep=False)

    def fitted(own: Any) -> VolterraRegressor | None:
        if None in own:
            return None
        result = type(template)(**settings)
        result.system_ = replace(
            blank, outputs=tuple(output for output, _ in own), n_rows=own[0][1]
        )
        return result

    if not any(models := list(map(fitted, by_window))):
        raise ValueError("Gaps and the warm-up leave no window enough rows. Use a longer window.")
    return Track(np.add(starts, window / 2), models)
