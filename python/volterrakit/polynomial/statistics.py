"""The one pass over the samples: sums that add up across blocks, folds, threads and machines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.model.training import Training
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.routes import FILLING_COST, PLANNING_COST, Route, choose_route
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Piece

N_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Statistics:
    """The Gram matrix of `[1, terms, outputs]` over some rows, in inner units."""

    matrix: Floats
    n_outputs: int

    def __add__(self, other: Self) -> Self:
        return type(self)(self.matrix + other.matrix, self.n_outputs)

    @property
    def n_rows(self) -> int:
        return round(self.matrix[0, 0])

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
        return max(0.0, self.squares[output] - self.cross[output, 0] ** 2 / max(self.n_rows, 1))

    def take(self, terms: NDArray[np.intp], outputs: Sequence[int]) -> Self:
        """The statistics of some of the terms and outputs, both ascending."""
        chosen = np.r_[terms, self.size + np.asarray(outputs)]
        if len(chosen) == len(self.matrix):
            return self
        return type(self)(self.matrix[np.ix_(chosen, chosen)], len(outputs))

    def shares(self, layout: Layout, coefs: Floats) -> dict[int, float]:
        """Each order's share of the summed variances of the orders' outputs."""
        variances = {}
        for order in layout.orders:
            own, span = coefs[order.span], order.span
            total = self.gram[0, span] @ own
            variances[order.degree] = own @ self.gram[span, span] @ own - total**2 / self.n_rows
        return as_shares(variances)


def fold_slices(n_rows: int) -> list[slice]:
    """The contiguous folds of rows in memory."""
    return [slice(k * n_rows // N_FOLDS, (k + 1) * n_rows // N_FOLDS) for k in range(N_FOLDS)]


def total_of(parts: Sequence[Statistics]) -> Statistics:
    if len(parts) == 1:
        return parts[0]
    total = parts[0] + parts[1]
    for part in parts[2:]:
        np.add(total.matrix, part.matrix, out=total.matrix)
    return total


def as_shares(variances: Mapping[int, Any]) -> dict[int, float]:
    positive = {degree: max(0.0, float(variance)) for degree, variance in variances.items()}
    return {degree: value / (sum(positive.values()) or 1) for degree, value in positive.items()}


@dataclass(frozen=True)
class MomentJob:
    """Gives the statistics of one piece."""

    front: Front
    output_units: Units
    layout: Layout
    route: Route

    @property
    def plan(self) -> _core.Moments:
        # A plan is as large as a Gram matrix, so only the latest large one is kept.
        build = _small_plan if self.layout.n_terms <= 2000 else _large_plan
        return build(self.layout, len(self.output_units.scale), self.route)

    def __call__(self, piece: Piece) -> Statistics:
        block = self.front.block(piece, self.output_units)
        return Statistics(self.plan.gram(block, piece.threads), len(self.output_units.scale))


def _plan(layout: Layout, n_outputs: int, route: Route) -> _core.Moments:
    return _core.Moments(layout.compile(), n_outputs, route.lags, route.frame)


_small_plan, _large_plan = lru_cache(8)(_plan), lru_cache(1)(_plan)


def gather_statistics(training: Training, layout: Layout, row_sets: list[Runs]) -> list[Statistics]:
    """The statistics of each set of rows."""
    largest = max(row_sets, key=rows.count)
    route = choose_route(layout, training.front.taps, rows.count(largest), len(largest))
    job = MomentJob(training.front, training.output_units, layout, route)
    try:
        cost = training.work.run(PLANNING_COST * layout.n_terms**2, lambda: job.plan.cost)
        # A block is made long enough to outweigh filling in its Gram matrix.
        least_rows = 30 * FILLING_COST * layout.n_terms**2 / cost
        return training.gather(job, row_sets, "summing moments", cost, least_rows)
    finally:
        _large_plan.cache_clear()
