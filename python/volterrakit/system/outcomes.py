"""Two-valued outputs: checking them, and counting them by their log-odds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt, Samples
from volterrakit.system.prediction import gather_predicted, predict_rows
from volterrakit.system.stages import Stages

T = TypeVar("T")

# Log-odds are counted in this many bins of their arcsinh, which covers any value in a short span.
N_BINS = 2**16
SPAN = 50.0
# Up to this many rows, the area under the ROC curve is exact. More are binned.
EXACT_ROWS = 2**20


def check_classes(samples: Samples, runs: Runs, classes: Floats, work: Work) -> None:
    """Refuses any value of y on those rows but the two `classes`."""
    (strays,) = samples.gather(partial(_first_stray, classes), [runs], work, "checking")
    if strays:
        # The first words are scikit-learn's, whose checks look for them.
        raise ValueError(
            f"Only binary classification is supported, but y is continuous or has more than two "
            f"classes: it holds {strays[0]:g} as well as {classes[0]:g} and {classes[1]:g}. For "
            "spike counts, use finer bins or pass y > 0."
        )


def _first_stray(classes: Floats, excerpt: Excerpt) -> list[float]:
    y = excerpt.y[rows.indices(excerpt.runs), 0]
    return y[(y != classes[0]) & (y != classes[1])][:1].tolist()


@dataclass(frozen=True)
class Outcomes:
    """A model's log-odds on some rows, against what happened there."""

    system: Stages
    samples: Samples
    runs: Runs
    # The value of y that means no spike.
    low: float
    work: Work

    def rate_boundary(self) -> float:
        """The log-odds that as many rows exceed as there are spikes, or as nearly as ties allow."""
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
            blocks = self._gather(_Scores(self.system, self.low))
            log_odds, fired = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
            values, ranks = np.unique(log_odds, return_inverse=True)
            silent, spikes = _tally(ranks, fired, len(values))
        if not (silent.any() and spikes.any()):
            raise ValueError("y has one class only after the warm-up, so there is no ROC curve.")
        below = np.cumsum(silent) - silent / 2
        return float(spikes @ below / spikes.sum() / silent.sum())

    def _counts(self, edges: Floats) -> NDArray[np.intp]:
        """The silent rows and the spikes before each of the even edges, and after the last."""
        scores = _Scores(self.system, self.low)
        return self._gather(partial(scores.binned, edges[0], edges[-1], len(edges)))

    def _gather(self, job: Callable[[Excerpt], T]) -> T:
        return gather_predicted(self.system, self.samples, job, self.runs, self.work, "scoring")


@dataclass(frozen=True)
class _Scores:
    system: Stages
    low: float

    def __call__(self, excerpt: Excerpt) -> list[tuple[Floats, NDArray[np.bool_]]]:
        y, log_odds = predict_rows(self.system, excerpt)
        return [(log_odds[:, 0], y[:, 0] != self.low)]

    def binned(self, first: float, last: float, n_edges: int, excerpt: Excerpt) -> NDArray[np.intp]:
        ((log_odds, fired),) = self(excerpt)
        places = (np.arcsinh(log_odds) - first) * ((n_edges - 1) / (last - first))
        return _tally((places + 1).clip(0, n_edges).astype(np.intp), fired, n_edges + 1)


def _tally(bins: NDArray[np.intp], fired: NDArray[np.bool_], n_bins: int) -> NDArray[np.intp]:
    return np.bincount(bins + n_bins * fired, minlength=2 * n_bins).reshape(2, n_bins)
