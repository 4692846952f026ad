"""From a user's arrays and settings to the rows that a model is trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from volterrakit.arguments import Floats, choice, integer, is_auto
from volterrakit.bases import Basis
from volterrakit.bases.front import Front, Units, choose_bases, choose_delays
from volterrakit.model.fitted import Setting
from volterrakit.signals import runs as rows
from volterrakit.signals.arrays import Signal, as_signal
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Piece, Samples
from volterrakit.signals.survey import Spread, Survey, survey
from volterrakit.work import Work

T = TypeVar("T")

MAX_OUTPUTS = 10_000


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
            choose_bases(model.n_lags, model.basis, n_inputs),
            choose_delays(model.delay, n_inputs),
            None if is_auto(model.warmup) else integer("warmup", model.warmup, 0, 2**60),
            choice("initial", model.initial, ["mean", "zero"]) == "zero",
            choice("missing", model.missing, ["raise", "skip"]) == "skip",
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
    """Checked samples, with the front that a model sees them through."""

    samples: Samples
    survey: Survey
    options: Options
    front: Front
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
        found = survey(samples, options.skip_missing, work)
        check_varies(found.x, samples.x.signal)
        rest = np.zeros(samples.n_inputs) if options.from_rest else found.x.mean
        front = Front(options.bases, options.delays, standard_units("x", found.x, centre_x), rest)
        return cls(samples, found, options, front, standard_units("y", found.y, centre_y), work)

    def with_front(self, front: Front) -> Self:
        return replace(self, front=front)

    @cached_property
    def warmup_cap(self) -> int:
        """A quarter of the median record."""
        lengths = np.sort(rows.lengths(self.survey.segments(self.samples)))
        return int(lengths[len(lengths) // 2] + lengths[(len(lengths) - 1) // 2]) // 8

    @cached_property
    def warmup(self) -> int:
        return self.options.warmup_for(self.front.bases, self.warmup_cap)

    @cached_property
    def runs(self) -> Runs:
        """The rows to train on."""
        return usable_rows(self.samples, self.survey, self.warmup)

    @property
    def n_rows(self) -> int:
        return rows.count(self.runs)

    @property
    def setting(self) -> Setting:
        x = self.survey.x
        flat = self.samples.y is not None and self.samples.y.signal.is_flat
        names = self.samples.x.signal.channel_names
        return Setting(
            self.front, self.output_units, self.warmup, self.n_rows, x.mean, x.std, flat, names
        )

    def gather(
        self,
        job: Callable[[Piece], T],
        row_sets: Sequence[Runs],
        label: str,
        cost: float,
        least_rows: float = 0,
    ) -> list[T]:
        """`Samples.gather`, with the depth that the front needs."""
        depth = self.front.filters.depth
        return self.samples.gather(
            job, row_sets, self.work, label, depth=depth, cost=cost, least_rows=least_rows
        )

    def sample(self, n_rows: int, n_stretches: int | None = None) -> tuple[Floats, Floats]:
        """Basis outputs and outputs, in inner units, at `n_rows` rows or fewer, evenly spread."""
        runs = rows.spread(self.runs, n_rows, n_stretches or n_rows)
        job = _Collector(self.front, self.output_units)
        (blocks,) = self.gather(job, [runs], "sampling", self.front.width)
        v, y = zip(*blocks, strict=True)
        return np.concatenate(v), np.concatenate(y)


@dataclass(frozen=True)
class _Collector:
    front: Front
    output_units: Units

    def __call__(self, piece: Piece) -> list[tuple[Floats, Floats]]:
        return [(self.front.collect(piece), inner_outputs(piece, self.output_units))]


def inner_outputs(piece: Piece, units: Units) -> Floats:
    """The outputs at the piece's rows, in inner units."""
    return (piece.y[rows.indices(piece.runs)] - units.centre) / units.scale


def usable_rows(samples: Samples, found: Survey, warmup: int) -> Runs:
    runs = found.usable(samples, warmup)
    if len(runs):
        return runs
    longest = rows.lengths(found.segments(samples)).max(initial=0)
    if longest > warmup:
        raise ValueError("No rows are left: y is NaN on every row after the warm-up.")
    raise ValueError(
        f"No rows are left after the warm-up of {warmup} samples: the longest unbroken record has "
        f"{longest}. Use longer records or a shorter memory, or initial='zero' if records start "
        "from rest."
    )


def check_varies(spread: Spread, x: Signal) -> None:
    if spread.count == 0:
        raise ValueError("x is NaN on every row, so there is nothing to fit.")
    for column in np.flatnonzero(spread.low == spread.high)[:1]:
        label = repr(x.channel_names[column]) if x.channel_names else column
        name = f"Input {label} of x" if x.n_channels > 1 or x.channel_names else "x"
        raise ValueError(
            f"{name} is constant ({spread.low[column]:g} over {spread.count} sample(s)), so its "
            "effect cannot be estimated. Leave it out, or record it while it varies."
        )


def standard_units(name: str, spread: Spread, centred: bool) -> Units:
    """Units in which each channel has unit power, and zero mean if it is `centred`."""
    constant = spread.high == spread.low
    if not (constant | (spread.std > 1e-150) & (spread.std < 1e150) | (spread.count == 0)).all():
        raise ValueError(f"{name} is too large or too small to square in float64. Rescale it.")
    # The mean of a constant can be off by a rounding error, which would be fitted as a signal.
    mean = np.where(constant, spread.low, spread.mean)
    scale = spread.std if centred else np.hypot(spread.std, mean)
    return Units(mean if centred else 0 * mean, scale + (scale == 0))
