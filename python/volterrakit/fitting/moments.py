"""The one pass over the samples, and the cost model that chooses how its moments are summed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import log2

import numpy as np

from volterrakit import _core
from volterrakit.base import packed
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.scan import Units
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout

# Costs are in multiply-adds at the rate of the tile kernel, fitted to timings of each route.
PLANNING_COST = 600  # per entry of the Gram matrix that is summed
FILLING_COST = 200  # per entry of the Gram matrix, for each block
PRODUCT_COST = 4  # per sample and term
FFT_COST = 2.3  # per sample, sequence and doubling of the frame
PAIR_COST = 2.2  # per sample and pair of sequences
FRAME_COST = 30_000  # per frame, for the threads to meet
INVERSION_COST = 200  # per frequency and pair of sequences, for each block
# Transforms past this length leave the first-level cache, and each doubling costs this share more.
CACHED_FRAME, UNCACHED_SHARE = 512, 0.2
MAX_SPECTRA = 2**25  # complex values in the summed cross-spectra


# Outputs are summed this many at a time, since the core also sums their products with each other.
OUTPUT_GROUP = 128


@dataclass(frozen=True)
class Route:
    """How moments are summed. With `lags` they use shift invariance, and with `frame` the FFT."""

    lags: tuple[int, ...] | None = None
    frame: int | None = None


@lru_cache(64)
def choose_route(
    layout: TermLayout, lags: tuple[int, ...] | None, n_rows: int, n_runs: int
) -> Route:
    """The cheapest way to sum the moments of `n_rows` rows that lie in `n_runs` runs."""
    if lags is None or max(lags) == 1:
        return Route()
    costs = route_costs(layout, lags, n_rows, n_runs)
    return min(costs, key=costs.__getitem__)


def route_costs(
    layout: TermLayout, lags: tuple[int, ...], n_rows: int, n_runs: int
) -> dict[Route, float]:
    n_terms = layout.n_terms
    context = max(lags) - 1
    unanchored = [sum(max(size - 1, 0) for size in sizes) for sizes in layout.sizes]
    n_sequences = n_terms + 2 - sum(packed.n_tuples(m, q) for q, m in enumerate(unanchored, 1))
    # Each further order makes the same moment appear about this many times as often.
    repeats = 2.6 ** (layout.degrees[-1] - 1)
    edges = 2 * n_runs * n_terms**2
    products = PRODUCT_COST * n_rows * n_terms
    costs = {
        Route(): products + n_terms**2 * (PLANNING_COST + n_rows / repeats) / 2,
        Route(lags): products + edges + n_sequences * n_terms * (PLANNING_COST + n_rows / repeats),
    }
    n_pairs = n_sequences**2 / 2 / repeats**0.8
    for frame in [2**power for power in range(7, 22) if 4 * context < 2**power <= 256 * context]:
        if n_pairs * frame <= MAX_SPECTRA:
            # A run brings its context twice, each after zeros, and frames overlap by a context.
            n_samples = (n_rows + 4 * context * n_runs) * frame / (frame - 2 * context)
            per_sample = PAIR_COST * n_pairs + FFT_COST * (n_sequences + 5) * log2(frame)
            per_sample *= 1 + UNCACHED_SHARE * max(0, log2(frame / CACHED_FRAME))
            fixed = 3 * PLANNING_COST * n_sequences * n_terms + INVERSION_COST * n_pairs * frame
            per_sample += FRAME_COST / frame
            costs[Route(lags, frame)] = edges + fixed + n_samples * per_sample
    return costs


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
        n_outputs = len(self.output_units.scale)
        if n_outputs <= OUTPUT_GROUP:
            block = self.filters.block(excerpt, self.output_units)
            matrix = self.plan(n_outputs).gram(block, excerpt.threads)
            return Statistics.of(matrix, n_outputs, block.n_rows)
        crosses = []
        squares = []
        for first in range(0, n_outputs, OUTPUT_GROUP):
            group = slice(first, first + OUTPUT_GROUP)
            job = replace(self, output_units=self.output_units.of_channels(group))
            part = job(excerpt.only_outputs(group))
            crosses.append(part.cross.copy())
            squares.append(part.squares.copy())
        return replace(part, cross=np.concatenate(crosses), squares=np.concatenate(squares))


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
    n_outputs = training.samples.n_outputs
    try:
        cost = training.work.run(PLANNING_COST * layout.n_terms**2, job.plan, n_outputs).cost
        cost *= -(-n_outputs // OUTPUT_GROUP)
        # A block is made long enough to outweigh filling in its Gram matrix.
        least_rows = 30 * FILLING_COST * layout.n_terms**2 / cost
        return training.gather(job, row_sets, "summing moments", cost, least_rows)
    finally:
        _large_plan.cache_clear()
