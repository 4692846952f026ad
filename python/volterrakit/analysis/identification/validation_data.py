"""The part of a recording, in memory, on which models are compared.

Held-out repeats of an input prove nothing, so models are then validated within one repeat.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.feedback import standardised
from volterrakit.fitting.level_search import DRIFT_DEGREES
from volterrakit.fitting.levels import Levels
from volterrakit.signals import runs as rows
from volterrakit.signals.activity import Activity
from volterrakit.signals.arrays import Signal
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples, Weights
from volterrakit.state_space.batch import START_ROWS
from volterrakit.system.forecast import Forecaster
from volterrakit.system.scores import Measure
from volterrakit.system.system import System

# Two repeats differ by less than this share of their power.
ALIKE = 0.01
# With fewer distinct samples than this, none can be spared for validation.
LEAST_PHASES = 40
# An averaged period is preceded by this many copies of its input.
N_BEFORE = 3
# A long recording is represented by this many stretches, each after this much more input.
N_STRETCHES, RUN_IN = 4, 1000
# One stretch is held out for so many rows, within these limits on their number.
ROWS_EACH, LEAST_HELD, MOST_HELD = 1000, 4, 20

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class ValidationData:
    """Records end to end, with a row of NaN between them. Outputs not to be used are NaN."""

    x: Floats
    y: Floats
    records: Runs
    # Each row's place on the recording's timeline, and whether it is held out.
    origins: NDArray[np.int64]
    is_held: Mask
    # The recording, for its names and shapes.
    source: Samples
    # In a closed loop, models are compared on their forecasts one step ahead.
    is_one_step: bool = False

    @classmethod
    def of(
        cls,
        samples: Samples,
        activity: Activity,
        n_rows: int,
        delay: int,
        tail: Runs | None,
        work: Work,
    ) -> Self:
        """About `n_rows` rows that share the input's energy, and as many of a held-out `tail`."""
        spans = rows.as_runs(samples.x.records)
        tail = spans[:0] if tail is None else tail
        parts = [rows.subtract(spans, tail), tail] if len(tail) else [spans]
        runs = np.vstack([activity.spread(part, n_rows, N_STRETCHES) for part in parts])
        owners = spans[spans[:, 1].searchsorted(runs[:, 0], "right")]
        margin = abs(delay) + RUN_IN
        kept = np.add(runs, [-margin, max(0, -delay)]).clip(owners[:, :1], owners[:, 1:])
        sample = samples.stretches(rows.merge(kept), 0, work)
        is_held = sample.origins >= (tail[0, 0] if len(tail) else np.inf)
        return cls(sample.x, sample.y, sample.runs, sample.origins, is_held, samples)

    @cached_property
    def is_known(self) -> Mask:
        return ~np.isnan(self.y + self.x.sum(axis=1, keepdims=True)).any(axis=1)

    @cached_property
    def segments(self) -> Runs:
        """The stretches of input with no break."""
        return rows.from_mask(~np.isnan(self.x.sum(axis=1)))

    def samples(self, is_used: Mask | None = None, y: Floats | None = None) -> Samples:
        """For a fit. Outputs that are left out still serve as a spike history."""
        assert self.source.y is not None
        inputs = self._signal(self.source.x.signal, self.x)
        outputs = self._signal(self.source.y.signal, self.y if y is None else y)
        if is_used is None or is_used.all():
            return Samples(inputs, outputs)
        weights = replace(outputs, records=self._by_record(is_used))
        return Samples(inputs, outputs, weights=Weights(weights, 1.0, True))

    def _signal(self, like: Signal, values: Floats) -> Signal:
        records = self._by_record(values[:, 0] if like.is_flat else values)
        return like.with_records(records, len(records) > 1)

    def _by_record(self, values: np.ndarray) -> list[np.ndarray]:
        return [values[start:end] for start, end in self.records]

    @property
    def is_complex(self) -> bool:
        return self.source.x.signal.is_complex

    def simulated(self, system: System, from_rest: bool = False) -> Floats:
        """A system with a state starts from the first outputs that are not held out."""
        if self.is_one_step:
            return self._forecast(system)
        given = np.where(self.is_held[:, None], np.nan, self.y)
        heads = None if from_rest else [record[:START_ROWS] for record in self._by_record(given)]
        x = self.source.x.signal.with_records(self._by_record(self.x), True)
        spikes = self._by_record(self.y)
        parts = system.predict(x, skip_missing=True, spikes=spikes, initial_output=heads)
        y_hat = np.full(self.y.shape, np.nan)
        joined = np.concatenate(parts).view(float)
        y_hat[rows.indices(self.records)] = joined.reshape(-1, self.y.shape[1])
        return y_hat

    def _forecast(self, system: Any) -> Floats:
        forecaster = Forecaster(system, 1, False, True)
        after = np.tile(system.rest, (system.lookahead, 1))
        y_hat = np.full(self.y.shape, np.nan)
        for start, end in self.records:
            forecaster.reset()
            x = np.vstack([self.x[start:end], after])
            y_hat[start:end] = forecaster.advance(x, self.y[start:end])[len(after) :]
        return y_hat

    def predicted(self, system: System) -> tuple[Floats, Floats]:
        """The prediction, and the model's levels as the rows in its fit show them."""
        y_hat = self.simulated(system)
        if (
            self.is_one_step
            or system.link
            or not (system.had_drift or system.baselines is not None)
        ):
            return y_hat, np.zeros(self.y.shape)
        if system.had_drift:
            levels = Levels(rows.as_runs(self.source.x.records), DRIFT_DEGREES[-1])
            times = self.origins
        else:
            levels = Levels(self.records, 0)
            times = np.arange(len(self.y))
        # A record that is held out whole gets the level that suits it, as in `score`.
        is_settled = self.settled([system])
        owners = levels.functions(times)[0]
        is_in_fitted_record = np.isin(owners, owners[is_settled & ~self.is_held])
        used = is_settled & ~(self.is_held & is_in_fitted_record)
        coefs = levels.sums(times[used], (self.y - y_hat)[used]).solve(len(levels.records))
        return y_hat, replace(levels, coefs=coefs).at(times)

    def settled(self, systems: Sequence[System]) -> Mask:
        """The rows with an output that lie past every system's warm-up, and have all its input."""
        warmup = max(system.warmup for system in systems)
        lookahead = max(system.lookahead for system in systems)
        is_settled = np.zeros(len(self.x), bool)
        settled = rows.as_runs(self.segments + np.array([warmup, -lookahead]))
        is_settled[rows.indices(settled)] = True
        return is_settled & self.is_known

    def losses(self, system: System) -> "Losses":
        y_hat, levels = self.predicted(system)
        return Losses(system.measure.observed(self.y - levels), y_hat, system.measure)


@dataclass(frozen=True, eq=False)
class Losses:
    """A model's prediction of each row, beside the output less its levels."""

    y: Floats
    y_hat: Floats
    measure: Measure

    def at(self, is_used: Mask, against: Self | None = None, is_constant: bool = False) -> Floats:
        """Each row's loss over the mean loss of a constant, averaged over the outputs.

        Models differ in the levels that they take out, so `against` gives several one constant.
        """
        if is_constant:
            losses = self.of_constant(is_used)
        else:
            losses = self.measure.losses(self.y[is_used], self.y_hat[is_used])
        whole = (against or self).of_constant(is_used).mean(axis=0)
        return np.mean(losses / (whole + 1e-300), axis=1)

    def of_constant(self, is_used: Mask) -> Floats:
        y = self.y[is_used]
        return self.measure.losses(y, self.measure.best_constant(y))

    def rms(self, is_used: Mask) -> list[float]:
        squares = np.mean(self.residuals()[is_used] ** 2, axis=0)
        return np.sqrt(self.measure.by_output(squares)).tolist()

    def residuals(self) -> Floats:
        return self.y - self.y_hat


def activity_of(x: Floats) -> Activity:
    return Activity.of_rows(np.nan_to_num(standardised(x)))


def held_stretches(x: Floats, is_known: Mask, share: float) -> Mask:
    """They lie evenly in the input's energy, so that sweeps and bursts are in both parts."""
    runs = rows.from_mask(is_known)
    count = int(np.clip(rows.count(runs) // ROWS_EACH, LEAST_HELD, MOST_HELD))
    edges = np.add.outer(np.arange(count) + 0.6 * (1 - share), [0, share]) / count
    ranks = activity_of(x).ranks(runs, edges.ravel())
    is_held = np.zeros(len(x), bool)
    is_held[rows.indices(rows.select(runs, rows.merge(rows.as_runs(ranks))))] = True
    return is_held


@dataclass(frozen=True, eq=False)
class Repeats:
    """Rows with the same phase have the same input, and the same input before them."""

    phases: NDArray[np.int64]
    # For each distinct record: its first phase, its number of phases, and whether those are a
    # period.
    cycles: list[tuple[int, int, bool]]

    @classmethod
    def of(cls, data: ValidationData) -> Self | None:
        phases = np.full(len(data.x), -1)
        cycles = []
        count = 0
        scaled = standardised(data.x)
        # Records with the same length and the same signs at a few places are compared in full.
        seen: dict[bytes, tuple[Floats, int]] = {}
        for start, end in data.records.tolist():
            x = np.nan_to_num(scaled[start:end])
            period = _period(x)
            key = np.r_[len(x), x[:: 1 + len(x) // 16].ravel() > 0].tobytes()
            earlier, first = seen.get(key, (None, count))
            if earlier is None or np.sum((x - earlier) ** 2) > ALIKE * np.sum(x**2 + earlier**2):
                seen[key] = (x, count)
                first = count
                cycles.append((count, period or len(x), bool(period)))
                count += period or len(x)
            phases[start:end] = first + np.arange(len(x)) % (period or len(x))
        return cls(phases, cycles) if 1.9 * count <= rows.count(data.records) else None

    @property
    def n_phases(self) -> int:
        return int(self.phases.max()) + 1

    def within(self, data: ValidationData, share: float, averages: bool) -> ValidationData:
        """The data with the same phases held out of every repeat, or with the repeats averaged."""
        x = self._means(data.x, self.phases >= 0)
        is_held = held_stretches(x, np.isfinite(x.sum(axis=1)), share)
        if not averages:
            return replace(data, is_held=is_held[self.phases] & data.is_known)
        # The first period holds the transient.
        is_steady = data.is_known.copy()
        sizes = {first: size for first, size, is_period in self.cycles if is_period}
        for start, end in data.records.tolist():
            transient = min(sizes.get(self.phases[start], 0), (end - start) // 2)
            is_steady[start : start + transient] = False
        y = self._means(data.y, is_steady)
        parts = []
        for first, size, is_period in self.cycles:
            copies = np.tile(first + np.arange(size), 1 + N_BEFORE if is_period else 1)
            is_last = np.arange(len(copies)) >= len(copies) - size
            parts += [np.column_stack([copies, is_last]), np.array([[-1, 0]])]
        phases, is_last = np.concatenate(parts[:-1]).T
        return ValidationData(
            np.where(phases[:, None] >= 0, x[phases], np.nan),
            np.where(is_last[:, None], y[phases], np.nan),
            rows.from_mask(phases >= 0),
            np.arange(len(phases)),
            is_held[phases] & (is_last > 0),
            data.source,
        )

    def _means(self, values: Floats, is_used: Mask) -> Floats:
        used = is_used & np.isfinite(values).all(axis=1)
        counts = np.bincount(self.phases[used], minlength=self.n_phases)
        sums = [np.bincount(self.phases[used], column, self.n_phases) for column in values[used].T]
        return np.transpose(sums / np.where(counts, counts, np.nan))


def _period(x: Floats) -> int:
    """The shortest lag at which the input is back to itself, having been far from it; or 0."""
    n = len(x)
    x = x - x.mean(axis=0)
    if n < 20:
        return 0
    length = next_fast_len(2 * n, real=True)
    lags = np.arange(n // 2 + 1)
    products = irfft(np.sum(abs(rfft(x, length, axis=0)) ** 2, axis=1), length)[lags]
    energies = np.r_[0, np.cumsum(np.sum(x**2, axis=1))]
    distances = 1 - 2 * products / (energies[n - lags] + energies[n] - energies[lags] + 1e-300)
    candidates = np.where(np.maximum.accumulate(distances) > 0.5, distances, np.inf)
    # A tone comes near itself long before its samples repeat.
    return int(np.argmax(candidates <= min(ALIKE, 2 * candidates.min() + 1e-9)))
