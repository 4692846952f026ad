"""`partial_fit`: a record that arrives in blocks.

Blocks wait in a buffer, and each full buffer is summed like any other record. The buffer then keeps
the samples that the filters and the warm-up still need, with their outputs marked as missing.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import block_diag, csr_array

from volterrakit.base.arguments import Floats, integer
from volterrakit.base.fields import Fields, array_field, flag_field
from volterrakit.base.work import Work, blas_threads
from volterrakit.fitting.loss import SquaredLoss
from volterrakit.fitting.statistics import Statistics, gather_statistics
from volterrakit.fitting.training import Options, Training, check_varies
from volterrakit.linear.trainer import LinearTrainer
from volterrakit.signals import runs as rows
from volterrakit.signals.arrays import Signal, as_columns, as_signal
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import ChannelMoments, scan_samples
from volterrakit.signals.units import Units, standard_units
from volterrakit.system.filters import InputFilters, check_bases, check_delays
from volterrakit.system.polynomial import Polynomial
from volterrakit.system.system import System
from volterrakit.system.terms import TermLayout
from volterrakit.system.values import read_value, write_value

BUFFER_VALUES = 2**19
# The rows that go to one fold before the next has its turn.
STRETCH = 4096


@dataclass(frozen=True, eq=False)
class Summed:
    """All that is kept of the samples that have left the buffer. Sums are in the units given."""

    folds: list[Statistics]
    x: ChannelMoments
    y: ChannelMoments
    filters: InputFilters
    output_units: Units

    def to_fields(self) -> Fields:
        return {
            "folds": [{"matrix": fold.matrix, "rows": fold.n_rows} for fold in self.folds],
            "x": self.x.to_fields(),
            "y": self.y.to_fields(),
            "inputs": self.filters.to_fields(),
            "outputs": self.output_units.to_fields(),
        }

    @classmethod
    def from_fields(cls, fields: Fields, n_terms: int) -> Self:
        filters, units = (
            InputFilters.from_fields(fields["inputs"]),
            Units.from_fields(fields["outputs"]),
        )
        n_outputs, size = len(units.scale), 1 + n_terms + len(units.scale)
        folds = [
            Statistics(
                array_field(fold, "matrix", size, size), n_outputs, integer("rows", fold["rows"])
            )
            for fold in fields["folds"]
        ]
        x = ChannelMoments.from_fields(fields["x"], len(filters.bases))
        return cls(folds, x, ChannelMoments.from_fields(fields["y"], n_outputs), filters, units)


@dataclass(frozen=True, eq=False)
class RunningFit:
    """The state between calls. `add` returns a new one, so a call that fails changes nothing."""

    trainer: LinearTrainer
    # With the warm-up as a number, and gaps allowed: a row of NaN ends each record.
    options: Options
    input_names: tuple[str, ...] | None
    flat_output: bool
    # Inputs then outputs. Rows from `length` on are free, and those before `n_summed` are context.
    buffer: Floats
    length: int = 0
    n_summed: int = 0
    # The samples in the current record.
    position: int = 0
    summed: Summed | None = None

    @classmethod
    def start(cls, trainer: LinearTrainer, options: Options, x: Signal, y: Signal) -> Self:
        """Takes only the channels, names and shape of the signals."""
        if any(basis.is_automatic for basis in options.bases):
            raise ValueError(
                "partial_fit needs explicit poles, as in basis=Laguerre(8, pole=0.7). To choose "
                "them, fit a first stretch and pass that model's basis_."
            )
        trainer.penalty.check_resumable(trainer.model)
        options = replace(options, warmup=options.warmup_for(options.bases), skip_missing=True)
        buffer = np.empty((0, x.n_channels + y.n_channels))
        return cls(trainer, options, x.channel_names, y.is_flat, buffer)

    @classmethod
    def after(cls, trainer: LinearTrainer, training: Training, folds: list[Statistics]) -> Self:
        """Goes on from the sums of a whole fit."""
        samples, scan, filters = training.samples, training.scan, training.filters
        assert samples.y is not None
        options = replace(training.options, bases=filters.bases, warmup=training.warmup)
        summed = Summed(folds, scan.x, scan.y, filters, training.output_units)
        return replace(
            cls.start(trainer, options, samples.x.signal, samples.y.signal), summed=summed
        )

    @property
    def n_inputs(self) -> int:
        return len(self.options.bases)

    @property
    def n_outputs(self) -> int:
        return self.buffer.shape[1] - self.n_inputs

    def to_fields(self) -> Fields:
        return {
            "bases": write_value(self.options.bases),
            "delays": list(self.options.delays),
            "warmup": self.options.warmup,
            "from_rest": self.options.from_rest,
            "input_names": self.input_names,
            "flat_output": self.flat_output,
            "buffer": self.buffer[: self.length].copy(),
            "context": self.n_summed,
            "position": self.position,
            "summed": self.summed and self.summed.to_fields(),
        }

    @classmethod
    def from_fields(cls, fields: Fields, settings: Any) -> Self:
        """`settings` are those that `LinearTrainer.of` took."""
        bases = check_bases(None, read_value(fields["bases"]), len(fields["bases"]))
        delays, warmup = (
            check_delays(fields["delays"], len(bases)),
            integer("warmup", fields["warmup"]),
        )
        trainer = LinearTrainer.of(settings, bases, SquaredLoss(), Work())
        buffer, names = (
            array_field(fields, "buffer", None, None, finite=False),
            fields["input_names"],
        )
        summed = fields["summed"] and Summed.from_fields(
            fields["summed"], trainer.model.layout.n_terms
        )
        n_outputs = integer("the number of outputs", buffer.shape[1] - len(bases), 1)
        if summed and (len(summed.filters.bases), len(summed.y.mean)) != (len(bases), n_outputs):
            raise ValueError("its sums and its buffer have different channels")
        return cls(
            trainer,
            Options(bases, delays, warmup, flag_field(fields, "from_rest"), skip_missing=True),
            names and tuple(map(str, names)),
            flag_field(fields, "flat_output"),
            buffer,
            len(buffer),
            integer("context", fields["context"], 0, len(buffer)),
            integer("position", fields["position"]),
            summed,
        )

    def add(self, x: Any, y: Any, new_record: bool, work: Work) -> Self:
        """The state after one more block, whose values have been checked."""
        state = self
        if new_record and self.position:
            gaps = (np.full((1, n), np.nan) for n in (self.n_inputs, self.n_outputs))
            state = replace(self.appended(*gaps), position=0)
        step = max(STRETCH * self.trainer.penalty.n_folds, BUFFER_VALUES // self.buffer.shape[1])
        done = 0
        while done < len(x):
            end = done + max(1, step + state.n_summed - state.length)
            state, done = state.appended(as_columns(x[done:end]), as_columns(y[done:end])), end
            if state.length - state.n_summed >= step:
                state = state.flushed(work)
        return state

    def solve(self, work: Work) -> System:
        """The fit of all the samples so far."""
        with blas_threads(1):
            if self.summed is None:
                check_varies(ChannelMoments.of(self._fresh_inputs()), self.input_names)
                system, _ = self.trainer.fit(
                    self.trainer.prepare(self._samples(), self.options, work)
                )
                return replace(system, flat_output=self.flat_output, input_names=self.input_names)
            summed = self._sum_buffer(work, exact_units=True)
            x, n_rows = summed.x, sum(fold.n_rows for fold in summed.folds)
            check_varies(x, self.input_names)
            if not all(fold.n_rows for fold in summed.folds):
                raise ValueError(f"Only {n_rows:,} rows are usable so far. Give partial_fit more.")
            facts = (
                self.options.warmup or 0,
                n_rows,
                x.mean,
                x.std,
                self.flat_output,
                self.input_names,
            )
            return self.trainer.solve(
                summed.folds, System(summed.filters, (), summed.output_units, *facts), work
            )

    def appended(self, x: Floats, y: Floats) -> Self:
        buffer, end = self.buffer, self.length + len(x)
        if end > len(buffer):
            buffer = np.empty((max(end, 2 * self.length), buffer.shape[1]))
            buffer[: self.length] = self.buffer[: self.length]
        buffer[self.length : end, : x.shape[1]], buffer[self.length : end, x.shape[1] :] = x, y
        return replace(self, buffer=buffer, length=end, position=self.position + len(x))

    def _samples(self) -> Samples:
        x, y = np.hsplit(self.buffer[: self.length], [self.n_inputs])
        return Samples(as_signal("x", x), as_signal("y", y))

    def _fresh_inputs(self) -> Floats:
        x = self.buffer[self.n_summed : self.length, : self.n_inputs]
        return x[~np.isnan(x).any(axis=1)]

    def flushed(self, work: Work) -> Self:
        with blas_threads(1):
            summed = self._sum_buffer(work, exact_units=False)
        kept = min(self.length, max(summed.filters.compiled.depth, self.options.warmup or 0))
        context = self.buffer[self.length - kept : self.length].copy()
        context[:, self.n_inputs :] = np.nan
        return replace(self, buffer=context, length=kept, n_summed=kept, summed=summed)

    def _sum_buffer(self, work: Work, exact_units: bool) -> Summed:
        """Adds the buffer to the sums, first changing their units if the signals have drifted."""
        trainer, options, old, layout = (
            self.trainer,
            self.options,
            self.summed,
            self.trainer.model.layout,
        )
        samples = self._samples()
        found = scan_samples(samples, True, work) if self.length else None
        x = ChannelMoments.of(self._fresh_inputs())
        y = found.y if found else ChannelMoments.of(np.empty((0, self.n_outputs)))
        x, y = (x, y) if old is None else (old.x + x, old.y + y)
        units = (
            standard_units("x", x, trainer.centres_x),
            standard_units("y", y, trainer.model.has_constant),
        )
        if (
            old
            and not exact_units
            and all(map(_is_near, units, (old.filters.units, old.output_units)))
        ):
            units = old.filters.units, old.output_units
        filters = InputFilters(
            options.bases, options.delays, units[0], x.mean * (not options.from_rest)
        )

        size = 1 + layout.n_terms + self.n_outputs
        if old is None:
            folds = [
                Statistics(np.zeros((size, size)), self.n_outputs, 0)
            ] * trainer.penalty.n_folds
        else:
            folds = _convert(old, filters, units[1], layout)
        runs = found.usable(samples, options.warmup or 0) if found else rows.as_runs([])
        if found and len(runs):
            dealt = _deal(runs, sum(fold.n_rows for fold in folds), len(folds))
            training = Training(samples, found, options, filters, units[1], work)
            new = dict(
                zip(
                    dealt,
                    gather_statistics(training, layout, list(dealt.values())),
                    strict=True,
                )
            )
            folds = [fold + new[i] if i in new else fold for i, fold in enumerate(folds)]
        return Summed(folds, x, y, filters, units[1])


def _deal(runs: rows.Runs, n_before: int, n_folds: int) -> dict[int, rows.Runs]:
    """The rows of each fold that gets any."""
    if n_folds == 1:
        return {0: runs}
    n_rows = rows.count(runs)
    stretches = np.arange(n_before // STRETCH, (n_before + n_rows - 1) // STRETCH + 1)
    ranks = (np.column_stack([stretches, stretches + 1]) * STRETCH - n_before).clip(0, n_rows)
    turns = stretches % n_folds
    return {fold: rows.select(runs, ranks[turns == fold]) for fold in np.unique(turns).tolist()}


def _is_near(new: Units, old: Units) -> bool:
    centred = abs(new.centre - old.centre) <= new.scale / 2
    return bool(np.all(centred & (abs(np.log2(new.scale / old.scale)) < 1)))


def _convert(
    old: Summed, filters: InputFilters, output_units: Units, layout: TermLayout
) -> list[Statistics]:
    """The sums in new units: each new term is a polynomial in the old basis outputs."""
    if filters.units is old.filters.units:
        return old.folds
    gains, offset = old.filters.scales / filters.scales, filters.steady(old.filters.units.centre)
    size = 1 + layout.n_terms
    batches = (np.eye(min(256, size - start), size, start) for start in range(0, size, 256))
    terms = np.concatenate(
        [Polynomial(layout, b).rewritten(layout, gains, offset) for b in batches]
    )
    change = block_diag(
        [csr_array(terms), np.diag(old.output_units.scale / output_units.scale)], "lil"
    )
    change[size:, [0]] = ((old.output_units.centre - output_units.centre) / output_units.scale)[
        :, None
    ]
    change = change.tocsr()
    return [replace(fold, matrix=change @ (change @ fold.matrix).T) for fold in old.folds]
