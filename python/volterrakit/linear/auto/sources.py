"""Ways to each fold's statistics for some eigenterms: from a sample, from sums, from rows."""

from collections.abc import Callable

import numpy as np

from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.sample import Sample
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.sums import UnknownSums, without_levels
from volterrakit.fitting.training import Training
from volterrakit.signals.samples import block_of_columns
from volterrakit.system.eigenterms import Eigenterms
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import Unknowns

# Takes the eigenterms and some of the outputs.
Source = Callable[[Eigenterms, slice], list[Statistics]]


def from_sample(sample: Sample, work: Work, terms: Unknowns, outputs: slice) -> list[Statistics]:
    sums = UnknownSums(terms)
    variables = terms.variables(sample.v)
    y = sample.y[:, outputs]
    weights = sample.weights
    cost = len(y) * len(terms.gains) ** 2 / 10
    blocks = (block_of_columns(variables, y, fold, weights) for fold in sample.folds)
    folds = [work.run(cost, sums.statistics, block, work.threads) for block in blocks]
    if sample.levels is None:
        return folds
    level_sums = []
    for part in (slice(*fold[0]) for fold in sample.folds):
        shares = None if weights is None else weights[part]
        rows_of_fold = sample.times[part], sample.v[part], y[part], shares
        level_sums.append(sums.level_sums(sample.levels, *rows_of_fold, work.threads))
    return without_levels(folds, level_sums)


def from_rows(training: Training, terms: Eigenterms, outputs: slice) -> list[Statistics]:
    sums = UnknownSums(terms)
    row_sets = training.folds.held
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
        gram = mapped(mapped(fold.gram.T))
        cross = mapped(fold.cross[outputs].T)
        return Statistics(gram, cross, fold.squares[outputs], fold.n_rows)

    return [work.run(linalg.PASS_COST * fold.gram.size, project, fold) for fold in folds]
