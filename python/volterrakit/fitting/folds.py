"""Cross-validation: each fold is held out in turn, and scored by a fit to the others."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs

T = TypeVar("T")
R = TypeVar("R")

N_FOLDS = 5


@dataclass(frozen=True)
class Folds(Generic[T]):
    """A fold is some rows, or the sums over them."""

    held: Sequence[T]
    # Takes a fold, and gives all the others as one.
    others: Callable[[T], T]

    def each(self, evaluate: Callable[[T, T], R], work: Work, cost: float = 0) -> list[R]:
        """`evaluate(others, held)` for each fold. It takes `cost` multiply-adds."""
        return work.map(cost, lambda held: evaluate(self.others(held), held), self.held)


def cut_folds(
    runs: Runs, activity: Activity, delay: int = 0, n_folds: int = N_FOLDS
) -> Folds[Runs]:
    """Contiguous stretches, since neighbouring rows share their noise, of equal energy."""
    n_rows = rows.count(runs)
    if n_rows < n_folds:
        raise ValueError(
            f"Cross-validation needs at least {n_folds} rows after the warm-up, but there are "
            f"{n_rows}. Use a longer record."
        )
    # Every fold gets a row.
    steps = np.arange(1, n_folds)
    spare = (activity.ranks(runs, steps / n_folds, delay) - steps).clip(0, n_rows - n_folds)
    return Folds(rows.cut(runs, np.maximum.accumulate(spare) + steps), partial(rows.subtract, runs))


def folds_of_sums(parts: Sequence[T]) -> Folds[T]:
    """For anything that adds and subtracts."""
    return Folds(parts, partial(operator.sub, reduce(operator.add, parts)))


def held_out_gain(losses: Floats, without: Floats, whole: float) -> tuple[float, float]:
    """By what share of `whole` the folds' losses are below others, and the standard error."""
    gains = (without - losses) / (whole or 1)
    return float(gains.sum()), float(np.sqrt(len(gains)) * gains.std(ddof=1))


def later_rows(x: Floats, records: Runs, share: float = 1 / N_FOLDS) -> Runs:
    """About this share of the rows, to validate on: whole records, or else the end of each.

    Rows between fitted ones would not do, since a slow model can follow slow noise across them.
    """
    counts = np.floor(share * np.arange(len(records) + 1) + 0.5)
    whole = records[np.diff(counts) > 0]
    held_share = rows.count(whole) / rows.count(records)
    if share * len(records) >= 1 and share / 2 <= held_share <= min(2 * share, (1 + share) / 2):
        return whole
    scaled = x / (np.nanstd(x, axis=0) + 1e-300)
    return rows.as_runs([start + _end_of(scaled[start:end], share) for start, end in records])


def _end_of(x: Floats, share: float) -> NDArray[np.int64]:
    """An end in which the input rests shows little, so it starts with the last of its changes."""
    n = len(x)
    before = np.cumsum(np.nansum(np.diff(x, axis=0, prepend=x[:1]) ** 2, axis=1))
    last = int(before.searchsorted((1 - share) * before[-1])) - 1
    start = round((1 - share) * n)
    # Most of the changes, and half of the rows, are left to the fit.
    is_still = before[start - 1] > (1 - share / 4) * before[-1]
    if is_still and 0 < last < start and 2 * before[last] > before[-1]:
        return np.array([last, min(n, last + max(n // 2, n - start))])
    return np.array([start, n])
