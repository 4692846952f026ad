"""The first look at a recording: its delays, its flaws, and the study to compare models on."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from volterrakit.analysis.identification.families import OUTPUTS, kind_of_output
from volterrakit.analysis.identification.findings import Slip, find_slip, inputs_fed_back, past_gain
from volterrakit.analysis.identification.validation_data import (
    LEAST_PHASES,
    Repeats,
    ValidationData,
)
from volterrakit.base.arguments import Floats, is_auto
from volterrakit.base.work import Work
from volterrakit.bases.recursive import Laguerre, Unchosen
from volterrakit.estimators.estimator import fit_samples
from volterrakit.estimators.regressor import VolterraRegressor
from volterrakit.fitting.basis_search import MARGINS, BasisConstraints
from volterrakit.fitting.delays import choose_delays
from volterrakit.fitting.glitches import without_suspects
from volterrakit.fitting.options import Options
from volterrakit.fitting.preparation import find_glitches
from volterrakit.fitting.training import check_varies
from volterrakit.signals.activity import Activity
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import scan_samples
from volterrakit.system.filters import check_delays
from volterrakit.system.system import System

# An output that leads is taken to start this much sooner than it was found to.
LEAD_MARGIN = 2
# A lead is no feedback if it leaves this little unexplained, or if the input foretells the output
# this much less than the other way round.
WELL_EXPLAINED, ONE_WAY = 0.05, 0.25
LEAST_ROWS = 50


@dataclass(frozen=True, eq=False)
class Inspection:
    study: ValidationData
    # "real", "spikes", "counts" or "complex"
    output: str
    # What every model is given. Each finds the rest of its dead time by itself.
    delays: tuple[int, ...]
    repeats: Repeats | None
    slip: Slip | None
    fed_back: list[int]

    @classmethod
    def of(
        cls,
        samples: Samples,
        output: str,
        delay: Any,
        skip: bool,
        n_rows: int,
        share: float,
        tail: Runs | None,
        work: Work,
    ) -> Self:
        """`share` of the study is held out, or else the recording's `tail`."""
        assert samples.y is not None
        scan = scan_samples(samples, skip, work)
        none = (0,) * samples.n_inputs
        check_varies(scan.x, samples.x.signal.channel_names)
        if tail is None and scan.y.count < LEAST_ROWS:
            raise ValueError(
                f"To compare models takes at least {LEAST_ROWS} samples, but there are "
                f"{scan.y.count}."
            )
        if not scan.y.std.all():
            raise ValueError(
                f"{'y' if samples.n_outputs == 1 else 'A column of y'} is constant, so there is "
                "nothing to explain."
            )
        options = Options(
            (Unchosen(),) * len(none), none, None, False, skip, "drop", baseline="auto"
        )
        if is_auto(delay):
            found = choose_delays(samples, options, work)
            delays = tuple(map(_with_margin, found))
        else:
            found = delays = check_delays(delay, len(none))
        calm, calm_scan = without_suspects(samples, scan, work)
        study = ValidationData.of(
            samples,
            Activity.of_samples(calm, calm_scan.x, work),
            n_rows,
            max(found, key=abs),
            tail,
            work,
        )
        output = kind_of_output(study.y) if output == "auto" else output

        study = _without_glitches(study, delays, work) if output not in OUTPUTS else study
        repeats = Repeats.of(study)
        slip = find_slip(calm, min(found, key=abs), work)
        fed_back = [] if repeats else _fed_back(study, delays, work)
        if fed_back and is_auto(delay):
            delays = tuple(max(0, delay) for delay in delays)
        if repeats and repeats.n_phases >= LEAST_PHASES and share:
            study = repeats.within(study, share, averages=output not in OUTPUTS)
        elif tail is None:
            study = study.holding_stretches(share)
        return cls(study, output, delays, repeats, slip, fed_back)

    def confirmed(self, best: System) -> Self:
        """With only the feedback that the best model's errors still show.

        A linear model's errors hold the system's distortion, and that can foretell an input which
        is not Gaussian, such as music.
        """
        if not self.fed_back or best.lookahead:
            return self
        found = inputs_fed_back(self.study, _residuals(self.study, best))
        return replace(self, fed_back=[index for index in self.fed_back if index in found])

    @property
    def is_within_repeats(self) -> bool:
        return bool(
            self.repeats and self.repeats.n_phases >= LEAST_PHASES and self.study.is_held.any()
        )


def _with_margin(delay: int) -> int:
    """A model finds a short dead time by itself, and the rest of a long one."""
    return delay - LEAD_MARGIN if delay < 0 else (delay - MARGINS[-1]) * (delay > 2 * MARGINS[-1])


def _without_glitches(study: ValidationData, delays: tuple[int, ...], work: Work) -> ValidationData:
    """One that was held out would own every model's score."""
    bases = (Laguerre([8, max(1, 4 // len(delays))]),) * len(delays)
    options = Options(bases, delays, None, False, True, "drop", baseline="auto").delayed(delays)
    options = replace(options, is_complex=study.is_complex)
    samples = study.samples().looking_ahead(options.lookahead)
    scan = scan_samples(samples, True, work)
    constraints = BasisConstraints(2, 2, is_rough=True)
    events = find_glitches(samples, scan, options, constraints, work)[0]
    both = np.hstack([study.x, study.y])
    for event in events:
        timeline = samples.x if event.channel < len(delays) else samples.y
        assert timeline is not None
        record, index = timeline.locator.locate(event.start)
        first = study.records[record, 0] + index
        both[first : first + event.end - event.start, event.channel] = np.nan
    x, y = map(np.ascontiguousarray, np.hsplit(both, [len(delays)]))
    return replace(study, x=x, y=y)


def _residuals(study: ValidationData, system: System) -> Floats:
    return np.where(study.settled([system])[:, None], study.losses(system).residuals(), np.nan)


def _fed_back(study: ValidationData, delays: tuple[int, ...], work: Work) -> list[int]:
    """An output that was recorded early also foretells the input, and must be told apart."""

    def fitted(order: int, own: tuple[int, ...]) -> VolterraRegressor:
        basis = Laguerre([12, max(2, 6 // len(own))][:order])
        model = VolterraRegressor(
            order, basis=basis, delay=list(own), missing="skip", n_jobs=work.threads, progress=False
        )
        with warnings.catch_warnings(action="ignore"):
            fit_samples(model, study.samples())
        return model

    try:
        causal = fitted(1, tuple(max(0, delay) for delay in delays)).system_
    except ValueError:
        # Too few rows are left to tell.
        return []
    inputs = inputs_fed_back(study, _residuals(study, causal))
    y = study.y[:, 0]
    if not any(delays[index] < 0 for index in inputs):
        return inputs
    if max(output.nmse or 0 for output in fitted(2, delays).system_.outputs) < WELL_EXPLAINED:
        return []
    return [
        index
        for index in inputs
        if delays[index] >= 0
        or past_gain(y, study.x[:, index])[0] > ONE_WAY * past_gain(study.x[:, index], y)[0]
    ]
