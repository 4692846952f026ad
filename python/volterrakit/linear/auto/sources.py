"""Ways to each fold's statistics for some eigenterms: from a sample, from sums, from rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.loss import RowSample
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.sums import UnknownSums, without_levels
from volterrakit.fitting.training import Training
from volterrakit.linear.error_bars import NoiseSample
from volterrakit.signals.samples import block_of_columns
from volterrakit.system.eigenterms import Eigenterms
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import Unknowns

# Takes the eigenterms and some of the outputs.
Source = Callable[[Eigenterms, slice], list[Statistics]]


def from_sample(sample: NoiseSample, terms: Eigenterms, outputs: slice) -> list[Statistics]:
    sums, variables, y = UnknownSums(terms), terms.variables(sample.v), sample.y[:, outputs]
    weights = sample.weights
    work, cost = sample.work, len(y) * len(terms.gains) ** 2 / 10
    folds = [
        work.run(cost, sums.statistics, block_of_columns(variables, y, fold, weights), work.threads)
        for fold in sample.folds
    ]
    if sample.levels is None:
        return folds
    parts = [slice(*fold[0]) for fold in sample.folds]
    return without_levels(
        folds,
        [
            sums.level_sums(
                sample.levels,
                sample.times[s],
                sample.v[s],
                y[s],
                None if weights is None else weights[s],
                work.threads,
            )
            for s in parts
        ],
    )


def from_rows(training: Training, terms: Eigenterms, outputs: slice) -> list[Statistics]:
    sums, row_sets = UnknownSums(terms), training.folds.held
    folds = sums.over_rows(sums.statistics, training, outputs, row_sets, len(terms.gains) ** 2 / 2)
    if training.levels is None:
        return folds
    return without_levels(folds, sums.gather_level_sums(training, outputs, row_sets))


def from_sums(
    folds: list[Statistics], layout: TermLayout, work: Work, terms: Eigenterms, outputs: slice
) -> list[Statistics]:
    """`folds` are the statistics of all the terms of `layout`."""
    spans = {order.degree: order.span for order in layout.orders}
    blocks, size = list(_blocks(np.eye(1), 0, 0)), 1
    for order in terms.orders:
        blocks += _blocks(order.as_matrix(), size, spans[order.degree].start)
        size += len(order.tuples)

    def mapped(matrix: Floats) -> Floats:
        result = np.empty((size, matrix.shape[1]))
        for places, columns, own in blocks:
            result[places] = linalg.multiply(own, matrix[columns], work)
        return result

    def project(fold: Statistics) -> Statistics:
        return Statistics(
            mapped(mapped(fold.gram).T),
            mapped(fold.cross[outputs].T).T,
            fold.squares[outputs],
            fold.n_rows,
        )

    return work.map(len(terms.gains) * layout.n_terms**2, project, folds)


def _blocks(matrix: Floats, top: int, left: int) -> Iterator[tuple[Any, Any, Floats]]:
    """The rows, columns and values of a matrix's dense blocks, when its corner is at (top, left).

    Each eigenfunction belongs to one input, so with several most of the matrix is zero.
    """
    is_used = matrix != 0
    if is_used.mean() > 0.5:
        yield slice(top, top + len(matrix)), slice(left, left + matrix.shape[1]), matrix
        return
    firsts = is_used.argmax(axis=1)
    for first in np.unique(firsts):
        rows = np.flatnonzero(firsts == first)
        columns = np.flatnonzero(is_used[rows].any(axis=0))
        yield top + rows, left + columns, matrix[np.ix_(rows, columns)]


def from_row_sample(sample: RowSample, work: Work, terms: Unknowns, _: slice) -> list[Statistics]:
    sums, variables, y = UnknownSums(terms), terms.variables(sample.v), sample.y[:, None]
    return [
        sums.statistics(block_of_columns(variables, y, fold, sample.weights), work.threads)
        for fold in sample.folds
    ]
