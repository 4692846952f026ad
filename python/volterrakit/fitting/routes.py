"""The cost model that chooses how moments are summed."""

from dataclasses import dataclass
from functools import lru_cache
from math import log2

from volterrakit.base import packed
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
    n_terms, context = layout.n_terms, max(lags) - 1
    unanchored = [sum(max(size - 1, 0) for size in sizes) for sizes in layout.sizes]
    n_sequences = n_terms + 2 - sum(packed.n_tuples(m, q) for q, m in enumerate(unanchored, 1))
    # Each further order makes the same moment appear about this many times as often.
    repeats = 2.6 ** (layout.degrees[-1] - 1)
    edges, products = 2 * n_runs * n_terms**2, PRODUCT_COST * n_rows * n_terms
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
            costs[Route(lags, frame)] = (
                edges + fixed + n_samples * (per_sample + FRAME_COST / frame)
            )
    return costs
