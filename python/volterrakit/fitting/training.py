"""From a user's arrays and settings to the rows that a model is trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from volterrakit.base.arguments import Floats, choice, integer, is_auto, skips_missing
from volterrakit.base.limits import MAX_OUTPUTS
from volterrakit.base.work import Work
from volterrakit.bases import Basis
from volterrakit.signals import runs as rows
from volterrakit.signals.arrays import as_signal
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Excerpt, Samples
from volterrakit.signals.scan import ChannelMoments, SampleScan, scan_samples, usable_rows
from volterrakit.signals.units import Units, inner_outputs, standard_units
from volterrakit.system.filters import InputFilters, check_bases, check_delays
from volterrakit.system.output import Output
from volterrakit.system.system import System

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Options:
    """The settings that every model takes, checked."""

    bases: tuple[Basis, ...]
    delays: tuple[int, ...]
    # None is automatic.
    warmup: int | None
    from_rest: bool
    skip_missing: bool

    @classmethod
    def of(cls, model: Any, n_inputs: int) -> Self:
        return cls(
            check_bases(model.n_lags, model.basis, n_inputs),
            check_delays(model.delay, n_inputs),
            None if is_auto(model.warmup) else integer("warmup", model.warmup, 0, 2**60),
            choice("initial", model.initial, ["mean", "zero"]) == "zero",
            skips_missing(model.missing),
        )

    def warmup_for(self, bases: Sequence[Basis], cap: int = 2**60) -> int:
        """The warm-up for these bases. `cap` bounds that of recursive ones."""
        if self.warmup is not None or self.from_rest:
            return self.warmup or 0
        return max(
            delay + basis.reach - 1
            if basis.is_finite
            else delay + min(basis.reach, room(cap, delay))
            for basis, delay in zip(bases, self.delays, strict=True)
        )


def room(cap: int, delay: int) -> int:
    """The reach that fits a capped warm-up. A long delay still leaves half of the cap."""
    return max(cap - delay, cap // 2)


def open_samples(x: Any, y: Any) -> Samples:
    """The samples of a fit. Only their types and shapes are checked."""
    inputs = as_signal("x", x)
    if inputs.lengths == [1] and inputs.n_channels > 1:
        raise ValueError(
            f"x has shape (1, {inputs.n_channels}), which is 1 sample of {inputs.n_channels} "
            "inputs. Time runs along axis 0: pass a column, such as x.ravel()."
        )
    outputs = as_signal("y", y)
    if inputs.lengths[0] < inputs.n_channels == outputs.n_channels:
        raise ValueError(f"x and y have more channels than samples.{inputs.transpose_hint()}")
    if outputs.n_channels > MAX_OUTPUTS:
        raise ValueError(
            f"y has {outputs.n_channels:,} outputs, over the limit of {MAX_OUTPUTS:,}. "
            f"Fit them in groups.{outputs.transpose_hint()}"
        )
    return Samples(inputs, outputs)


@dataclass(frozen=True, eq=False)
class Training:
    """Checked samples, with the filters that a model sees them through."""

    samples: Samples
    scan: SampleScan
    options: Options
    filters: InputFilters
    output_units: Units
    work: Work

    @classmethod
    def prepare(
        cls,
        samples: Samples,
        options: Options,
        work: Work,
        centre_x: bool = True,
        centre_y: bool = True,
    ) -> Self:
        """Reads the samples once, to check them and to choose the inner units."""
        found = scan_samples(samples, options.skip_missing, work)
        check_varies(found.x, samples.x.signal.channel_names)
        rest = np.zeros(samples.n_inputs) if options.from_rest else found.x.mean
        filters = InputFilters(
            options.bases, options.delays, standard_units("x", found.x, centre_x), rest
        )
        return cls(samples, found, options, filters, standard_units("y", found.y, centre_y), work)

    def with_filters(self, filters: InputFilters) -> Self:
        return replace(self, filters=filters)

    @cached_property
    def warmup_cap(self) -> int:
        """A quarter of the median record."""
        lengths = np.sort(rows.lengths(self.scan.segments(self.samples)))
        return int(lengths[len(lengths) // 2] + lengths[(len(lengths) - 1) // 2]) // 8

    @cached_property
    def warmup(self) -> int:
        return self.options.warmup_for(self.filters.bases, self.warmup_cap)

    @cached_property
    def runs(self) -> Runs:
        """The rows to train on."""
        return usable_rows(self.samples, self.scan, self.warmup)

    @property
    def n_rows(self) -> int:
        return rows.count(self.runs)

    def system(self, outputs: Sequence[Output] = ()) -> System:
        """The system that has these outputs, and was trained on these rows."""
        x = self.scan.x
        flat = self.samples.y is not None and self.samples.y.signal.is_flat
        facts = self.warmup, self.n_rows, x.mean, x.std, flat, self.samples.x.signal.channel_names
        return System(self.filters, tuple(outputs), self.output_units, *facts)

    def gather(
        self,
        job: Callable[[Excerpt], T],
        row_sets: Sequence[Runs],
        label: str,
        cost: float,
        least_rows: float = 0,
    ) -> list[T]:
        """`Samples.gather`, with the depth that the filters need."""
        depth = self.filters.compiled.depth
        return self.samples.gather(
            job, row_sets, self.work, label, depth=depth, cost=cost, least_rows=least_rows
        )

    def sample(self, n_rows: int, n_stretches: int | None = None) -> tuple[Floats, Floats]:
        """Basis outputs and outputs, in inner units, at `n_rows` rows or fewer, evenly spread."""
        runs = rows.spread(self.runs, n_rows, n_stretches or n_rows)
        job = _Collector(self.filters, self.output_units)
        (blocks,) = self.gather(job, [runs], "sampling", self.filters.width)
        v, y = zip(*blocks, strict=True)
        return np.concatenate(v), np.concatenate(y)


@dataclass(frozen=True)
class _Collector:
    filters: InputFilters
    output_units: Units

    def __call__(self, excerpt: Excerpt) -> list[tuple[Floats, Floats]]:
        return [(self.filters.collect(excerpt), inner_outputs(excerpt, self.output_units))]


def check_varies(moments: ChannelMoments, names: tuple[str, ...] | None) -> None:
    if moments.count == 0:
        raise ValueError("x is NaN on every row, so there is nothing to fit.")
    for column in np.flatnonzero(moments.low == moments.high)[:1]:
        label = repr(names[column]) if names else column
        name = f"Input {label} of x" if len(moments.low) > 1 or names else "x"
        raise ValueError(
            f"{name} is constant ({moments.low[column]:g} over {moments.count} sample(s)), so its "
            "effect cannot be estimated. Leave it out, or record it while it varies."
        )
