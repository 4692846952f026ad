"""One call from a recording to its best model."""

import warnings
from dataclasses import replace
from itertools import chain
from typing import Any

from scipy.linalg import LinAlgWarning
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from volterrakit.analysis.identification import findings
from volterrakit.analysis.identification.comparison import EXACT, Entry, ModelComparison
from volterrakit.analysis.identification.families import (
    EFFORTS,
    OUTPUTS,
    Families,
    family_of,
    settled,
)
from volterrakit.analysis.identification.findings import Finding
from volterrakit.analysis.identification.inspection import Inspection
from volterrakit.analysis.identification.result import Candidate, Identification
from volterrakit.analysis.identification.verdict import Verdict, judge
from volterrakit.analysis.validation import inner, samples_in
from volterrakit.base.arguments import choice, number, seed_of, skips_missing
from volterrakit.base.work import Work, blas_threads
from volterrakit.estimators.estimator import fit_samples
from volterrakit.estimators.memory_polynomial import MemoryPolynomial
from volterrakit.fitting.options import COLD_START, WarmStart
from volterrakit.signals import runs as rows
from volterrakit.signals.baseband import is_complex
from volterrakit.signals.pairs import baseband_samples, open_samples
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples

N_FAMILIES = 7
# Feedback can bias a model only through the noise, so it voids nothing below this NMSE.
LITTLE_NOISE = 0.01
# A slip of the clocks voids the comparison if it causes this share of the error.
HARMFUL_SLIP = 0.1


def identify(
    x: Any,
    y: Any,
    *,
    effort: str = "normal",
    random_state: Any = 0,
    model: Any = None,
    output: str = "auto",
    delay: int | list[int] | str = "auto",
    holdout: float = 0.2,
    refit: bool = True,
    missing: str = "raise",
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> Identification:
    """Tries each family of models on a recording, and says whether the system is nonlinear.

    All are scored on the same held-out stretches. Within noise the simpler model wins, and one
    with error bars wins a tie.

    Parameters
    ----------
    x, y
        As in `Model.fit`. Complex signals get a `MemoryPolynomial`.
    effort : "quick", "normal" or "thorough"
        Amounts of work and not of time, so results repeat.
    model : an unfitted model, optional
        Assesses this one alone, beside the linear models. The end of the recording is then held
        out, unless the input repeats.
    output : "auto", "real", "spikes" or "counts"
        "auto" takes one output with two values for spikes, and one of small whole numbers for
        counts.
    delay : int, list of int or "auto"
        As for every `Model`. A given `model` keeps its own.
    holdout : float
        The share of the samples that is held out. With a `model` it may be 0.
    refit : bool
        Whether the models that are returned are fitted again, on all the data.
    random_state, missing, n_jobs, progress
        As for the models.

    Returns
    -------
    Identification

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=1000)
    >>> found = identify(x, x + np.roll(x, 1) ** 2, effort="quick")
    >>> found.verdict, found.model.orders_
    ('nonlinear', [1, 2])
    """
    amounts = EFFORTS[choice("effort", effort, EFFORTS)]
    work = Work(n_jobs, progress)
    choice("output", output, ["auto", "real", *OUTPUTS])
    choice("refit", refit, [True, False])
    seed = seed_of(random_state)
    if not (0 < number("holdout", holdout) < 1 or (holdout == 0 and model is not None)):
        raise ValueError(f"holdout must lie between 0 and 1, but is {holdout}.")
    if model is not None:
        kinds = OUTPUTS | {"complex": MemoryPolynomial}
        output = next((name for name, kind in kinds.items() if isinstance(model, kind)), "real")
    elif is_complex(x) or is_complex(y):
        if not (is_complex(x) and is_complex(y)):
            raise ValueError(
                "Only one of x and y is complex. Give both as baseband, or the complex one as two "
                "columns of I and Q."
            )
        output = "complex"
    samples = (baseband_samples if output == "complex" else open_samples)(x, y)
    tail = None
    if model is not None:
        missing = inner(model).missing
        spans = rows.as_runs(samples.x.records)
        tail = rows.cut(spans, [rows.count(spans) - round(holdout * rows.count(spans))])[1]
    with blas_threads(1), work.stage("trying models", N_FAMILIES + 2) as advance:
        seen = Inspection.of(
            samples, output, delay, skips_missing(missing), amounts.n_rows, holdout, tail, work
        )
        delays = list(seen.delays) if len(seen.delays) > 1 else seen.delays[0]
        shared = {
            "delay": delay if output == "complex" else delays,
            "missing": "skip",
            "n_jobs": n_jobs,
            "progress": False,
        }
        families = Families(amounts, seen.output, seed, shared)
        comparison = ModelComparison(seen.study, amounts.share)
        advance(1)
        given = None if tail is None else _assess(model, samples, tail, seen, comparison)
        _compete(comparison, families, seen, given is None, advance)
        winner = given or comparison.best(comparison.entries)
        seen = seen.confirmed(winner.system)
        comparison.reference = winner
        linear = comparison.best(
            [each for each in comparison.entries if each.family.startswith("linear")]
        )
        linear = winner if winner.is_linear and not given else linear
        verdict = _voided(seen, comparison, winner) or judge(comparison, families, winner, linear)
        if verdict.word == "nonlinear" and winner.is_linear and not given:
            # The simpler model is known to be wrong, so it no longer wins a tie.
            better = [
                each
                for each in comparison.entries
                if comparison.nmse(each) < comparison.nmse(linear)
            ]
            if nonlinear := [each for each in better if not each.is_linear]:
                winner = comparison.best(nonlinear)

        # The repeats were averaged over the whole study, so that holds all the data.
        whole = (
            seen.study.samples()
            if seen.is_within_repeats and seen.output not in OUTPUTS
            else samples
        )

        def final(entry: Entry) -> Any:
            if not refit or (entry is given and not seen.study.is_held.any()):
                return entry.model
            own, warm_start = (
                (clone(model), COLD_START)
                if entry is given
                else settled(entry, amounts.share, missing, progress)
            )
            return _refitted(own, whole, warm_start, is_quiet=entry is not given)

        best = final(winner)
        return _result(
            seen,
            comparison,
            winner,
            linear,
            best,
            best if linear is winner else final(linear),
            verdict,
        )


def _assess(
    model: Any, samples: Samples, tail: Runs, seen: Inspection, comparison: ModelComparison
) -> Entry:
    """The user's model sees all the samples that are not held out, and not only the study's."""
    if seen.is_within_repeats:
        return comparison.add(
            family_of(model),
            _refitted(clone(model), seen.study.samples(~seen.study.is_held), COLD_START, True),
        )
    fitted = clone(model)
    head = rows.subtract(rows.as_runs(samples.x.records), tail)
    fit_samples(fitted, samples_in(samples, head) if len(tail) else samples)
    return comparison.add(family_of(model), fitted)


def _compete(
    comparison: ModelComparison, families: Families, seen: Inspection, tries_all: bool, advance: Any
) -> None:
    linear = (
        ("linear" + " ssn" * (family_of(each) == "ssn"), each)
        for each in families.linear(comparison)
    )
    others = ((family_of(each), each) for each in families.nonlinear(comparison))
    for index, (family, model) in enumerate(chain(linear, others if tries_all else ())):
        try:
            entry = comparison.enter(family, model)
        except ValueError:
            # A recording can be too short, or have too many channels, for all but the first.
            if not index:
                raise
            continue
        advance(1)
        # What looks like feedback may be distortion, which only a better model can show.
        is_hopeless = family == "volterra" and _voided(
            replace(seen, fed_back=[]), comparison, entry
        )
        if comparison.nmse(entry) < EXACT or is_hopeless:
            break


def _voided(seen: Inspection, comparison: ModelComparison, winner: Entry) -> Verdict | None:
    reasons = {
        "The clocks drift apart": seen.slip
        and seen.slip.harm > HARMFUL_SLIP * comparison.nmse(winner),
        "The input responds to the output": seen.fed_back
        and comparison.nmse(winner) > LITTLE_NOISE,
        "The input has too few distinct samples": seen.repeats and not seen.is_within_repeats,
    }
    cause = next((words for words, applies in reasons.items() if applies), None)
    return Verdict("unexplained", f"{cause}, so the models cannot be compared.") if cause else None


def _refitted(model: Any, samples: Samples, warm_start: WarmStart, is_quiet: bool) -> Any:
    """The findings, and the table, say what these warnings would."""
    settings = inner(model)
    missing = inner(model).missing
    with warnings.catch_warnings():
        for category in (LinAlgWarning, ConvergenceWarning) * is_quiet:
            warnings.simplefilter("ignore", category)
        # Its values have been checked, and a study marks its unused outputs as gaps.
        settings.set_params(missing="skip")
        fit_samples(model, samples, warm_start)
    for each in settings, getattr(model, "model_", settings):
        each.set_params(missing=missing)
    return model


def _result(
    seen: Inspection,
    comparison: ModelComparison,
    winner: Entry,
    linear: Entry,
    best: Any,
    baseline: Any,
    verdict: Verdict,
) -> Identification:
    study = seen.study
    scored = comparison.scored
    is_held = bool(seen.study.is_held.any())

    def listed(entry: Entry) -> Candidate:
        is_fitted = study.is_known & ~study.is_held
        is_settled = study.settled([entry.system])
        is_used = is_fitted & is_settled if (is_fitted & is_settled).any() else is_fitted
        trained = float(comparison.losses(entry, is_used).mean())
        return Candidate(
            entry.family,
            entry.system.n_parameters,
            comparison.nmse(entry) if is_held else None,
            trained,
            entry.model,
        )

    candidates = {entry: listed(entry) for entry in comparison.entries}
    rms = winner.losses.rms(scored)
    found: list[Finding] = (
        [findings.feedback_finding(study, seen.fed_back)] if seen.fed_back else []
    )
    found += [findings.periodic_finding(seen.repeats)] if seen.repeats else []
    found += [seen.slip.finding] if seen.slip else []
    found += findings.narrow_band(study) + findings.of_the_fit(
        best.system_, comparison.explains(winner)
    )
    return Identification(
        best,
        baseline,
        candidates[winner],
        candidates[linear],
        list(candidates.values()),
        (rms[0] if best.system_.flat_output else rms) if is_held else None,
        verdict.word,
        verdict.reason,
        found,
        int(scored.sum()) * is_held,
        study,
    )
