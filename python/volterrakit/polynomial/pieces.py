"""`partial_fit`: a record that arrives in blocks.

Blocks wait in a buffer, and each full buffer is summed like any other record. The buffer then keeps
the samples that the filters and the warm-up still need, with their outputs marked as missing.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import block_diag, csr_array

from volterrakit.arguments import Floats
from volterrakit.bases.front import Front, Units
from volterrakit.model.fitted import Setting
from volterrakit.model.training import Options, Training, check_varies, standard_units
from volterrakit.polynomial.auto.fit import MAX_EXACT
from volterrakit.polynomial.layout import Layout
from volterrakit.polynomial.readout import Polynomial
from volterrakit.polynomial.results import PolynomialFit, Sums
from volterrakit.polynomial.solve import Problem
from volterrakit.polynomial.statistics import Statistics, gather_statistics
from volterrakit.signals import runs as rows
from volterrakit.signals.arrays import Signal, as_columns, as_signal
from volterrakit.signals.samples import Samples
from volterrakit.signals.survey import Spread, survey
from volterrakit.work import Work, blas_threads

BUFFER_VALUES = 2**19
# The rows that go to one fold before the next has its turn.
STRETCH = 4096


@dataclass(frozen=True, eq=False)
class Summed:
    """The sums of the samples that have left the buffer, in the units of `front`."""

    sums: Sums
    front: Front
    output_units: Units


@dataclass(frozen=True, eq=False)
class Pieces:
    """The state between calls. `add` returns a new one, so a call that fails changes nothing."""

    problem: Problem
    # With the warm-up as a number, and gaps allowed: a row of NaN ends each record.
    options: Options
    # Signals with no samples, for the first block's channels, names and shape.
    x: Signal
    y: Signal
    # Inputs then outputs. Rows from `length` on are free, and those before `n_summed` are context.
    buffer: Floats
    length: int = 0
    n_summed: int = 0
    # The samples in the current record.
    position: int = 0
    summed: Summed | None = None
    work: tuple[int | None, bool | str] = (None, False)

    @classmethod
    def start(cls, problem: Problem, options: Options, x: Signal, y: Signal) -> Self:
        if any(basis.is_automatic for basis in options.bases):
            raise ValueError(
                "partial_fit needs explicit poles, as in basis=Laguerre(8, pole=0.7). To choose "
                "them, fit a first stretch and pass that model's basis_."
            )
        if problem.needs_samples:
            raise ValueError(
                f"With penalty='auto', partial_fit takes up to {MAX_EXACT:,} terms, but this model "
                f"has {problem.layout.n_terms:,}. Use fit, which also reads from disk, a smaller "
                "model, or another penalty."
            )
        options = replace(options, warmup=options.warmup_for(options.bases), skip_missing=True)
        x, y = (replace(s, records=[np.empty((0, *s.records[0].shape[1:]))]) for s in (x, y))
        return cls(problem, options, x, y, np.empty((0, x.n_channels + y.n_channels)))

    def __reduce__(self) -> tuple[Any, ...]:
        trimmed = replace(self, buffer=self.buffer[: self.length].copy())
        return type(self), tuple(getattr(trimmed, field.name) for field in fields(self))

    def add(self, x: Any, y: Any, new_record: bool) -> Self:
        """The state after one more block, whose values have been checked."""
        state = self
        if new_record and self.position:
            gaps = (np.full((1, signal.n_channels), np.nan) for signal in (self.x, self.y))
            state = replace(self._append(*gaps), position=0)
        step = max(STRETCH * self.problem.n_folds, BUFFER_VALUES // self.buffer.shape[1])
        done = 0
        while done < len(x):
            end = done + max(1, step + state.n_summed - state.length)
            state, done = state._append(as_columns(x[done:end]), as_columns(y[done:end])), end
            if state.length - state.n_summed >= step:
                state = state._flush()
        return state

    @cached_property
    def fitted(self) -> PolynomialFit:
        """The fit of all the samples so far."""
        work, problem = Work(*self.work), self.problem
        with blas_threads(1):
            if self.summed is None:
                check_varies(Spread.of(self._fresh_inputs()), self.x)
                centred = problem.centres_x, problem.has_constant
                fit = problem.fit(Training.prepare(self._samples(), self.options, work, *centred))
                return replace(fit, setting=replace(fit.setting, **self._shape()))
            summed = self._sum_buffer(exact_units=True)
            sums, n_rows = summed.sums, sum(fold.n_rows for fold in summed.sums.folds)
            check_varies(sums.x, self.x)
            if sum(fold.n_rows > 0 for fold in sums.folds) < len(sums.folds):
                raise ValueError(f"Only {n_rows:,} rows are usable so far. Give partial_fit more.")
            warmup = self.options.warmup or 0
            setting = Setting(
                summed.front,
                summed.output_units,
                warmup,
                n_rows,
                sums.x.mean,
                sums.x.std,
                **self._shape(),
            )
            return problem.solve(sums, setting, work)

    def _shape(self) -> dict[str, Any]:
        return {"flat_output": self.y.is_flat, "input_names": self.x.channel_names}

    def _append(self, x: Floats, y: Floats) -> Self:
        buffer, end = self.buffer, self.length + len(x)
        if end > len(buffer):
            buffer = np.empty((max(end, 2 * self.length), buffer.shape[1]))
            buffer[: self.length] = self.buffer[: self.length]
        buffer[self.length : end, : x.shape[1]], buffer[self.length : end, x.shape[1] :] = x, y
        return replace(self, buffer=buffer, length=end, position=self.position + len(x))

    def _samples(self) -> Samples:
        x, y = np.hsplit(self.buffer[: self.length], [self.x.n_channels])
        return Samples(as_signal("x", x), as_signal("y", y))

    def _fresh_inputs(self) -> Floats:
        x = self.buffer[self.n_summed : self.length, : self.x.n_channels]
        return x[~np.isnan(x).any(axis=1)]

    def _flush(self) -> Self:
        with blas_threads(1):
            summed = self._sum_buffer(exact_units=False)
        kept = min(self.length, max(summed.front.filters.depth, self.options.warmup or 0))
        context = self.buffer[self.length - kept : self.length].copy()
        context[:, self.x.n_channels :] = np.nan
        return replace(self, buffer=context, length=kept, n_summed=kept, summed=summed)

    def _sum_buffer(self, exact_units: bool) -> Summed:
        """Adds the buffer to the sums, first changing their units if the signals have drifted."""
        problem, options, old, work = self.problem, self.options, self.summed, Work(*self.work)
        samples = self._samples()
        found = survey(samples, True, work) if self.length else None
        x = Spread.of(self._fresh_inputs())
        y = found.y if found else Spread.of(np.empty((0, self.y.n_channels)))
        x, y = (x, y) if old is None else (old.sums.x + x, old.sums.y + y)
        units = (
            standard_units("x", x, problem.centres_x),
            standard_units("y", y, problem.has_constant),
        )
        if (
            old
            and not exact_units
            and all(map(_is_near, units, (old.front.units, old.output_units)))
        ):
            units = old.front.units, old.output_units
        front = Front(options.bases, options.delays, units[0], x.mean * (not options.from_rest))

        size = 1 + problem.layout.n_terms + self.y.n_channels
        if old is None:
            folds = [Statistics(np.zeros((size, size)), self.y.n_channels)] * problem.n_folds
        else:
            folds = _convert(old, front, units[1], problem.layout)
        runs = found.usable(samples, options.warmup or 0) if found else rows.as_runs([])
        if found and len(runs):
            dealt = _deal(runs, sum(fold.n_rows for fold in folds), len(folds))
            training = Training(samples, found, options, front, units[1], work)
            new = dict(
                zip(
                    dealt,
                    gather_statistics(training, problem.layout, list(dealt.values())),
                    strict=True,
                )
            )
            folds = [fold + new[i] if i in new else fold for i, fold in enumerate(folds)]
        return Summed(Sums(folds, x, y), front, units[1])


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


def _convert(old: Summed, front: Front, output_units: Units, layout: Layout) -> list[Statistics]:
    """The sums in new units: each new term is a polynomial in the old basis outputs."""
    if front.units is old.front.units:
        return old.sums.folds
    gains, offset = old.front.scales / front.scales, front.steady(old.front.units.centre)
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
    return [
        Statistics(change @ (change @ fold.matrix).T, fold.n_outputs) for fold in old.sums.folds
    ]
