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
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.fitting.noise import Noise

T = TypeVar("T")

# In deviance: what a useless change can gain by chance.
CRITICAL_DEVIANCE = 8.0
# A gain of this much in the log of the error needs no look at the noise.
DECISIVE = 1.0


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
    """The first that the one with the least error does not clearly beat."""
    scored = [(candidate, score_of(candidate)) for candidate in candidates]
    best = min((score for _, score in scored), key=lambda score: score.error)
    return next(candidate for candidate, score in scored if not best.beats(score))


def log_error(mean_squares: Floats) -> float:
    """Of outputs in inner units. Errors that are rounding count as equal."""
    return float(np.log(np.maximum(mean_squares, 1e-13)).mean())
