"""The one rule by which models are compared: the simplest wins, unless it is clearly beaten.

*Deviance* is the number of rows times the log of the mean squared error. One model clearly beats
another if its deviance is lower by a critical value, and by the log of the rows for each further
parameter that it has fitted. Slow noise can flatter a model by chance. So the gain must remain once
both models' errors are whitened, or once the rows are counted as so many independent ones.

References
----------
Schwarz, *Estimating the dimension of a model* (1978), for the price of a parameter.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.fitting.noise import Noise, noises_of

T = TypeVar("T")

# In deviance: what a useless change can gain by chance.
CRITICAL_DEVIANCE = 8.0
# A gain of this much in the log of the error needs no look at the noise.
DECISIVE = 1.0
# This share of an error counts as new however smooth it is. Else the bands in which an oversampled
# output has next to no power would decide.
WHITENING_LOAD = 0.01


@dataclass(frozen=True, eq=False)
class Score:
    """How well a model predicts some rows."""

    # The log of the mean squared error; with several outputs, the mean of those.
    error: float
    n_rows: int
    # Gives the noise model of each output's errors. By default they are taken to be white.
    fit_noises: Callable[[], Sequence[Noise]] = tuple
    # Those of one output that were fitted to these very rows.
    n_parameters: float = 0

    @cached_property
    def noises(self) -> Sequence[Noise]:
        return self.fit_noises()

    @classmethod
    def validated(
        cls,
        errors: Floats,
        times: NDArray[np.int64],
        is_held: NDArray[np.bool_],
        n_fitted: float,
        ahead: Floats | None = None,
    ) -> Self:
        """From a simulation's errors, of which some were held out of a fit of so many parameters.

        It is the geometric mean of the error one step ahead, after whitening, and of the error of
        the simulation. The first sees through slow noise, and the second sees a slow misfit.
        A model that forecasts may give its own errors one step `ahead`.
        """
        n_held = int(np.count_nonzero(is_held))
        # Akaike's factor on the errors of fitted rows.
        optimism = math.exp(min(2 * n_fitted / max(errors[~is_held].size, 1), 100))
        whitened = noises_of(errors if ahead is None else ahead, times)
        noises = [noise.scaled(optimism) for noise in whitened]
        innovations = np.array([noise.innovation for noise in noises])
        powers = pessimistic(errors**2, is_held, optimism)
        error = (log_error(innovations + WHITENING_LOAD * powers) + log_error(powers.mean())) / 2
        return cls(error, n_held or len(errors), lambda: noises)

    @classmethod
    def likelihood(cls, errors: Floats, times: NDArray[np.int64], n_fitted: float) -> Self:
        """Of whitened errors, on rows that so many parameters were fitted to."""
        noises = partial(noises_of, errors, times)
        return cls(0, errors.size, noises, n_fitted).whitened

    @property
    def whitened(self) -> Self:
        """Of what is new in each error, which no slow misfit has a part in."""
        innovations = np.array([noise.innovation for noise in self.noises])
        return replace(self, error=log_error(innovations), fit_noises=tuple)

    def beats(self, other: Self) -> bool:
        n_rows = self.n_rows
        n_more = max(0, self.n_parameters - other.n_parameters)
        least = (CRITICAL_DEVIANCE + n_more * math.log(n_rows)) / n_rows
        gain = other.error - self.error
        if not gain > least:
            return False
        if gain > DECISIVE or not self.noises:
            return True
        if any(gain / noise.autocorrelation_time > least for noise in self.noises):
            return True
        pairs = zip(self.noises, other.noises, strict=False)
        return any(theirs.innovation > ours.innovation * math.exp(least) for ours, theirs in pairs)


def simplest(candidates: Iterable[T], score_of: Callable[[T], Score]) -> T:
    """The first that no other clearly beats."""
    scored = [(candidate, score_of(candidate)) for candidate in candidates]
    rivals = sorted((score for _, score in scored), key=lambda score: score.error)
    return next(each for each, score in scored if not any(rival.beats(score) for rival in rivals))


def pessimistic(losses: Floats, is_held: NDArray[np.bool_], optimism: float = 1.0) -> Floats:
    """Each column's mean on the held-out rows, or on the fitted ones if that is larger.

    Held-out rows can be easy by chance, and a model does no better on new rows than on its own.
    """
    parts = losses[is_held], optimism * losses[~is_held]
    return np.asarray(np.max([part.mean(axis=0) for part in parts if len(part)], axis=0))


def log_error(mean_squares: Floats | float) -> float:
    """Of outputs of about unit variance. Errors that are rounding count as equal."""
    return float(np.log(np.clip(np.nan_to_num(mean_squares, nan=np.inf), 1e-13, 1e300)).mean())
