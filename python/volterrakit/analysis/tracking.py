"""Kernels over a sliding window, for a system that changes while it is recorded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from volterrakit.base.arguments import Floats, integer
from volterrakit.base.work import Work, blas_threads
from volterrakit.estimators.estimator import open_for
from volterrakit.estimators.linear import LinearRegressor, set_up_windows
from volterrakit.linear.windows import fit_windows, trial_windows
from volterrakit.system.real import About

MAX_WINDOWS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """One model for each window. Its methods are the models' own, with windows along axis 0.

    Attributes
    ----------
    centres : array
        The middle of each window, in samples.
    models : list of VolterraRegressor or of MemoryPolynomial
        None stands for a window that gaps left too few rows. Its kernels are NaN.
    """

    centres: Floats
    models: list[Any]

    def kernel(self, q: int, n_lags: int | None = None, about: About = None) -> Any:
        """As `Model.kernel`. All windows share one operating point."""
        return self.each(lambda model: model.kernel(q, n_lags, about))

    def kernel_std(self, q: int, n_lags: int | None = None, about: About = None) -> Any:
        """As `Model.kernel_std`."""
        return self.each(lambda model: model.kernel_std(q, n_lags, about))

    def frequency_response(self, q: int, freqs: ArrayLike, about: About = None) -> Any:
        """As `Model.frequency_response`."""
        return self.each(lambda model: model.frequency_response(q, freqs, about))

    def each(self, view: Callable[[Any], Any]) -> Any:
        """What any function gives for each window's model, such as `lambda model: model.coef_`."""
        values = [None if model is None else view(model) for model in self.models]
        blank = np.nan * next(value for value in values if value is not None)
        return np.array([blank if value is None else value for value in values])

    def __repr__(self) -> str:
        first, last = self.centres[[0, -1]]
        return f"Track of {len(self.centres):,} windows, centred from {first:,.10g} to {last:,.10g}"


def track(
    model: LinearRegressor, x: Any, y: Any, window: int, step: int, sample_weight: Any = None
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
    if not isinstance(model, LinearRegressor):
        raise TypeError(
            "Only a VolterraRegressor or a MemoryPolynomial can be tracked, not "
            f"{type(model).__name__}."
        )
    window = integer("window", window, 1)
    step = integer("step", step, 1)
    samples = open_for(model, x, y, sample_weight)
    work = Work(model.n_jobs, model.progress)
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
    with blas_threads(1):
        trainer, training = set_up_windows(model, samples, window, work)
        spans = np.add.outer(starts + training.options.lookahead, [0, window])
        solvers = trainer.solver.for_windows(trainer.model, training, trial_windows(training))
        by_output = [fit_windows(solver, training, spans) for solver in solvers]
    facts = training.facts()
    limits = trainer.model.limits(training)
    settings = clone(model).get_params(deep=False)
    unused = {"extrapolation": "polynomial", "baseline": "shared"}
    settings |= {name: value for name, value in unused.items() if name in settings}

    def fitted(*fits: Any) -> LinearRegressor | None:
        if None in fits:
            return None
        outputs, counts = zip(*fits, strict=True)
        result = type(model)(**settings)
        result.system_ = trainer.model.system(facts | {"n_rows": counts[0]}, outputs, limits)
        return result

    models = list(map(fitted, *by_output))
    if not any(models):
        raise ValueError("Gaps and the warm-up leave no window enough rows. Use a longer window.")
    return Track(np.add(starts, window / 2), models)
