"""Deciding whether an output has levels, and estimating them."""

from dataclasses import replace
from functools import cache

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.warn import warn
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.noise import Noise
from volterrakit.fitting.pilot import Pilot
from volterrakit.fitting.ridge import ridge_fit
from volterrakit.fitting.sums import without_levels
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout

# The degrees of drift that are tried: a ramp, and a slow curve.
DRIFT_DEGREES = (1, 3)
# Levels must explain this much, and this much more for each parameter, in units of what the noise
# would give one parameter. They must also be this share of the error, to be worth a parameter.
LEAST_LEVEL_GAIN, GAIN_EACH, LEAST_SHARE = 25.0, 3.0, 0.01
# Drift is looked for only where records have this many rows.
DRIFT_ROWS = 200


def level_degrees(records: Runs, n_rows: int, may_drift: bool) -> list[int]:
    """The degrees of levels that `n_rows` rows of these records could show."""
    is_long = min(np.median(rows.lengths(records)), n_rows) >= DRIFT_ROWS
    constant = [0] if len(records) > 1 else []
    return [*constant, *DRIFT_DEGREES] if may_drift and is_long else constant


def choose_levels(
    pilot: Pilot, filters: InputFilters, layout: TermLayout, degrees: list[int], per_record: bool
) -> Levels | None:
    """The simplest levels beyond which a pilot's errors are no more than noise would leave."""
    assert pilot.levels is not None
    times = pilot.excerpt.times
    records = pilot.levels.records
    moments = pilot.moments(filters, layout)
    sums = pilot.level_sums(filters, layout, Levels(records, degrees[-1]))

    @cache
    def residuals(degree: int | None) -> Floats:
        """Of a fit beside those levels, but with them still in."""
        folds = moments
        if degree is not None:
            folds = without_levels(moments, [fold.up_to(degree) for fold in sums])
        return pilot.residuals(filters, ridge_fit(folds, layout, pilot.work).readouts)

    @cache
    def errors(degree: int | None, fitted: int | None) -> Floats:
        levels = None if degree is None else Levels(records, degree)
        return replace(pilot, levels=levels).centred(residuals(fitted))

    @cache
    def size(degree: int | None) -> int:
        return 0 if degree is None else sum(sums[1:], sums[0]).up_to(degree).n_parameters

    def pays(before: Floats, after: Floats, n_parameters: int, is_curved: bool = False) -> bool:
        for old, new in zip(before.T, after.T, strict=True):
            if new @ new < (1 - LEAST_SHARE) * (old @ old):
                noise = Noise.of(new, times)
                if exceeds_noise(old @ old, new @ new, noise, n_parameters, len(times), is_curved):
                    return True
        return False

    best: int | None = 0 if per_record and 0 in degrees else None
    # The fit beside the richest levels flatters any levels, so if it shows none there are none.
    richest = degrees[-1]
    rivals = [degree for degree in degrees if degree != best]
    n_more = size(rivals[0]) - size(best) if rivals else 0
    if rivals and pays(errors(best, richest), errors(richest, richest), n_more):
        for degree in (degree for degree in rivals if 4 * size(degree) < len(times)):
            n_more = size(degree) - size(best)
            if pays(errors(best, best), errors(degree, degree), n_more, degree > 1):
                best = degree
    return None if best is None else Levels(records, best)


def exceeds_noise(
    before: float,
    after: float,
    noise: Noise,
    n_parameters: int,
    n_rows: int,
    is_curved: bool = False,
) -> bool:
    """Whether levels with so many more parameters lower the squared error by more than chance."""
    power = max(noise.slow_power, noise.variance)
    critical_value = (LEAST_LEVEL_GAIN + GAIN_EACH * n_parameters) * power
    if is_curved and noise.variance:
        # A curve can follow a misfit's few slow swings, and so hides them from the noise model.
        critical_value *= max(1.0, noise.slow_power / noise.variance)
    return before - after > max(critical_value, LEAST_SHARE * before, 1e-12 * n_rows)


def warn_of_levels() -> None:
    warn(
        "The records have different resting levels, which this fit takes for the system's "
        "response. Use baseline='per_record', or baseline='shared' to accept that."
    )
