"""Sums over rows for any unknowns: their statistics, and a loss with its gradient."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from volterrakit import _core
from volterrakit.base import linalg
from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.levels import Levels, LevelSums
from volterrakit.fitting.loss import SQUARED, Loss
from volterrakit.fitting.moments import gather_moments
from volterrakit.fitting.statistics import Statistics
from volterrakit.fitting.training import Training
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.scan import Units, inner_outputs
from volterrakit.system.filters import InputFilters
from volterrakit.system.links import SpikeHistory
from volterrakit.system.terms import TermLayout
from volterrakit.system.unknowns import Columns, ScaledTerms

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class LossSums:
    """For each of several models, the summed loss and half its gradient."""

    losses: Floats
    gradients: Floats
    # If asked for: the statistics under the models' mean curvature, which hold half the Hessian.
    curvature: Statistics | None

    def __add__(self, other: Self) -> Self:
        both = self.curvature + other.curvature if self.curvature and other.curvature else None
        return type(self)(self.losses + other.losses, self.gradients + other.gradients, both)

    def mapped(self, matrix: Floats, work: Work) -> Self:
        """For parameters θ that give the present ones as `θ @ matrix`."""
        curvature = self.curvature
        if curvature:
            gram = linalg.multiply(linalg.multiply(matrix, curvature.gram, work), matrix.T, work)
            curvature = replace(curvature, gram=gram, cross=curvature.cross @ matrix.T)
        return type(self)(self.losses, self.gradients @ matrix.T, curvature)


class UnknownSums:
    """The Rust plans for some unknowns, which are made once and not sent to workers."""

    def __init__(self, unknowns: Columns, loss: Loss = SQUARED, n_models: int = 1) -> None:
        self.unknowns = unknowns
        self.loss = loss
        self.n_models = n_models
        self.gains = np.r_[1, unknowns.gains]
        self._plans: dict[int, _core.Moments] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.unknowns, self.loss, self.n_models)

    def _moments(self, n_outputs: int) -> _core.Moments:
        if n_outputs not in self._plans:
            self._plans[n_outputs] = _core.Moments(self._terms, n_outputs)
        return self._plans[n_outputs]

    @cached_property
    def _terms(self) -> _core.Terms:
        return self.unknowns.compile()

    @cached_property
    def _loss_plan(self) -> _core.Slopes:
        return _core.Slopes(self._terms, self.n_models)

    def statistics(
        self, block: _core.Block, threads: int, weights: Floats | None = None
    ) -> Statistics:
        gram = self._moments(block.n_outputs).gram(block, threads, weights)
        return Statistics.of(gram, block.n_outputs, block.n_rows).scaled(self.gains)

    def loss_sums(self, thetas: Floats, curved: bool, block: _core.Block, threads: int) -> LossSums:
        """Each row of `thetas` is a constant, then the unknowns."""
        coefs = thetas * self.gains
        losses, gradients, weights = self._loss_plan.sum(block, self.loss.compiled, coefs, threads)
        curvature = self.statistics(block, threads, weights) if curved else None
        return LossSums(losses, gradients * self.gains, curvature)

    def level_sums(
        self,
        levels: Levels,
        times: NDArray[np.int64],
        v: Floats,
        y: Floats,
        weights: Floats | None,
        threads: int,
    ) -> LevelSums:
        """Of `[1, unknowns' terms, outputs]`, at these rows of the timeline."""
        sums = levels.sums(times, y, weights, (self._terms, self.unknowns.variables(v)), threads)
        sums.sums[:, :, : len(self.gains)] *= self.gains
        return sums

    def over_rows(
        self,
        job: Callable[[_core.Block, int], T],
        training: Training,
        output: int | slice,
        row_sets: Sequence[Runs],
        cost: float,
        offsets: "Offsets | None" = None,
    ) -> list[T]:
        """Sums a job, which takes `cost` multiply-adds a row, over each set of rows."""
        target = LossTarget(training.output_units, output, offsets)
        run = partial(_run, job, self.unknowns, training.filters, target)
        if isinstance(self.unknowns, ScaledTerms):
            return training.gather(run, row_sets, "summing moments", cost, 20_000)
        return _gather(training, run, row_sets, cost)

    def gather_level_sums(
        self, training: Training, outputs: slice, row_sets: Sequence[Runs]
    ) -> list[LevelSums]:
        assert training.levels is not None
        stages = training.filters, training.output_units
        job = partial(self.excerpt_level_sums, training.levels, *stages, outputs)
        return _gather(training, job, row_sets, 50 * len(self.gains))

    def excerpt_level_sums(
        self, levels: Levels, filters: InputFilters, units: Units, outputs: slice, excerpt: Excerpt
    ) -> LevelSums:
        y = inner_outputs(excerpt.only_outputs(outputs), units.of_channels(outputs))
        v = filters.collect(excerpt)
        return self.level_sums(levels, excerpt.times, v, y, excerpt.used_weights, excerpt.threads)


@dataclass(frozen=True)
class Offsets:
    """What is added to the one readout of a model with a link, and taken as known."""

    levels: Levels | None
    history: SpikeHistory | None

    @classmethod
    def of(cls, levels: Levels | None, history: SpikeHistory | None = None) -> Self | None:
        return cls(levels, history) if levels or history else None

    def at(self, excerpt: Excerpt) -> Floats:
        """At every row of the excerpt, `(n, 1)`."""
        added = self.history.at(excerpt) if self.history else np.zeros((len(excerpt.x), 1))
        if self.levels:
            return added + self.levels.at(excerpt.start + np.arange(len(added)))
        return added


@dataclass(frozen=True)
class LossTarget:
    """Outputs as a loss sees them: after what offsets the readout, if anything does."""

    units: Units
    output: int | slice
    offsets: Offsets | None = None

    def of(self, excerpt: Excerpt) -> tuple[Excerpt, Units]:
        outputs = self.output
        if not isinstance(outputs, slice):
            outputs = slice(outputs, outputs + 1)
        excerpt = excerpt.only_outputs(outputs)
        units = self.units.of_channels(outputs)
        if self.offsets is None:
            return excerpt, units
        offsets = self.offsets.at(excerpt)
        both = Units(np.r_[0, units.centre], np.r_[1, units.scale])
        return replace(excerpt, y=np.hstack([offsets, excerpt.y])), both


def _run(
    job: Callable[[_core.Block, int], T],
    unknowns: Columns,
    filters: InputFilters,
    target: LossTarget,
    excerpt: Excerpt,
) -> T:
    return job(unknowns.block(filters, *target.of(excerpt)), excerpt.threads)


def _gather(
    training: Training, job: Callable[[Excerpt], T], row_sets: Sequence[Runs], cost: float
) -> list[T]:
    # A job may hold the basis outputs of its block, so they count toward its cost.
    width = training.filters.width
    least_rows = min(20_000, 2**22 // width)
    return training.gather(job, row_sets, "summing moments", cost + 1000 * width, least_rows)


def gather_statistics(
    training: Training, layout: TermLayout, row_sets: Sequence[Runs]
) -> list[Statistics]:
    """The statistics of each set of rows, with the output's levels taken out."""
    parts = gather_moments(training, layout, row_sets)
    if training.levels is None:
        return parts
    sums = UnknownSums(ScaledTerms.every(layout))
    level_sums = sums.gather_level_sums(training, slice(None), row_sets)
    return without_levels(parts, level_sums, training.levels.ridge)


def without_levels(
    parts: Sequence[Statistics], sums: Sequence[LevelSums], ridge: float = 0.0
) -> list[Statistics]:
    """The statistics of `Z - NΓ`: each column less its levels, but with its overall mean.

    Least squares on those equals least squares with a regressor for every level, under this ridge.
    """
    every = reduce(operator.add, sums)
    size = parts[0].size
    coefs = every.partial_levels(every.owners.max() + 1, ridge)
    spent = np.diff(np.linspace(0, every.n_parameters, len(parts) + 1).round())
    results = []
    for part, fold, n_spent in zip(parts, sums, spent.astype(int).tolist(), strict=True):
        # (Z - NΓ)ᵀ(Z - NΓ) = ZᵀZ - ΓᵀE - EᵀΓ, with E = NᵀZ - NᵀNΓ / 2.
        gamma = coefs[fold.owners]
        both = gamma, fold.sums - fold.grams @ gamma / 2
        (gx, gy), (ex, ey) = (np.hsplit(m.reshape(-1, m.shape[2]), [size]) for m in both)
        product = gx.T @ ex
        cross = gy.T @ ex + ey.T @ gx
        squares = 2 * np.sum(gy * ey, 0)
        results.append(part - Statistics(product + product.T, cross, squares, n_spent))
    return results
