"""Where in a recording the input is active, so that folds and samples can share its energy."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volterrakit import _core
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt, Samples
from volterrakit.signals.scan import ChannelMoments

# The timeline is measured in about this many chunks, of at least this many rows.
N_CHUNKS, LEAST_WIDTH = 4096, 16
# A silent row counts as this share of an average one, since it still shows the noise.
QUIET = 0.25


@dataclass(frozen=True, eq=False)
class Activity:
    # The rows in a chunk, and the input's summed power in each.
    width: int
    energies: Floats

    @classmethod
    def of_samples(
        cls, samples: Samples, moments: ChannelMoments, work: Work, of_changes: bool = False
    ) -> Self:
        """Of the input about its mean, or of its changes from one sample to the next."""
        length = int(samples.known[-1, 1])
        width = max(LEAST_WIDTH, length // N_CHUNKS)
        job = partial(_energies, moments, of_changes, width, -(-length // width))
        # The changes are a copy, so they are taken in smaller blocks.
        cost = 2000 if of_changes else 50
        return cls(width, samples.gather(job, [samples.known], work, "checking", cost=cost)[0])

    @classmethod
    def of_rows(cls, v: Floats) -> Self:
        """From basis outputs in memory."""
        units = [(mean, 1.0) for mean in v.mean(axis=0)]
        edges = range(0, len(v), LEAST_WIDTH)
        return cls(LEAST_WIDTH, _core.energies(v, units, [*edges, len(v)]))

    def ranks(self, runs: Runs, shares: ArrayLike, delay: int = 0) -> NDArray[np.int64]:
        """How many rows of `runs` hold each share of their energy, which arrives `delay` late."""
        before, rising = self._profile(runs, delay)
        return np.round(np.interp(np.multiply(shares, rising[-1]), rising, before)).astype(np.int64)

    def share(self, runs: Runs) -> float:
        """The share of all the energy that lies in `runs`."""
        if not len(runs):
            return 0.0
        rows_by_chunk = np.diff(self._profile(runs, 0)[0])
        return float(rows_by_chunk @ self.energies / self.width / (self.energies.sum() or 1))

    def _profile(self, runs: Runs, delay: int) -> tuple[Floats, Floats]:
        """The rows and the energy of the runs before the end of each chunk."""
        counts = np.cumsum(np.column_stack([0 * runs[:, 0], rows.lengths(runs)]))
        ends = self.width * np.arange(1, len(self.energies) + 1) + delay
        before = np.r_[0, np.interp(ends[:-1], runs.ravel(), counts), counts[-1]]
        energies = np.diff(before) * self.energies
        floor = QUIET * energies.sum() / counts[-1] or 1.0
        return before, np.r_[0, np.cumsum(energies + floor * np.diff(before))]

    def spread(self, runs: Runs, n_rows: int, n_stretches: int, delay: int = 0) -> Runs:
        """At most `n_rows` rows, in equal stretches that each stand for as much energy."""
        total = rows.count(runs)
        length = max(1, n_rows // n_stretches)
        if total <= n_rows:
            return runs
        middles = self.ranks(runs, (np.arange(n_stretches) + 0.5) / n_stretches, delay)
        # Stretches that would overlap are moved apart, so that none of the sample is wasted.
        steps = length * np.arange(n_stretches)
        wanted = (middles - length // 2 - steps).clip(0, total - length * n_stretches)
        starts = np.maximum.accumulate(wanted)
        return rows.select(runs, rows.merge(np.add.outer(starts + steps, [0, length])))


def _energies(
    moments: ChannelMoments, of_changes: bool, width: int, n_chunks: int, excerpt: Excerpt
) -> Floats:
    first = excerpt.start + int(excerpt.runs[0, 0])
    x = excerpt.x[excerpt.runs[0, 0] :]
    if of_changes:
        x = np.diff(x, axis=0) if len(x) > 1 else 0 * x
    energies = np.zeros(n_chunks)
    centres = moments.mean * (not of_changes)
    units = list(zip(centres, 1 / np.where(moments.std > 0, moments.std, 1), strict=True))
    in_block = _core.energies(x, units, [0, *range(width - first % width, len(x), width), len(x)])
    energies[first // width :][: len(in_block)] = in_block
    return energies
