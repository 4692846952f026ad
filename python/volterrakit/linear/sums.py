"""Sums over rows for any unknowns: their statistics, and the slopes of a loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from volterrakit import _core
from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.training import Training
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.units import Units
from volterrakit.system.filters import InputFilters
from volterrakit.system.unknowns import Unknowns

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Slopes:
    """For each of several models, the summed loss and half its gradient."""

    losses: Floats
    gradients: Floats
    # If asked for: the statistics under the models' mean curvature, which hold half the Hessian.
    curvature: Statistics | None

    def __add__(self, other: Self) -> Self:
        both = self.curvature + other.curvature if self.curvature and other.curvature else None
        return type(self)(self.losses + other.losses, self.gradients + other.gradients, both)


class UnknownSums:
    """The Rust plans for some unknowns, which are made once and not sent to workers."""

    def __init__(self, unknowns: Unknowns, loss: str = "squared", n_models: int = 1) -> None:
        self.unknowns, self.loss, self.n_models = unknowns, loss, n_models
        self.gains = np.r_[1, unknowns.gains]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.unknowns, self.loss, self.n_models)

    @cached_property
    def _moments(self) -> _core.Moments:
        return _core.Moments(self.unknowns.compile(), 1)

    @cached_property
    def _slopes(self) -> _core.Slopes:
        return _core.Slopes(self.unknowns.compile(), self.n_models)

    def statistics(
        self, block: _core.Block, threads: int, weights: Floats | None = None
    ) -> Statistics:
        gram = self._moments.gram(block, threads, weights)
        return Statistics(linalg.scaled(gram, np.r_[self.gains, 1]), 1, block.n_rows)

    def slopes(self, thetas: Floats, curved: bool, block: _core.Block, threads: int) -> Slopes:
        """Each row of `thetas` is a constant, then the unknowns."""
        losses, gradients, weights = self._slopes.sum(
            block, self.loss, thetas * self.gains, threads
        )
        curvature = self.statistics(block, threads, weights) if curved else None
        return Slopes(losses, gradients * self.gains, curvature)

    def over_rows(
        self,
        job: Callable[[_core.Block, int], T],
        training: Training,
        output: int,
        row_sets: Sequence[Runs],
        cost: float,
    ) -> list[T]:
        """Sums a job, which takes `cost` multiply-adds a row, over each set of rows."""
        units = training.output_units.of_channel(output)
        on_excerpt = partial(_run, job, self.unknowns, training.filters, units, output)
        # A job may hold the basis outputs of its block, so they count toward its cost.
        least_rows = min(20_000, 2**22 // training.filters.width)
        cost += 1000 * training.filters.width
        return training.gather(on_excerpt, row_sets, "summing moments", cost, least_rows)


def _run(
    job: Callable[[_core.Block, int], T],
    unknowns: Unknowns,
    filters: InputFilters,
    units: Units,
    output: int,
    excerpt: Excerpt,
) -> T:
    return job(unknowns.block(filters, excerpt.only_output(output), units), excerpt.threads)
