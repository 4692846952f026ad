"""Two-valued outputs: checking them, sampling them, and counting them by their log-odds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.model.fitted import Fitted
from volterrakit.model.prediction import gather_predicted, predict_rows
from volterrakit.model.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Piece, Samples
from volterrakit.work import Work

T = TypeVar("T")

# Log-odds are counted in this many bins of their arcsinh, which covers any value in a short span.
N_BINS = 2**16
SPAN = 50.0
# Up to this many rows, the area under the ROC curve is exact. More are binned.
EXACT_ROWS = 2**20


def check_values(samples: Samples, runs: Runs, classes: Floats, work: Work) -> None:
    """Refuses any value of y on those rows but the two `classes`."""
    (strays,) = samples.gather(partial(_first_stray, classes), [runs], work, "checking")
    if strays:
        # The first words are scikit-learn's, whose checks look for them.
        raise ValueError(
            f"Only binary classification is supported, but y is continuous or has more than two "
            f"classes: it holds {strays[0]:g} as well as {classes[0]:g} and {classes[1]:g}. For "
            "spike counts, use finer bins or pass y > 0."
        )


def _first_stray(classes: Floats, piece: Piece) -> list[float]:
    y = piece.y[rows.indices(piece.runs), 0]
    return y[(y != classes[0]) & (y != classes[1])][:1].tolist()


def as_spikes(training: Training) -> Training:
    """`training` in units where the output's two values are 0 and 1."""
    y = training.survey.y
    if not y.high[0] > y.low[0]:
        found = f"is always {y.low[0]:g}" if y.count else "is NaN on every row"
        raise ValueError(
            f"y {found}: it has one class, so there are no spikes to learn from. Use a record "
            "with both spikes and silence."
        )
    runs = training.survey.usable(training.samples, 0)
    check_values(training.samples, runs, np.r_[y.low, y.high], training.work)
    return replace(training, output_units=Units(y.low, y.high - y.low))


def balanced_sample(training: Training, n_rows: int) -> tuple[Floats, Floats, float]:
    """About `n_rows` basis outputs and 0/1 outputs, with as many of the rarer class as can be had.

    An even sample of a long, sparse train would hold few spikes. Thinning each class by its own
    factor only adds a constant to the log-odds, which is returned third.
    """
    units, total = training.output_units, training.n_rows
    rate = float((training.survey.y.mean[0] - units.centre[0]) / units.scale[0])
    counts, kept = total * np.array([1 - rate, rate]), np.ones(2)
    if total > n_rows:
        kept = np.minimum(np.maximum(n_rows / 2, n_rows - counts[::-1]) / counts, 1)
    job = partial(_thin, training.front, float(units.centre[0]), kept)
    (blocks,) = training.gather(job, [training.runs], "sampling", training.front.width)
    v, y = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    if not 0 < y.sum() < len(y):
        raise ValueError(
            f"y has one class only after the warm-up of {training.warmup} samples, so there are "
            "no spikes to learn from. Use a longer record or a shorter memory."
        )
    return v, y, float(np.log(kept[1] / kept[0]))


def _thin(front: Front, low: float, kept: Floats, piece: Piece) -> list[tuple[Floats, Floats]]:
    used = rows.indices(piece.runs)
    spikes = piece.y[used, 0] != low
    # Multiples of the golden ratio spread evenly, and lock to no period of the stimulus.
    chosen = (piece.start + used) * 0.6180339887498949 % 1 < np.where(spikes, kept[1], kept[0])
    runs = rows.merge(np.column_stack([used[chosen], used[chosen] + 1]))
    return [(front.collect(replace(piece, runs=runs)), spikes[chosen].astype(np.float64))]


@dataclass(frozen=True)
class Outcomes:
    """A model's log-odds on some rows, against what happened there."""

    fitted: Fitted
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
            blocks = self._gather(_Scores(self.fitted, self.low))
            log_odds, fired = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
            values, ranks = np.unique(log_odds, return_inverse=True)
            silent, spikes = _tally(ranks, fired, len(values))
        if not (silent.any() and spikes.any()):
            raise ValueError("y has one class only after the warm-up, so there is no ROC curve.")
        below = np.cumsum(silent) - silent / 2
        return float(spikes @ below / spikes.sum() / silent.sum())

    def _counts(self, edges: Floats) -> NDArray[np.intp]:
        """The silent rows and the spikes before each of the even edges, and after the last."""
        scores = _Scores(self.fitted, self.low)
        return self._gather(partial(scores.binned, edges[0], edges[-1], len(edges)))

    def _gather(self, job: Callable[[Piece], T]) -> T:
        return gather_predicted(self.fitted, self.samples, job, self.runs, self.work, "scoring")


@dataclass(frozen=True)
class _Scores:
    fitted: Fitted
    low: float

    def __call__(self, piece: Piece) -> list[tuple[Floats, NDArray[np.bool_]]]:
        y, log_odds = predict_rows(self.fitted, piece)
        return [(log_odds[:, 0], y[:, 0] != self.low)]

    def binned(self, first: float, last: float, n_edges: int, piece: Piece) -> NDArray[np.intp]:
        ((log_odds, fired),) = self(piece)
        places = (np.arcsinh(log_odds) - first) * ((n_edges - 1) / (last - first))
        return _tally((places + 1).clip(0, n_edges).astype(np.intp), fired, n_edges + 1)


def _tally(bins: NDArray[np.intp], fired: NDArray[np.bool_], n_bins: int) -> NDArray[np.intp]:
    return np.bincount(bins + n_bins * fired, minlength=2 * n_bins).reshape(2, n_bins)
