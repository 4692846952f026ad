"""The one pass over the samples: sums that add up across blocks, folds, threads and machines."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.fitting.routes import FILLING_COST, PLANNING_COST, Route, choose_route, route_costs
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.units import Units
from volterrakit.system.filters import InputFilters
from volterrakit.system.output import as_shares
from volterrakit.system.terms import TermLayout

# Outputs are summed this many at a time, since the core also sums their products with each other.
OUTPUT_GROUP = 128


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sums over some rows, in inner units. X is `[1, terms]`. If it is complex, ᵀ conjugates."""

    # XᵀX; Xᵀy, with a row for each output; and each yᵀy.
    gram: Floats
    cross: Floats
    squares: Floats
    # The rows, less any that were spent on the output's levels.
    n_rows: int

    @classmethod
    def of(cls, matrix: Floats, n_outputs: int, n_rows: int) -> Self:
        """From the Gram matrix of `[1, terms, outputs]`."""
        size = len(matrix) - n_outputs
        return cls(matrix[:size, :size], matrix[size:, :size], matrix.diagonal()[size:], n_rows)

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Self) -> Self:
        return type(self)(*map(operator.sub, vars(self).values(), vars(other).values()))

    @property
    def weight(self) -> float:
        """The summed weight of the rows. Without weights it is their number."""
        return float(self.gram.item(0).real)

    @property
    def size(self) -> int:
        """The number of terms, with the constant."""
        return len(self.gram)

    @property
    def n_outputs(self) -> int:
        return len(self.squares)

    def scaled(self, gains: Floats) -> Self:
        """With each column of X multiplied by its gain."""
        return replace(self, gram=linalg.scaled(self.gram, gains), cross=self.cross * gains)

    def variation(self, output: int) -> float:
        """The summed squared deviation of an output from its mean."""
        return max(0.0, self.squares[output] - self.cross[output, 0] ** 2 / (self.weight or 1))

    def take(self, terms: NDArray[np.intp], outputs: Sequence[int]) -> Self:
        """The statistics of some of the terms and outputs, both ascending."""
        gram = self.gram if len(terms) == self.size else self.gram[np.ix_(terms, terms)]
        own = np.asarray(outputs, np.intp)
        return type(self)(gram, self.cross[np.ix_(own, terms)], self.squares[own], self.n_rows)

    def shares(self, degrees: NDArray[np.intp], coefs: Floats) -> dict[int, float]:
        """Each order's share of the summed variances of the orders' outputs."""
        variances, ends = {}, np.bincount(degrees).cumsum().tolist()
        for q, (start, end) in enumerate(pairwise(ends), 1):
            if end > start:
                own, span = coefs[start:end], slice(1 + start, 1 + end)
                total = float(self.gram[0, span] @ own)
                variances[q] = own @ self.gram[span, span] @ own - total**2 / self.weight
        return as_shares(variances)

    def errors(self, coefs: Floats, output: int) -> tuple[Floats, Floats]:
        """The summed squared error, and half its gradient; `coefs` may be a stack."""
        slopes = coefs @ self.gram - self.cross[output]
        return self.squares[output] + np.sum(coefs * (slopes - self.cross[output]), -1), slopes


def total_of(parts: Sequence[Statistics]) -> Statistics:
    if len(parts) < 3:
        return reduce(operator.add, parts)
    total = parts[0] + parts[1]
    for part in parts[2:]:
        # In place, since a new matrix costs more than the sum.
        total = Statistics(*map(operator.iadd, vars(total).values(), vars(part).values()))
    return total


@dataclass(frozen=True)
class MomentJob:
    """Gives the statistics of one excerpt."""

    filters: InputFilters
    output_units: Units
    layout: TermLayout
    route: Route

    def plan(self, n_outputs: int) -> _core.Moments:
        # A plan is as large as a Gram matrix, so only the latest large one is kept.
        build = _small_plan if self.layout.n_terms <= 2000 else _large_plan
        return build(self.layout, min(n_outputs, OUTPUT_GROUP), self.route)

    def __call__(self, excerpt: Excerpt) -> Statistics:
        if (n_outputs := len(self.output_units.scale)) <= OUTPUT_GROUP:
            block = self.filters.block(excerpt, self.output_units)
            matrix = self.plan(n_outputs).gram(block, excerpt.threads)
            return Statistics.of(matrix, n_outputs, block.n_rows)
        crosses, squares = [], []
        for first in range(0, n_outputs, OUTPUT_GROUP):
            group = slice(first, first + OUTPUT_GROUP)
            job = replace(self, output_units=self.output_units.of_channels(group))
            own = job(excerpt.only_outputs(group))
            crosses.append(own.cross.copy())
            squares.append(own.squares.copy())
        return replace(own, cross=np.concatenate(crosses), squares=np.concatenate(squares))


def _plan(layout: TermLayout, n_outputs: int, route: Route) -> _core.Moments:
    return _core.Moments(layout.compile(), n_outputs, route.lags, route.frame)


_small_plan, _large_plan = lru_cache(8)(_plan), lru_cache(1)(_plan)


def least_cost(training: Training, layout: TermLayout, n_rows: int) -> float:
    """Of the moments of so many rows in one run. It is infinite if they cannot use shifts."""
    if training.filters.taps is None or training.samples.is_weighted:
        return np.inf
    return min(route_costs(layout, training.filters.taps, n_rows, 1).values())


def gather_moments(
    training: Training, layout: TermLayout, row_sets: Sequence[Runs]
) -> list[Statistics]:
    """The statistics of each set of rows, with no regard to the output's levels."""
    largest = max(row_sets, key=rows.count)
    # Weights break shift invariance.
    taps = None if training.samples.is_weighted else training.filters.taps
    route = choose_route(layout, taps, rows.count(largest), len(largest))
    job = MomentJob(training.filters, training.output_units, layout, route)
    try:
        cost = training.work.run(
            PLANNING_COST * layout.n_terms**2, job.plan, training.samples.n_outputs
        ).cost
        cost *= -(-training.samples.n_outputs // OUTPUT_GROUP)
        # A block is made long enough to outweigh filling in its Gram matrix.
        least_rows = 30 * FILLING_COST * layout.n_terms**2 / cost
        return training.gather(job, row_sets, "summing moments", cost, least_rows)
    finally:
        _large_plan.cache_clear()
