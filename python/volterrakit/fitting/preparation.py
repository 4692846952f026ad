"""From checked samples to what a trainer starts on: without glitches, with levels and a basis."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from volterrakit.base.warn import warn
from volterrakit.base.work import Work
from volterrakit.fitting.basis_search import BasisConstraints, BasisSearch
from volterrakit.fitting.default_basis import basis_for_windows, search_for
from volterrakit.fitting.folds import N_FOLDS
from volterrakit.fitting.glitches import (
    Event,
    GlitchCheck,
    find_suspects,
    input_rows,
    without_events,
)
from volterrakit.fitting.level_search import choose_levels, level_degrees, warn_of_levels
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.nuisance import estimate_levels
from volterrakit.fitting.options import Options
from volterrakit.fitting.spikes import in_spike_units, with_first_offsets
from volterrakit.fitting.training import Training
from volterrakit.signals.samples import Samples
from volterrakit.signals.scan import SampleScan, scan_samples

# The terms of the pilots that look for levels and glitches.
SMALL_PILOT_TERMS = 150
# With fewer rows than this there is no telling what is unusual.
LEAST_PILOT_ROWS = 30


def prepare_training(
    samples: Samples,
    options: Options,
    constraints: BasisConstraints,
    work: Work,
    centred: tuple[bool, bool] = (True, True),
) -> Training:
    """`centred` says whether the inputs, and the outputs, have their means taken out."""
    if not centred[1]:
        if options.baseline == "per_record":
            raise ValueError("baseline='per_record' needs constants, but fit_intercept is False.")
        options = replace(options, baseline="shared")
    scan = scan_samples(samples, options.skip_missing, work)
    glitches, judged = find_glitches(samples, scan, options, constraints, work, centred)
    if glitches and options.outliers == "warn":
        places = input_rows(glitches, samples.n_inputs, options.lookahead)
        record, index = samples.x.locator.locate(places[0])
        warn_of_glitches(len(places), index, record if samples.x.signal.is_list else None)
        glitches = []
        judged = None
    training = judged or _prepared(samples, scan, glitches, options, constraints, work, centred)[0]
    return with_first_offsets(training) if options.loss.has_link else training


def find_glitches(
    samples: Samples,
    scan: SampleScan,
    options: Options,
    constraints: BasisConstraints,
    work: Work,
    centred: tuple[bool, bool] = (True, True),
) -> tuple[list[Event], Training | None]:
    """The glitches; and the training without them, if judging them has made it already."""
    suspects = None if options.outliers == "keep" else find_suspects(samples, scan, work)
    if not suspects:
        return [], None
    if options.loss.has_link:
        # A high count is the response itself, which no pilot of the squared loss can judge.
        events = [e for e in suspects.events if e.channel < samples.n_inputs or e.is_absurd]
        suspects = replace(suspects, events=events)
    glitches = [event for event in suspects.events if event.is_absurd]
    training = None
    if len(glitches) < len(suspects.events):
        quiet = replace(options, baseline=options.baseline.replace("warn", "shared"))
        try:
            training, search = _prepared(
                samples, scan, suspects.events, quiet, constraints, work, centred, True
            )
        except ValueError:
            # The suspects' gaps leave nothing to fit, so they are what the recording is about.
            search = None
        if training and search:
            layout = search.layout(training.filters).trimmed(SMALL_PILOT_TERMS)
            readouts = search.pilot.fit(training.filters, layout).readouts
            squared = replace(training, levels=None if options.loss.has_link else training.levels)
            glitches += GlitchCheck(suspects, samples, squared, search.pilot, readouts).glitches()
    is_reusable = len(glitches) == len(suspects.events) and options.baseline != "warn"
    return glitches, training if is_reusable else None


def _prepared(
    samples: Samples,
    scan: SampleScan,
    events: Sequence[Event],
    options: Options,
    constraints: BasisConstraints,
    work: Work,
    centred: tuple[bool, bool],
    needs_pilot: bool = False,
) -> tuple[Training, BasisSearch | None]:
    if events:
        samples = without_events(samples, events)
        scan = scan_samples(samples, True, work)
    training = Training.of(samples, scan, options, work, *centred)
    if options.loss.has_link:
        training = in_spike_units(training)
    with work.stage("choosing the basis") as advance:
        if events:
            left_out = input_rows(events, samples.n_inputs, options.lookahead)
            training = replace(training, outliers=left_out)
        return _with_basis(training, constraints, advance, needs_pilot)


def _with_basis(
    training: Training,
    constraints: BasisConstraints,
    advance: Callable[[float], None],
    needs_pilot: bool,
) -> tuple[Training, BasisSearch | None]:
    """Also with its levels, since drift would mislead the choice of poles."""
    records = training.samples.x.records
    baseline = training.options.baseline
    is_automatic = any(basis.is_automatic for basis in training.filters.bases)
    may_drift = baseline != "warn" and not training.loss.has_link
    may_have_levels = baseline != "shared" and (len(records) > 1 or may_drift)
    if not is_automatic:
        is_long = training.n_rows >= (N_FOLDS if baseline == "per_record" else LEAST_PILOT_ROWS)
        if not (is_long and (may_have_levels or needs_pilot)):
            return training, None
    search = search_for(training, constraints, advance)
    levels = None
    degrees = level_degrees(records, search.pilot.n_rows, may_drift)
    if may_have_levels and degrees:
        # Slow functions could stand in for levels, so the pilot's are chosen with all levels out.
        search.set_levels(Levels(records, degrees[-1]))
        rough = search.rough()
        layout = search.layout(rough).trimmed(SMALL_PILOT_TERMS)
        levels = choose_levels(search.pilot, rough, layout, degrees, baseline == "per_record")
        search.set_levels(levels)
    if is_automatic and training.options.window:
        training = training.with_filters(basis_for_windows(training, constraints, advance))
    elif is_automatic:
        training = training.with_filters(search.best())
    if levels and baseline == "warn":
        warn_of_levels()
    elif levels and training.loss.has_link:
        # They are estimated along with any spike history.
        training = replace(training, levels=levels)
    elif levels:
        layout = search.layout(training.filters).trimmed(SMALL_PILOT_TERMS)
        readouts = search.pilot.fit(training.filters, layout).readouts
        training = replace(training, levels=estimate_levels(training, levels, readouts))
    return training, search


def warn_of_glitches(count: int, index: int, record: int | None) -> None:
    where = f"index {index}" if record is None else f"index {index} of record {record}"
    warn(
        f"{count:,} sample(s), the first at {where}, lie far outside the rest, and the "
        "system does not explain them. Use outliers='drop' to leave them out, or "
        "outliers='keep'."
    )
