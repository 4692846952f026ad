"""Ways to each fold's statistics for some eigenterms: from a sample, from sums, from rows."""

from collections.abc import Callable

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

    def mapped(matrix: Floats) -> Floats:
        parts = (own.project(matrix[spans[own.degree]], work.threads) for own in terms.orders)
        return np.hstack([matrix[:1].T, *parts])

    def project(fold: Statistics) -> Statistics:
        # The core reads columns faster than rows, and a Gram matrix is its own transpose.
        gram, cross = mapped(mapped(fold.gram.T)), mapped(fold.cross[outputs].T)
        return Statistics(gram, cross, fold.squares[outputs], fold.n_rows)

    return [work.run(linalg.PASS_COST * fold.gram.size, project, fold) for fold in folds]


def from_row_sample(sample: RowSample, work: Work, terms: Unknowns, _: slice) -> list[Statistics]:
    sums, variables, y = UnknownSums(terms), terms.variables(sample.v), sample.y[:, None]
    return [
        sums.statistics(block_of_columns(variables, y, fold, sample.weights), work.threads)
        for fold in sample.folds
    ]
