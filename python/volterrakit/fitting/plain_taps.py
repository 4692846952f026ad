"""The lags that a plain least-squares fit on taps needs, for a response too rough for any pole.

With its columns in the order of their lags, one Cholesky factor gives the error at every length.
The length is chosen by generalised cross-validation.

References
----------
Golub, Heath and Wahba, *Generalized cross-validation as a method for choosing a good ridge
parameter* (1979).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.bases.finite import Taps
from volterrakit.bases.recursive import MAX_FUNCTIONS
from volterrakit.fitting.pilot import PILOT_TERMS, Pilot
from volterrakit.fitting.selection import Score, log_error
from volterrakit.fitting.statistics import NormalEquations
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout

# The lags that are always looked at, on each side of those that are known to matter.
NEAR_LAGS = 64


class TapSpan(NamedTuple):
    """For each input: the first lag that carries anything, and the lag after the last."""

    firsts: tuple[int, ...]
    ends: tuple[int, ...]
    score: Score


def find_span(pilot: Pilot, filters: InputFilters, known: Sequence[Sequence[int]]) -> TapSpan:
    """`known` lists some lags of each input that matter, past its delay."""
    n_inputs = len(known)
    starts = np.array([max(0, min(lags) - NEAR_LAGS) for lags in known])
    reach = max(max(lags) - start for lags, start in zip(known, starts, strict=True))
    most = max(1, min(MAX_FUNCTIONS, 2 * pilot.n_rows // 3) // n_inputs)
    near = min(NEAR_LAGS, PILOT_TERMS // n_inputs)
    size = max(1, min(most, 4 * reach + near))
    delays = tuple(np.add(filters.delays, starts).tolist())
    taps = replace(filters, bases=(Taps(size),) * n_inputs, delays=delays)
    whole = replace(pilot, folds=[pilot.excerpt.runs])
    equations = NormalEquations.of(whole.statistics(taps, TermLayout.of(taps.bases, 1))[0], True)
    columns = np.arange(size * n_inputs).reshape(n_inputs, size)

    errors = _nested_errors(equations, columns.T.ravel(), pilot)[::n_inputs]
    length = max(1, int(errors.argmin(axis=0).max()))
    firsts = []
    for index, lags in enumerate(columns[:, :length]):
        # Its lags come last, and the latest first.
        others = np.delete(columns[:, :length], index, axis=0).ravel()
        kept = _nested_errors(equations, np.r_[others, lags[::-1]], pilot)[len(others) :]
        firsts.append(length - max(1, int(kept.argmin(axis=0).max())))
    score = Score(log_error(errors[length]), pilot.n_rows)
    return TapSpan(tuple((starts + firsts).tolist()), tuple((starts + length).tolist()), score)


def _nested_errors(equations: NormalEquations, columns: NDArray[np.intp], pilot: Pilot) -> Floats:
    """Of each output, with none, one, two and so on of these columns."""
    gram = equations.gram[np.ix_(columns, columns)]
    # The inputs have unit variance, and a lag at which one rests has none.
    ridge = np.full(len(columns), 1e-10 * equations.weight)
    factor, _ = linalg.guarded_cholesky(gram, ridge, pilot.work)
    parts = solve_triangular(factor, equations.cross[:, columns].T, lower=True, check_finite=False)
    left = equations.squares - np.cumsum(np.pad(parts**2, [(1, 0), (0, 0)]), axis=0)
    n_rows = pilot.n_rows
    spare = np.maximum(n_rows - 1 - np.arange(len(left)), 1e-3)[:, None]
    return np.maximum(left, 1e-12 * equations.squares) * n_rows / spare**2
