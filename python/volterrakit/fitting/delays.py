"""`delay="auto"`: how late, or how early, an output follows each input.

The cross-correlation shows roughly where the response starts. Pilots then try a few delays up to
that lag, since a response is well under way before it stands out from the noise.
"""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from volterrakit.base.arguments import is_auto
from volterrakit.base.caching import cached
from volterrakit.base.work import Work
from volterrakit.bases.basis import Basis
from volterrakit.bases.recursive import Laguerre
from volterrakit.fitting.basis_search import MARGINS
from volterrakit.fitting.default_basis import N_SEPARATE_POLES, TRIAL
from volterrakit.fitting.feedback import fed_back_in
from volterrakit.fitting.glitches import without_suspects
from volterrakit.fitting.noise import CRITICAL_DEVIANCE, adjusted_deviance
from volterrakit.fitting.onset import signed_onsets
from volterrakit.fitting.options import Options, SpikeOutput
from volterrakit.fitting.pilot import Pilot
from volterrakit.fitting.poles import coarse_real, slowest_pole
from volterrakit.fitting.ridge import RidgeFit
from volterrakit.fitting.training import Training
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import scan_samples
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout

# The rows that pilots leave for their filters to settle, past the longest delay.
SETTLING = 100
# A given basis is tried as it is, if it has no more functions than this.
MOST_FUNCTIONS = 100
# An output that leads its input is unusual, so a lead must lower the log of the error by this.
LEAD_GAIN = 0.02
# Another delay swaps a dozen terms for others, which can gain this much deviance by chance.
SWAP_GAIN = 3 * CRITICAL_DEVIANCE

Delays = tuple[int, ...]


def aligned(
    model: Any,
    samples: Samples,
    work: Work,
    is_plain: bool = False,
    spikes: SpikeOutput | None = None,
) -> tuple[Samples, Options]:
    """A model's checked settings, with its delays found, and the samples laid out to suit them."""
    finds_delays = is_auto(model.delay)
    options = Options.of(model, samples.n_inputs, is_plain, 0 if finds_delays else None, spikes)
    if finds_delays:
        options = options.delayed(choose_delays(samples, options, work))
    return samples.looking_ahead(options.lookahead), options


def choose_delays(
    samples: Samples, options: Options, work: Work, only_leads: bool = False
) -> Delays:
    """The latest delays that cut nothing off.

    `only_leads` is for a model that finds its own dead time: it gets none above 0.
    """
    none = (0,) * samples.n_inputs
    plain = replace(options, warmup=None, from_rest=False)

    def training_at(delays: Delays) -> Training:
        delayed = plain.delayed(delays)
        moved = samples.looking_ahead(delayed.lookahead)
        scan = scan_samples(moved, delayed.skip_missing, work)
        return Training.of(*without_suspects(moved, scan, work), delayed, work)

    given = training_at(none)
    leads, lags = np.transpose(signed_onsets(given))
    if leads.any() and not samples.x.signal.is_complex and fed_back_in(given, or_curved=True):
        # The output then foretells the input without being early, which also hides any dead time.
        return none
    if not (leads.any() or (lags.any() and not only_leads)):
        return none
    ahead = MARGINS[-1] - int(leads.min()) if leads.any() else 0
    try:
        trials = _Trials(training_at((-ahead,) * len(none)), int(lags.max()))
    except ValueError:
        # Gaps or silence leave too few rows to tell delays apart.
        return none
    late = [(lags - margin).clip(0) for margin in MARGINS]
    best = trials.first_best([*late, np.array(none)])
    if leads.any():
        early = trials.first_best([np.where(leads, leads - m, best) for m in MARGINS])
        best = early if trials.beats(early, best, LEAD_GAIN) else best
    for index in range(len(best) if 1 < len(best) <= N_SEPARATE_POLES else 0):
        onset = leads[index] if best[index] < 0 else lags[index]
        near = sorted((*(onset - np.array(MARGINS)), 0), reverse=True)
        allowed = [delay for delay in near if delay >= 0 or best[index] < 0]
        best = trials.first_best([np.r_[best[:index], d, best[index + 1 :]] for d in allowed])
    return tuple(min(delay, 0) for delay in best) if only_leads else best


class _Trials:
    """Pilots of order 2 at any delays, all on the same rows."""

    def __init__(self, training: Training, longest: int) -> None:
        self.training = training
        self.fit = cached(self._fit)
        bases = training.filters.bases
        self.is_given = all(not b.is_automatic and b.size <= MOST_FUNCTIONS for b in bases)
        settling = max(basis.reach for basis in bases) if self.is_given else SETTLING
        lags = training.options.lookahead + longest
        warmup = lags + min(settling, training.warmup_cap // 2)
        fixed = replace(training, options=replace(training.options, warmup=warmup))
        pilot = Pilot.of(fixed, warmup, lags + 10 * settling)
        self.pilot = pilot.only_outputs(slice(None, None, -(-training.samples.n_outputs // 3)))

    def first_best(self, candidates: list[Any]) -> Delays:
        listed = [tuple(map(int, delays)) for delays in candidates]
        best = min(listed, key=lambda delays: self.fit(delays)[0].error)
        return next(delays for delays in listed if not self.beats(best, delays))

    def beats(self, delays: Delays, other: Delays, least: float = 0.0) -> bool:
        gain = self.fit(other)[0].error - self.fit(delays)[0].error
        n_rows = self.pilot.n_rows
        if not gain > max(least, SWAP_GAIN / n_rows):
            return False
        noises, other_noises = (self.pilot.noises(*self.fit(d)) for d in (delays, other))
        pairs = zip(noises, other_noises, strict=True)
        deviance = max(adjusted_deviance(gain * n_rows, *pair, n_rows) for pair in pairs)
        return deviance > CRITICAL_DEVIANCE

    def _fit(self, delays: Delays) -> tuple[RidgeFit, InputFilters]:
        moved = tuple(delay + self.training.options.lookahead for delay in delays)

        @cache
        def at(pole: complex) -> tuple[RidgeFit, InputFilters]:
            bases: tuple[Basis, ...] = (Laguerre(TRIAL[0], pole.real),) * len(delays)
            bases = self.training.filters.bases if self.is_given else bases
            filters = replace(self.training.filters, bases=bases, delays=moved)
            second = tuple(min(width, max(2, TRIAL[1] // len(bases))) for width in filters.widths)
            layout = TermLayout(tuple(filters.widths), (tuple(filters.widths), second))
            return self.pilot.fit(filters, layout), filters

        slowest = 0.0 if self.is_given else slowest_pole(self.training)
        return at(coarse_real(lambda pole: at(pole)[0].error, slowest))
