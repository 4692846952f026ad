"""Telling a glitch from a large sample that is real, by a pilot that was fitted without either."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from volterrakit import _core
from volterrakit.base.arguments import Floats
from volterrakit.fitting.offsets import subtract_levels
from volterrakit.fitting.outliers import FAR, MAX_ANSWER, Event, Suspects, without_events
from volterrakit.fitting.pilot import Pilot
from volterrakit.fitting.training import Training
from volterrakit.signals import runs as rows
from volterrakit.signals.samples import Samples
from volterrakit.signals.units import inner_outputs
from volterrakit.system.polynomial import Polynomial

# In standard deviations of the pilot's error: what is beyond doubt.
CERTAIN = 5.0
# In spreads: more than an ordinary sample beside a glitch would reach.
UNUSUAL = 1.5
# So many events are also judged together, since each alone may be lost in the noise.
LEAST_POOL = 3


class GlitchCheck:
    def __init__(
        self,
        suspects: Suspects,
        samples: Samples,
        training: Training,
        pilot: Pilot,
        readouts: Sequence[Polynomial],
    ) -> None:
        """`samples` still hold the suspects, and `training` does not."""
        self.suspects, self.filters, self.units = suspects, training.filters, training.output_units
        self.n_inputs, self.events = (
            samples.n_inputs,
            [e for e in suspects.events if not e.is_absurd],
        )
        self.predictor = _core.Predictor(
            self.filters.compiled, [(each.compile(), 0.0, 1.0) for each in readouts]
        )
        residuals = pilot.residuals(self.filters, readouts)
        self.noise = np.mean(pilot.centred(residuals) ** 2, axis=0) + 1e-12
        predicted = inner_outputs(pilot.sample, self.units) - residuals
        self.usual_range = np.quantile(predicted, [0.015, 0.985], axis=0)
        self.usual_v = self.filters.collect(pilot.sample)

        # The rows in which the output may answer each event.
        bare = self.filters.without_dead_time()
        self.length = max(bare.delays) + min(bare.n_lags, MAX_ANSWER)
        spans = sorted(
            (e.start, min(e.start + self.length, int(samples.known[-1, 1]))) for e in self.events
        )
        absurd = [event for event in suspects.events if event.is_absurd]
        cleaned = subtract_levels(
            replace(training, samples=without_events(samples, absurd))
        ).samples
        self.near = cleaned.stretches(rows.merge(np.array(spans)), self.length, training.work)
        self.y = (self.near.y - self.units.centre) / self.units.scale
        self.latest = np.maximum.accumulate(self.near.origins)

    def glitches(self) -> list[Event]:
        inputs = [event for event in self.events if event.channel < self.n_inputs]
        outputs = [event for event in self.events if event.channel >= self.n_inputs]
        false = self._false_inputs(inputs, outputs) if inputs else []
        causes = np.array([event.start for event in inputs if event not in false])
        orphans = [
            e for e in outputs if not np.any((causes <= e.start) & (e.start < causes + self.length))
        ]
        return false + self._false_outputs(orphans, self._with(false, 0.0))

    def _place(self, event: Event, length: int | None = None) -> slice:
        first = int(self.latest.searchsorted(event.start))
        return slice(first, first + (length or event.end - event.start))

    def _with(self, events: Sequence[Event], spreads: float) -> Floats:
        """The inputs, with these events at so many spreads from the median."""
        x, suspects = self.near.x.copy(), self.suspects
        for event in events:
            x[self._place(event), event.channel] = (
                suspects.medians[event.channel] + spreads * suspects.spreads[event.channel]
            )
        return x

    def _predict(self, x: Floats) -> Floats:
        out = np.empty(self.y.shape)
        self.predictor.predict(x, out, 1)
        return out

    def _false_inputs(self, events: list[Event], outputs: list[Event]) -> list[Event]:
        """Those after which the output does nothing that an ordinary sample could not cause."""
        calm, given = self._predict(self._with(events, 0.0)), self._predict(self.near.x)
        # A glitch may strike an output too, which is then no answer unless the pilot expects it.
        y = self.y.copy()
        for event in outputs:
            own = self._place(event), event.channel - self.n_inputs
            y[own] = np.where(
                abs(y[own] - given[own]) < abs(y[own] - calm[own]) * 0.75, y[own], np.nan
            )

        def windows(errors: Floats) -> Floats:
            padded = np.pad(np.nan_to_num(errors / np.sqrt(self.noise)), [(0, self.length), (0, 0)])
            return np.array([padded[self._place(event, self.length)] for event in events])

        def energy(errors: Floats) -> Floats:
            with np.errstate(over="ignore"):
                return np.sum(errors**2, axis=-2)

        ordinary = np.max(
            [energy(windows(self._predict(self._with(events, s)) - calm)) for s in (-2, 2)], axis=0
        )
        answers = energy(windows(y - calm))
        is_real = np.any(answers > ordinary + 2 * self.length + CERTAIN**2, axis=1)
        kinds, raw = (
            np.array([(event.channel, event.peak > 0) for event in events]),
            windows(self.y - calm),
        )
        for kind in np.unique(kinds, axis=0):
            if (count := np.sum(alike := (kinds == kind).all(axis=1))) >= LEAST_POOL:
                luck = (2 * self.length + CERTAIN**2) / count
                is_real |= alike & np.any(
                    energy(np.median(raw[alike], axis=0)) > np.median(ordinary[alike], 0) + 2 * luck
                )
        is_refuted = np.any(energy(windows(y - given)) > answers + CERTAIN**2, axis=1)
        return [event for event, false in zip(events, is_refuted & ~is_real, strict=True) if false]

    def _false_outputs(self, events: list[Event], x: Floats) -> list[Event]:
        """Those that the input gives no sign of, or that dwarf all that it does give."""
        if not events:
            return []
        places, outputs = np.array(
            [(self._place(e).start, e.channel - self.n_inputs) for e in events]
        ).T
        predicted, peaks = (
            self._predict(x)[places, outputs],
            np.array([abs(e.peak) for e in events]),
        )
        is_missed = abs(self.y[places, outputs] - predicted) > np.maximum(
            peaks / self.units.scale[outputs] / 2, CERTAIN * np.sqrt(self.noise[outputs])
        )
        low, high = self.usual_range[:, outputs]
        is_expected = (predicted < low) | (predicted > high)
        # A response that the pilot cannot follow still rises or fades by degrees.
        channels, last = self.n_inputs + outputs, len(self.y) - 1
        for beside in (places - 1, np.minimum([self._place(e).stop for e in events], last)):
            distances = abs(self.near.y[beside, outputs] - self.suspects.medians[channels])
            is_expected |= distances > UNUSUAL * self.suspects.spreads[channels]
        known = np.unique(places[np.isfinite(predicted)])
        if len(known) >= LEAST_POOL:
            # Rare events that the pilot has never seen still follow inputs that are alike.
            v = self.filters.collect(replace(self.near, x=x, runs=rows.singles(known)))
            own, usual = (np.hstack([each, each**2]) for each in (v, self.usual_v))
            is_expected |= np.any(
                abs(own.mean(0) - usual.mean(0)) * np.sqrt(len(v)) > CERTAIN * usual.std(0)
            )
        sizes = peaks / self.suspects.spreads[channels]
        second = np.sort(np.r_[FAR, sizes[is_expected]])[-2:][0]
        return [
            event
            for event, false in zip(
                events, is_missed & (~is_expected | (sizes > 4 * second)), strict=True
            )
            if false
        ]
