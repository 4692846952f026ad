"""Cross-validation: each fold is held out in turn, and scored by a fit to the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from volterrakit.base.work import Work
from volterrakit.fitting.statistics import Statistics, total_of
from volterrakit.signals import runs as rows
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


def cut_folds(runs: Runs) -> Folds[Runs]:
    """Contiguous stretches, since neighbouring rows share their noise."""
    if (n_rows := rows.count(runs)) < N_FOLDS:
        raise ValueError(
            f"Cross-validation needs at least {N_FOLDS} rows after the warm-up, but there are "
            f"{n_rows}. Use a longer record."
        )
    return Folds(rows.split(runs, N_FOLDS), partial(rows.subtract, runs))


def folds_of_sums(parts: Sequence[Statistics]) -> Folds[Statistics]:
    return Folds(parts, total_of(parts).__sub__)
