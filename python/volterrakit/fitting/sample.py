"""Some rows of a recording in memory, as a trainer sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.fitting.folds import cut_folds
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.loss import SQUARED, Loss
from volterrakit.fitting.noise import Noise, noises_of
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt, block_of_columns
from volterrakit.signals.scan import Units, inner_outputs
from volterrakit.system.filters import InputFilters
from volterrakit.system.unknowns import Columns


@dataclass(frozen=True, eq=False)
class Sample:
    """The basis outputs and the outputs, in inner units and in the order of time."""

    v: Floats
    y: Floats
    # Where the rows lie on the timeline.
    times: NDArray[np.int64]
    threads: int
    weights: Floats | None = None
    # Levels that are still in `y`, and are to be fitted beside the readout.
    levels: Levels | None = None
    # The rows in each fold, if the folds are not to be cut from the sample itself.
    fold_sizes: Sequence[int] | None = None
    # For spikes: what the way of choosing the rows adds to the readout, and what the records'
    # levels add at each row; the columns of a spike history, and what that adds.
    bias: float = 0.0
    offsets: Floats | None = None
    past: Floats | None = None
    feedback: Floats | None = None

    @classmethod
    def of(
        cls, excerpt: Excerpt, filters: InputFilters, units: Units, levels: Levels | None = None
    ) -> Self:
        v = filters.collect(excerpt)
        y = inner_outputs(excerpt, units)
        return cls(v, y, excerpt.times, excerpt.threads, excerpt.used_weights, levels)

    @classmethod
    def joined(cls, parts: Sequence[Self], threads: int) -> Self:
        if len(parts) == 1:
            return replace(parts[0], threads=threads)
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name, value in vars(parts[0]).items()
            if isinstance(value, np.ndarray)
        }
        return replace(parts[0], threads=threads, **arrays)

    def __len__(self) -> int:
        return len(self.v)

    def of_output(self, output: int) -> Self:
        return replace(self, y=self.y[:, output : output + 1])

    @cached_property
    def folds(self) -> Sequence[Runs]:
        every = rows.as_runs([0, len(self)])
        if self.fold_sizes is None:
            return cut_folds(every, Activity.of_rows(self.v)).held
        return rows.cut(every, np.cumsum(self.fold_sizes[:-1]))

    @property
    def targets(self) -> Floats:
        """The outputs of a block for a loss in Rust: any offset, then the one output."""
        offsets = [part for part in (self.offsets, self.feedback) if part is not None]
        return np.column_stack([np.sum(offsets, axis=0), self.y] if offsets else [self.y])

    def best_constant(self, loss: Loss) -> tuple[float, float]:
        """The best constant readout for the one output, and its mean loss."""
        y = self.y[:, 0]
        constant = loss.best_constant(y, self.weights)
        losses = loss.value(y, np.float64(constant))
        return constant, float(np.mean(losses if self.weights is None else losses * self.weights))

    @property
    def roots(self) -> Floats | float:
        """Of the weights, as a column."""
        return 1.0 if self.weights is None else np.sqrt(self.weights)[:, None]

    def centred(self, columns: Floats) -> Floats:
        """Without their levels or their mean, and times `roots`."""
        if self.levels:
            return self.levels.removed(self.times, columns, self.weights) * self.roots
        return (columns - np.average(columns, axis=0, weights=self.weights)) * self.roots

    def noise(self, predicted: Floats, output: int, loss: Loss = SQUARED) -> Noise:
        """Of the residuals, as the loss counts them."""
        gradients, _ = loss.derivatives(self.y[:, [output]], predicted[:, None])
        return noises_of(self.centred(-gradients), self.times)[0]

    def by_fold(self, columns: Columns) -> Iterator[Floats]:
        """The regressors without their gains, on each fold."""
        terms = columns.compile()
        variables = columns.variables(self.v)
        for fold in self.folds:
            block = block_of_columns(variables, variables[:, :0], fold)
            yield terms.regressors(block, self.threads)

    def by_block(self, columns: Columns) -> Iterator[tuple[slice, Floats]]:
        """The regressors, in blocks of rows."""
        step = max(64, 2**21 // len(columns.gains))
        for start in range(0, len(self), step):
            span = slice(start, start + step)
            yield span, columns.at(self.v[span], self.threads)
