"""`partial_fit`: records that arrive in blocks.

Blocks wait in a buffer, and each full buffer is summed like any other recording. The buffer then
keeps the samples that the filters and the warm-up still need, with their outputs marked as missing.
A bounded sample of the rows is kept too, for the noise model and the bound on extrapolation.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from volterrakit.base.arguments import Fields, Floats, array_field, flag_field, integer
from volterrakit.base.work import Work, blas_threads
from volterrakit.fitting.basis_search import BasisConstraints
from volterrakit.fitting.glitches import Event, event_rows, input_rows
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.moments import gather_moments
from volterrakit.fitting.options import Options
from volterrakit.fitting.preparation import find_glitches, warn_of_glitches
from volterrakit.fitting.sums import UnknownSums
from volterrakit.fitting.training import Training, check_varies
from volterrakit.linear.summed import Summed, SummedFit, as_one_record, resampled, training_of
from volterrakit.linear.trainer import LinearTrainer, Trained
from volterrakit.signals.arrays import Signal, as_columns, as_signal
from volterrakit.signals.rates import read_rate
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import ChannelMoments, SampleScan, Units, scan_samples
from volterrakit.system.archive import write_value
from volterrakit.system.system import System
from volterrakit.system.unknowns import ScaledTerms

# The buffer holds this many values, but no fewer rows than this.
BUFFER_VALUES, BUFFER_ROWS = 2**19, 20_000


@dataclass(frozen=True, eq=False)
class RunningFit:
    """The state between calls. `add` returns a new one, so a call that fails changes nothing."""

    trainer: LinearTrainer
    # With the warm-up as a number, and gaps allowed: a row of NaN ends each record.
    options: Options
    input_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    flat_output: bool
    rate: float | None
    # Inputs then outputs. Rows from `length` on are free, and those before `n_summed` are context.
    buffer: Floats
    # As the buffer, with a last column that numbers each row's record.
    sample: Floats
    length: int = 0
    n_summed: int = 0
    # The row of the buffer at which each record starts. Those that began before it are negative.
    starts: tuple[int, ...] = (0,)
    summed: Summed | None = None
    # For a model that looks ahead, outputs enter the buffer late. These are still to come.
    pending: Floats | None = None

    @classmethod
    def start(cls, trainer: LinearTrainer, options: Options, x: Signal, y: Signal) -> Self:
        """Takes only the channels, names, shape and rate of the signals."""
        if not options.loss.is_quadratic:
            raise ValueError(
                f"partial_fit keeps only sums, which cannot give loss={options.loss.name!r}. Use "
                "fit, which also reads from disk."
            )
        if any(basis.is_automatic for basis in options.bases):
            raise ValueError(
                "partial_fit needs explicit poles, as in basis=Laguerre(8, pole=0.7). To choose "
                "them, fit a first stretch and pass that model's basis_."
            )
        trainer.solver.check_resumable(trainer.model)
        options = replace(options, warmup=options.warmup_for(options.bases), skip_missing=True)
        return cls(trainer, options, *_empty_for(x, y))

    @classmethod
    def after(cls, trained: Trained) -> Self:
        """Goes on from the sums of a whole fit, which count as one record. It keeps no samples."""
        training = trained.training
        folds = trained.folds
        assert folds is not None
        assert training.samples.y is not None
        bases = training.filters.bases
        options = replace(training.options, bases=bases, warmup=training.warmup, skip_missing=True)
        outputs = () if options.is_complex else trained.system.outputs
        summed = Summed(
            folds,
            [as_one_record(fold, 0) for fold in folds],
            training.scan.x,
            training.scan.y,
            training.filters,
            training.output_units,
            training.outliers[:, None] * (0, 1),
            trained.limits,
            [output.disturbance for output in outputs],
        )
        empty = _empty_for(training.samples.x.signal, training.samples.y.signal)
        return cls(trained.trainer, options, *empty, starts=(-1, 0), summed=summed)

    @property
    def n_inputs(self) -> int:
        return len(self.options.bases)

    @property
    def n_outputs(self) -> int:
        return self.buffer.shape[1] - self.n_inputs

    @property
    def position(self) -> int:
        """The samples in the current record."""
        return self.length - self.starts[-1]

    def to_fields(self) -> Fields:
        return {
            "bases": write_value(self.options.bases),
            "delays": [delay - self.options.lookahead for delay in self.options.delays],
            "warmup": self.options.warmup,
            "input_names": self.input_names,
            "output_names": self.output_names,
            "flat_output": self.flat_output,
            "rate": self.rate,
            "buffer": self.buffer[: self.length].copy(),
            "sample": self.sample,
            "context": self.n_summed,
            "starts": self.starts,
            "summed": self.summed and self.summed.to_fields(),
            "pending": self.pending,
        }

    @classmethod
    def from_fields(cls, fields: Fields, trainer: LinearTrainer, options: Options) -> Self:
        bases = options.bases
        buffer = array_field(fields, "buffer", None, None, finite=False)
        starts = tuple(integer("a start", row, -(2**62), len(buffer)) for row in fields["starts"])
        n_terms = trainer.model.layout.n_terms
        summed = fields["summed"] and Summed.from_fields(fields["summed"], n_terms, len(starts))
        n_outputs = integer("the number of outputs", buffer.shape[1] - len(bases), 1)
        if summed and (len(summed.filters.bases), len(summed.y.mean)) != (len(bases), n_outputs):
            raise ValueError("its sums and its buffer have different channels")
        return cls(
            trainer,
            replace(options, warmup=integer("warmup", fields["warmup"]), skip_missing=True),
            tuple(map(str, fields["input_names"] or ())) or None,
            tuple(map(str, fields["output_names"] or ())) or None,
            flag_field(fields, "flat_output"),
            read_rate(fields),
            buffer,
            array_field(fields, "sample", None, buffer.shape[1] + 1, finite=False),
            len(buffer),
            integer("context", fields["context"], 0, len(buffer)),
            starts,
            summed,
            None
            if fields.get("pending") is None
            else array_field(fields, "pending", options.lookahead, n_outputs, finite=False),
        )

    def add(self, x: Any, y: Any, new_record: bool, work: Work) -> Self:
        """The state after one more block, whose values have been checked."""
        state = self
        if new_record and self.position:
            gap = np.full((1, self.buffer.shape[1]), np.nan)
            state = self.appended(*np.hsplit(gap, [self.n_inputs]))
            state = replace(state, starts=(*self.starts, state.length), pending=None)
        step = max(BUFFER_ROWS, BUFFER_VALUES // self.buffer.shape[1])
        done = 0
        while done < x.shape[0]:
            end = done + max(1, step + state.n_summed - state.length)
            state, outputs = state.delaying(as_columns(y[done:end]))
            state = state.appended(as_columns(x[done:end]), outputs)
            done = end
            if state.length - state.n_summed >= step:
                with blas_threads(1):
                    state = state.flushed(work, exact_units=False)
        return state

    def delaying(self, y: Floats) -> tuple[Self, Floats]:
        """The next state, and the outputs that are due in place of these."""
        ahead = self.options.lookahead
        if not ahead:
            return self, y
        before = np.full((ahead, self.n_outputs), np.nan) if self.pending is None else self.pending
        joined = np.vstack([before, y])
        return replace(self, pending=joined[len(y) :].copy()), joined[: len(y)]

    def appended(self, x: Floats, y: Floats) -> Self:
        buffer = self.buffer
        end = self.length + len(x)
        if end > len(buffer):
            buffer = np.empty((max(end, 2 * self.length), buffer.shape[1]))
            buffer[: self.length] = self.buffer[: self.length]
        buffer[self.length : end, : x.shape[1]] = x
        buffer[self.length : end, x.shape[1] :] = y
        return replace(self, buffer=buffer, length=end)

    def solve(self, work: Work) -> System:
        """The fit of all the samples so far."""
        values = self.buffer[: self.length]
        is_complex = self.options.is_complex
        with blas_threads(1):
            if self.summed is None:
                inputs = ChannelMoments.of(self._fresh_inputs(values))
                check_varies(inputs, self.input_names, is_complex)
                system = self.trainer.train(self._records(values), self.options, work).system
            else:
                last = self.flushed(work, exact_units=True)
                assert last.summed is not None
                check_varies(last.summed.x, self.input_names, is_complex)
                kept = last.summed, last.sample, len(last.starts)
                system = SummedFit(self.trainer, self.options, *kept, work).system()
        names = {"input_names": self.input_names, "output_names": self.output_names}
        return replace(system, flat_output=self.flat_output or is_complex, rate=self.rate, **names)

    def _records(self, values: Floats) -> Samples:
        """The rows of the buffer as records, whose timeline is the buffer."""
        starts = [max(0, start) for start, end in pairwise([*self.starts, 1]) if end > 0]
        ends = [*(start - 1 for start in starts[1:]), len(values)]
        spans = zip(starts, ends, strict=True)
        parts = [np.hsplit(values[start:end], [self.n_inputs]) for start, end in spans]
        x, y = zip(*parts, strict=True) if len(parts) > 1 else parts[0]
        return Samples(as_signal("x", x), as_signal("y", y))

    def _fresh_inputs(self, values: Floats) -> Floats:
        x = values[self.n_summed :, : self.n_inputs]
        is_missing = np.isnan(x)
        return x[~is_missing.any(axis=1)] if is_missing.any() else x

    def flushed(self, work: Work, exact_units: bool) -> Self:
        """With the buffer added to the sums, whose units follow the signals if those drift."""
        values, glitches = self._screened(work)
        samples = self._records(values)
        scan = scan_samples(samples, True, work) if len(samples.known) else None
        summed = self._in_new_units(values, scan, exact_units)
        owners = self._places(np.arange(len(values)))[:, 0]
        sample = self.sample
        summed = replace(summed, outliers=np.vstack([summed.outliers, self._places(glitches)]))
        if scan and len(scan.usable(samples, self.options.warmup or 0)):
            training = training_of(samples, scan, self.options, summed, work)
            summed = self._with_sums(summed, training, int(owners[0]))
            numbered = np.column_stack([values, owners])
            sample = resampled(sample, numbered, self.options, summed, work)
        kept = min(self.length, max(summed.filters.compiled.depth, self.options.warmup or 0))
        context = values[self.length - kept :].copy()
        context[:, self.n_inputs :] = np.nan
        starts = tuple(start - self.length + kept for start in self.starts)
        emptied = replace(self, buffer=context, length=kept, n_summed=kept, starts=starts)
        return replace(emptied, sample=sample, summed=summed)

    def _places(self, buffer_rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each row's record, and its index in that."""
        owners = np.searchsorted(self.starts, buffer_rows, "right") - 1
        return np.column_stack([owners, buffer_rows - np.take(self.starts, owners)])

    def _screened(self, work: Work) -> tuple[Floats, NDArray[np.int64]]:
        """The buffer without its glitches, and their rows."""
        values = self.buffer[: self.length]
        model = self.trainer.model
        samples = self._records(values)
        options = replace(self.options, baseline="shared")
        events: list[Event] = []
        if len(samples.known):
            scan = scan_samples(samples, True, work)
            constraints = BasisConstraints(model.highest, len(model.layout.sizes))
            events = find_glitches(samples, scan, options, constraints, work)
        # The context was judged with the last buffer.
        events = [event for event in events if event.start >= self.n_summed]
        if events and options.outliers == "warn":
            record, index = self._places(event_rows(events))[0]
            warn_of_glitches(len(event_rows(events)), index, record or None)
            events = []
        values = values.copy() if events else values
        for event in events:
            values[event.start : event.end, event.channel] = np.nan
        return values, input_rows(events, self.n_inputs, options.lookahead)

    def _in_new_units(self, values: Floats, scan: SampleScan | None, exact: bool) -> Summed:
        model = self.trainer.model
        old = self.summed
        x = ChannelMoments.of(self._fresh_inputs(values))
        y = scan.y if scan else ChannelMoments.of(np.empty((0, self.n_outputs)))
        if old is None:
            stages = model.in_inner_units(self.options, x, y)
            size = 1 + model.layout.n_terms
            return Summed.empty(size, self.trainer.solver.n_folds, x, y, *stages)
        x, y = old.x + x, old.y + y
        filters, units = model.in_inner_units(self.options, x, y)
        is_near = _is_near(filters.units, old.filters.units) and _is_near(units, old.output_units)
        if is_near and not exact:
            filters = replace(filters, units=old.filters.units)
            units = old.output_units
        return replace(old.in_units(filters, units, model), x=x, y=y)

    def _with_sums(self, summed: Summed, training: Training, first_record: int) -> Summed:
        """Each fold gets its share of the buffer's energy."""
        layout = self.trainer.model.layout
        folds = list(summed.folds)
        records = list(summed.records)
        row_sets = training.folds.held if 1 < len(folds) <= training.n_rows else [training.runs]
        parts = gather_moments(training, layout, row_sets)
        spans = training.samples.x.records
        if len(spans) == 1 or self.options.baseline == "shared":
            sums = [as_one_record(part, 0) for part in parts]
        else:
            levelled = replace(training, levels=Levels(spans, 0))
            terms = UnknownSums(ScaledTerms.every(layout))
            sums = terms.gather_level_sums(levelled, slice(None), row_sets)
        for index, (part, levels) in enumerate(zip(parts, sums, strict=True)):
            folds[index] += part
            renumbered = replace(levels, owners=levels.owners + first_record)
            records[index] = (records[index] + renumbered).merged()
        limits = np.maximum(summed.limits, self.trainer.model.limits(training))
        return replace(summed, folds=folds, records=records, limits=limits)


def _is_near(new: Units, old: Units) -> bool:
    centred = abs(new.centre - old.centre) <= new.scale / 2
    return bool(np.all(centred & (abs(np.log2(new.scale / old.scale)) < 1)))


def _empty_for(x: Signal, y: Signal) -> tuple[Any, Any, bool, Any, Floats, Floats]:
    """The names, the shape and the rate of the signals, a buffer and a sample."""
    width = x.n_channels + y.n_channels
    names = x.channel_names, y.channel_names
    return *names, y.is_flat, x.rate or y.rate, np.empty((0, width)), np.empty((0, width + 1))
