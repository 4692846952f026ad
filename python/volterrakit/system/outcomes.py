"""Ranking log-odds against spikes: the trigger boundary, and the ROC curve."""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples
from volterrakit.system.feed_forward import FeedForwardSystem
from volterrakit.system.system import Comparison

T = TypeVar("T")

# Log-odds are counted in this many bins of their arcsinh, which covers any value in a short span.
N_BINS = 2**16
SPAN = 50.0
# Up to this many rows, the boundary and the area under the ROC curve are exact. More are binned.
EXACT_ROWS = 2**20


@dataclass(frozen=True)
class Outcomes:
    """A model's log-odds on some rows, against what happened there."""

    system: FeedForwardSystem
    samples: Samples
    runs: Runs
    # The value of y that means no spike.
    low: float
    work: Work

    def rate_boundary(self) -> float:
        """The log-odds that as many rows exceed as there are spikes, or as nearly as ties allow."""
        if rows.count(self.runs) <= EXACT_ROWS and not self.samples.is_weighted:
            log_odds, fired, _ = self._all()
            return _between_values(log_odds, int(np.count_nonzero(fired)))
        edges = np.linspace(-SPAN, SPAN, N_BINS + 1)
        for _ in range(2):
            counts = self._counts(edges)
            excess = counts.sum() - np.cumsum(counts.sum(axis=0))[:-1] - counts[1].sum()
            best = edges[abs(excess) == abs(excess).min()]
            if not excess.all():
                break
            # The count is crossed within one bin, which the second pass looks into.
            last = np.clip(np.count_nonzero(excess > 0), 1, N_BINS)
            edges = np.linspace(edges[last - 1], edges[last], N_BINS + 1)
        return float(np.sinh(best[len(best) // 2]))

    def roc_auc(self) -> float:
        """The chance that a spike has higher log-odds than a silent row; a tie counts half."""
        if rows.count(self.runs) > EXACT_ROWS:
            silent, spikes = self._counts(np.linspace(-SPAN, SPAN, 4 * N_BINS))
        else:
            log_odds, fired, weights = self._all()
            values, ranks = np.unique(log_odds, return_inverse=True)
            silent, spikes = _tally(ranks, fired, weights, len(values))
        if not (silent.any() and spikes.any()):
            raise ValueError("y has one class only after the warm-up, so there is no ROC curve.")
        below = np.cumsum(silent) - silent / 2
        return float(spikes @ below / spikes.sum() / silent.sum())

    def _all(self) -> list[NDArray[Any]]:
        """Each row's log-odds, whether it fired, and its weight."""
        blocks = self._gather(partial(_outcomes, self.low))
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def _counts(self, edges: Floats) -> Floats:
        """The silent rows and the spikes before each of the even edges, and after the last."""
        return self._gather(partial(_binned, self.low, edges[0], edges[-1], len(edges)))

    def _gather(self, job: Comparison[T]) -> T:
        return self.system.sum_over(job, self.samples, self.runs, True, self.work)


def _outcomes(
    low: float, runs: Runs, y: Floats, log_odds: Floats, weights: Floats | None
) -> list[tuple[Floats, NDArray[np.bool_], Floats]]:
    return [(log_odds[:, 0], y[:, 0] != low, np.ones(len(y)) if weights is None else weights)]


def _binned(low: float, first: float, last: float, n_edges: int, *compared: Any) -> Floats:
    ((log_odds, fired, weights),) = _outcomes(low, *compared)
    places = (np.arcsinh(log_odds) - first) * ((n_edges - 1) / (last - first))
    return _tally((places + 1).clip(0, n_edges).astype(np.intp), fired, weights, n_edges + 1)


def _between_values(values: Floats, count: int) -> float:
    """A value between two of these, that as nearly `count` of them exceed as ties allow."""
    last = np.partition(values, -count)[-count]
    is_above = values > last
    is_below = values < last
    is_in = len(values) - np.count_nonzero(is_below) - count <= count - np.count_nonzero(is_above)
    others = values[is_below if is_in else is_above]
    if not len(others):
        return float(last + (-1 if is_in else 1))
    return float(last + (others.max() if is_in else others.min())) / 2


def _tally(
    bins: NDArray[np.intp], fired: NDArray[np.bool_], weights: Floats, n_bins: int
) -> Floats:
    return (
        np.bincount(bins + n_bins * fired, weights, 2 * n_bins)
        .astype(np.float64, copy=False)
        .reshape(2, n_bins)
    )
