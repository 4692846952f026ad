"""The one pass over the samples: sums that add up across blocks, folds, threads and machines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base.arguments import Floats
from volterrakit.fitting.routes import FILLING_COST, PLANNING_COST, Route, choose_route
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.units import Units
from volterrakit.system.filters import InputFilters
from volterrakit.system.output import as_shares
from volterrakit.system.terms import TermLayout


@dataclass(frozen=True, eq=False)
class Statistics:
    """The Gram matrix of `[1, terms, outputs]` over some rows, in inner units."""

    matrix: Floats
    n_outputs: int
    n_rows: int

    def __add__(self, other: Self) -> Self:
        return type(self)(self.matrix + other.matrix, self.n_outputs, self.n_rows + other.n_rows)

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.matrix - other.matrix, self.n_outputs, self.n_rows - other.n_rows)

    @property
    def weight(self) -> float:
        """The summed weight of the rows. Without weights it is their number."""
        return float(self.matrix[0, 0])

    @property
    def size(self) -> int:
        """The number of terms, with the constant."""
        return len(self.matrix) - self.n_outputs

    @property
    def gram(self) -> Floats:
        """XᵀX"""
        return self.matrix[: self.size, : self.size]

    @property
    def cross(self) -> Floats:
        """Xᵀy, one row for each output."""
        return self.matrix[self.size :, : self.size]

    @property
    def squares(self) -> Floats:
        """yᵀy"""
        return self.matrix.diagonal()[self.size :]

    def variation(self, output: int) -> float:
        """The summed squared deviation of an output from its mean."""
        return max(0.0, self.squares[output] - self.cross[output, 0] ** 2 / (self.weight or 1))

    def take(self, terms: NDArray[np.intp], outputs: Sequence[int]) -> Self:
        """The statistics of some of the terms and outputs, both ascending."""
        chosen = np.r_[terms, self.size + np.asarray(outputs)]
        if len(chosen) == len(self.matrix):
            return self
        return type(self)(self.matrix[np.ix_(chosen, chosen)], len(outputs), self.n_rows)

    def shares(self, degrees: NDArray[np.intp], coefs: Floats) -> dict[int, float]:
        """Each order's share of the summed variances of the orders' outputs."""
        variances = {}
        for q in np.unique(degrees).tolist():
            start, end = degrees.searchsorted([q, q + 1])
            own, span = coefs[start:end], slice(1 + start, 1 + end)
            total = self.gram[0, span] @ own
            variances[q] = own @ self.gram[span, span] @ own - total**2 / self.weight
        return as_shares(variances)

    def errors(self, coefs: Floats, output: int) -> tuple[Floats, Floats]:
        """The summed squared error, and half its gradient; `coefs` may be a stack."""
        slopes = coefs @ self.gram - self.cross[output]
        return self.squares[output] + np.sum(coefs * (slopes - self.cross[output]), -1), slopes


def total_of(parts: Sequence[Statistics]) -> Statistics:
    if len(parts) == 1:
        return parts[0]
    total = parts[0] + parts[1]
    for part in parts[2:]:
        np.add(total.matrix, part.matrix, out=total.matrix)
    return replace(total, n_rows=sum(part.n_rows for part in parts))


@dataclass(frozen=True)
class MomentJob:
    """Gives the statistics of one excerpt."""

    filters: InputFilters
    output_units: Units
    layout: TermLayout
    route: Route

    @property
    def plan(self) -> _core.Moments:
        # A plan is as large as a Gram matrix, so only the latest large one is kept.
        build = _small_plan if self.layout.n_terms <= 2000 else _large_plan
        return build(self.layout, len(self.output_units.scale), self.route)

    def __call__(self, excerpt: Excerpt) -> Statistics:
        block = self.filters.block(excerpt, self.output_units)
        return Statistics(
            self.plan.gram(block, excerpt.threads), len(self.output_units.scale), block.n_rows
        )


def _plan(layout: TermLayout, n_outputs: int, route: Route) -> _core.Moments:
    return _core.Moments(layout.compile(), n_outputs, route.lags, route.frame)


_small_plan, _large_plan = lru_cache(8)(_plan), lru_cache(1)(_plan)


def gather_statistics(
    training: Training, layout: TermLayout, row_sets: Sequence[Runs]
) -> list[Statistics]:
    """The statistics of each set of rows."""
    largest = max(row_sets, key=rows.count)
    route = choose_route(layout, training.filters.taps, rows.count(largest), len(largest))
    job = MomentJob(training.filters, training.output_units, layout, route)
    try:
        cost = training.work.run(PLANNING_COST * layout.n_terms**2, lambda: job.plan.cost)
        # A block is made long enough to outweigh filling in its Gram matrix.
        least_rows = 30 * FILLING_COST * layout.n_terms**2 / cost
        return training.gather(job, row_sets, "summing moments", cost, least_rows)
    finally:
        _large_plan.cache_clear()
