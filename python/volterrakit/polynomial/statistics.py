"""The one pass over the samples: sums that add up across blocks, folds, threads and machines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import log2
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.model.training import Training
from volterrakit.polynomial import packed
from volterrakit.polynomial.layout import Layout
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

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.matrix - other.matrix, self.n_outputs)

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

    def residual(self, coefs: Floats, output: int) -> float:
        """The summed squared error of the model with these coefficients."""
        explained = coefs @ (2 * self.cross[output] - self.gram @ coefs)
        return max(0.0, self.squares[output] - explained)

    def take(self, terms: NDArray[np.intp], outputs: Sequence[int]) -> Self:
        """The statistics of some of the terms and outputs, both ascending."""
        chosen = np.r_[terms, self.size + np.asarray(outputs)]
        if len(chosen) == len(self.matrix):
            return self
        return type(self)(self.matrix[np.ix_(chosen, chosen)], len(outputs))

    def centred(self, free_constant: bool) -> tuple[Floats, Floats]:
        """Removes the constant. Returns the rest of the matrix, and the means taken out of it."""
        means = self.matrix[0, 1:] / max(self.n_rows, 1) * free_constant
        centred = np.outer(-means, self.matrix[0, 1:])
        centred += self.matrix[1:, 1:]
        return centred, means

    def shares(self, layout: Layout, coefs: Floats) -> dict[int, float]:
        """Each order's share of the summed variances of the orders' outputs."""
        variances = {}
        for order in layout.orders:
            own, span = coefs[order.span], order.span
            total = self.gram[0, span] @ own
            variances[order.degree] = own @ self.gram[span, span] @ own - total**2 / self.n_rows
        return as_shares(variances)


def as_shares(variances: dict[int, float]) -> dict[int, float]:
    positive = {degree: max(0.0, float(variance)) for degree, variance in variances.items()}
    return {degree: value / (sum(positive.values()) or 1) for degree, value in positive.items()}


@dataclass(frozen=True)
class Route:
    """How moments are summed. With `lags` they use shift invariance, and with `frame` the FFT."""

    lags: tuple[int, ...] | None = None
    frame: int | None = None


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
        least_rows = 20 * FILLING_COST * layout.n_terms**2 / cost
        return training.gather(job, row_sets, "summing moments", cost, least_rows)
    finally:
        _large_plan.cache_clear()


# The costs below are in multiply-adds at the rate of the tile kernel, as benches/routes.py measures.
PLANNING_COST = 400  # per entry of the Gram matrix, for distinct moments
FILLING_COST = 100  # per entry, for each block
FFT_COST = 5  # per sample, sequence and doubling of the frame
INVERSION_COST = 100  # per frequency and pair of sequences, for each block
MAX_SPECTRA = 2**25  # complex values in the summed cross-spectra


def choose_route(layout: Layout, lags: tuple[int, ...] | None, n_rows: int, n_runs: int) -> Route:
    """The cheapest way to sum the moments of `n_rows` rows that lie in `n_runs` runs."""
    if lags is None or max(lags) == 1:
        return Route()
    costs = route_costs(layout, lags, n_rows, n_runs)
    return min(costs, key=costs.__getitem__)


def route_costs(
    layout: Layout, lags: tuple[int, ...], n_rows: int, n_runs: int
) -> dict[Route, float]:
    n_terms, context = layout.n_terms, max(lags) - 1
    unanchored = [sum(max(size - 1, 0) for size in sizes) for sizes in layout.sizes]
    n_sequences = n_terms + 2 - sum(packed.count(m, q) for q, m in enumerate(unanchored, 1))
    # Each further order makes the same moment appear about this many times as often.
    repeats = 2.6 ** (layout.degrees[-1] - 1)
    edges = 2 * n_runs * n_terms**2
    costs = {
        Route(): n_terms**2 * (PLANNING_COST + n_rows / 2 / repeats),
        Route(lags): edges + n_sequences * n_terms * (PLANNING_COST + n_rows / repeats),
    }
    n_pairs = n_sequences**2 / 2 / repeats**0.7
    for frame in [2**power for power in range(6, 22) if 4 * context < 2**power <= 64 * context]:
        if n_pairs * frame <= MAX_SPECTRA:
            # Each window of rows needs four contexts of padding, its own and its subtracted twin's.
            n_samples = n_rows + 4 * context * (n_runs + n_rows / (frame - 2 * context))
            per_sample = 2.5 * n_pairs + FFT_COST * n_sequences * log2(frame)
            fixed = PLANNING_COST * n_sequences * n_terms + INVERSION_COST * n_pairs * frame
            costs[Route(lags, frame)] = edges + fixed + n_samples * per_sample
    return costs
