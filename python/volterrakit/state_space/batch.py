"""Stretches of a recording in memory, in inner units, as the Rust routines take them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Floats
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt
from volterrakit.signals.scan import Units
from volterrakit.system.feedback.dynamics import Dynamics
from volterrakit.system.feedback.running import estimate_starts, gap_rows, inner_inputs
from volterrakit.system.filters import InputFilters

# A simulation runs on through this many rows without an output.
BRIDGE = 1000


@dataclass(frozen=True, eq=False)
class Batch:
    x: Floats
    # NaN where an output is missing or held out. The simulation runs through those rows.
    y: Floats
    # The first row of each stretch, and the end of the last.
    bounds: list[int]
    # Each row's place on the timeline.
    times: NDArray[np.int64]
    threads: int
    # The root of each row's weight, as a column. Errors are multiplied by it.
    roots: Floats | None = None

    @classmethod
    def of_excerpt(cls, filters: InputFilters, units: Units, excerpt: Excerpt) -> Self:
        """All its rows that have an input, with outputs only on those that it uses."""
        x = inner_inputs(filters, replace(excerpt, runs=rows.as_runs([0, len(excerpt.x)])))
        y = np.full(excerpt.y.shape, np.nan)
        used = rows.indices(excerpt.runs)
        y[used] = (excerpt.y[used] - units.centre) / units.scale
        roots = (
            None if excerpt.weights is None else np.sqrt(np.nan_to_num(excerpt.weights))[:, None]
        )
        whole = cls(x, y, [0, len(x)], excerpt.start + np.arange(len(x)), excerpt.threads, roots)
        segments = rows.from_mask(~gap_rows(x))
        has_rows = used.searchsorted(segments[:, 1]) > used.searchsorted(segments[:, 0])
        return whole.take(segments[has_rows])

    @classmethod
    def sampled(cls, training: Training, n_rows: int, n_stretches: int) -> Self:
        runs = training.spread(n_rows, n_stretches)
        filters = training.filters
        sample = training.samples.stretches(runs, max(filters.delays) + 1, training.work, BRIDGE)
        batch = cls.of_excerpt(filters, training.output_units, sample)
        return replace(batch, times=sample.origins[batch.times])

    @property
    def spans(self) -> Runs:
        return np.column_stack([self.bounds[:-1], self.bounds[1:]])

    @property
    def is_known(self) -> NDArray[np.bool_]:
        return ~gap_rows(self.y)

    def take(self, spans: Runs) -> Self:
        """Each of `spans` becomes a stretch."""
        chosen = rows.indices(spans)
        bounds = [0, *np.cumsum(rows.lengths(spans)).tolist()]
        roots = None if self.roots is None else self.roots[chosen]
        return replace(
            self,
            x=self.x[chosen],
            y=self.y[chosen],
            bounds=bounds,
            times=self.times[chosen],
            roots=roots,
        )

    def cut(self, length: int) -> Self:
        """With no stretch much longer than this, so that threads can share them."""
        parts = [np.linspace(a, b, 1 + max(1, round((b - a) / length)))[1:] for a, b in self.spans]
        return replace(self, bounds=[0, *np.concatenate(parts).astype(int).tolist()])

    def without(self, held: Runs) -> Self:
        y = self.y.copy()
        y[rows.indices(held)] = np.nan
        return replace(self, y=y)

    def differenced(self, outputs: NDArray[np.bool_]) -> Self:
        """With those outputs replaced by their change from the sample before."""
        steps = np.diff(self.y, axis=0, prepend=np.nan)
        steps[self.bounds[:-1]] = np.nan
        return replace(self, y=np.where(outputs, steps, self.y))

    def weighed(self, errors: Floats) -> Floats:
        return errors if self.roots is None else errors * self.roots

    def errors(self, dynamics: Dynamics, starts: Floats) -> Floats:
        return self.weighed(
            dynamics.compiled.simulate(self.x, self.bounds, starts, False, self.threads)[0] - self.y
        )

    def trace(self, dynamics: Dynamics, starts: Floats) -> tuple[Floats, Floats]:
        """The errors, and each sample's `[s, x, 1, w]`."""
        values = dynamics.compiled.simulate(self.x, self.bounds, starts, True, self.threads)[0]
        return self.weighed(values[:, : dynamics.n_outputs] - self.y), values[
            :, dynamics.n_outputs :
        ]

    def starts(
        self, dynamics: Dynamics, noise: float, n_rows: int, guesses: Floats | None = None
    ) -> Floats:
        """From each stretch's first outputs."""
        if guesses is None:
            guesses = np.zeros((len(self.bounds) - 1, dynamics.n_states))
        return estimate_starts(
            dynamics, self.x, self.y, self.bounds, guesses, noise, n_rows, self.threads
        )


def mean_square(errors: Floats) -> float:
    values = errors[~np.isnan(errors)]
    return float(values @ values / len(values)) if len(values) else np.inf


def autocorrelation_time(errors: Floats) -> float:
    """The rows that are worth one: (1 + ρ) / (1 - ρ), with ρ the errors' lag-one correlation."""
    values = np.nan_to_num(errors)
    rho = np.vdot(values[1:], values[:-1]) / (np.vdot(values, values) + 1e-300)
    return float(np.clip((1 + rho) / (1 - rho + 1e-12), 1, 100))
