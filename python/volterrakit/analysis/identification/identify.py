"""One call from a recording to its best model."""

import warnings
from dataclasses import replace
from itertools import chain
from typing import Any

from scipy.linalg import LinAlgWarning
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from volterrakit.analysis.identification import findings
from volterrakit.analysis.identification.contest import EXACT, Contest, Entry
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
from volterrakit.fitting.guidance import UNGUIDED, Guidance
from volterrakit.fitting.training import open_samples
from volterrakit.signals import runs as rows
from volterrakit.signals.baseband import is_complex
from volterrakit.signals.runs import Runs
from volterrakit.signals.samples import Samples
from volterrakit.signals.weights import baseband_samples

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
    amounts, work = EFFORTS[choice("effort", effort, EFFORTS)], Work(n_jobs, progress)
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
    samples, tail = (baseband_samples if output == "complex" else open_samples)(x, y), None
    if model is not None:
        missing, spans = inner(model).missing, rows.as_runs(samples.x.records)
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
        families, contest = (
            Families(amounts, seen.output, seed, shared),
            Contest(seen.study, amounts.share),
        )
        advance(1)
        given = None if tail is None else _assess(model, samples, tail, seen, contest)
        _compete(contest, families, seen, given is None, advance)
        winner = given or contest.best(contest.entries)
        seen, contest.reference = seen.confirmed(winner.system), winner
        linear = contest.best(
            [each for each in contest.entries if each.family.startswith("linear")]
        )
        linear = winner if winner.is_linear and not given else linear
        verdict = _voided(seen, contest, winner) or judge(contest, families, winner, linear)
        if verdict.word == "nonlinear" and winner.is_linear and not given:
            # The simpler model is known to be wrong, so it no longer wins a tie.
            better = [each for each in contest.entries if contest.nmse(each) < contest.nmse(linear)]
            if nonlinear := [each for each in better if not each.is_linear]:
                winner = contest.best(nonlinear)

        # The repeats were averaged over the whole study, so that holds all the data.
        whole = (
            seen.study.samples()
            if seen.is_within_repeats and seen.output not in OUTPUTS
            else samples
        )

        def final(entry: Entry) -> Any:
            if not refit or (entry is given and not seen.study.is_held.any()):
                return entry.model
            own, guidance = (
                (clone(model), UNGUIDED)
                if entry is given
                else settled(entry, amounts.share, missing, progress)
            )
            return _refitted(own, whole, guidance, is_quiet=entry is not given)

        best = final(winner)
        return _result(
            seen,
            contest,
            winner,
            linear,
            best,
            best if linear is winner else final(linear),
            verdict,
        )


def _assess(model: Any, samples: Samples, tail: Runs, seen: Inspection, contest: Contest) -> Entry:
    """The user's model sees all the samples that are not held out, and not only the study's."""
    if seen.is_within_repeats:
        return contest.add(
            family_of(model),
            _refitted(clone(model), seen.study.samples(~seen.study.is_held), UNGUIDED, True),
        )
    fitted, head = clone(model), rows.subtract(rows.as_runs(samples.x.records), tail)
    fit_samples(fitted, samples_in(samples, head) if len(tail) else samples)
    return contest.add(family_of(model), fitted)


def _compete(
    contest: Contest, families: Families, seen: Inspection, tries_all: bool, advance: Any
) -> None:
    linear = (
        ("linear" + " ssn" * (family_of(each) == "ssn"), each) for each in families.linear(contest)
    )
    others = ((family_of(each), each) for each in families.nonlinear(contest))
    for index, (family, model) in enumerate(chain(linear, others if tries_all else ())):
        try:
            entry = contest.enter(family, model)
        except ValueError:
            # A recording can be too short, or have too many channels, for all but the first.
            if not index:
                raise
            continue
        advance(1)
        # What looks like feedback may be distortion, which only a better model can show.
        is_hopeless = family == "volterra" and _voided(replace(seen, fed_back=[]), contest, entry)
        if contest.nmse(entry) < EXACT or is_hopeless:
            break


def _voided(seen: Inspection, contest: Contest, winner: Entry) -> Verdict | None:
    reasons = {
        "The clocks drift apart": seen.slip
        and seen.slip.harm > HARMFUL_SLIP * contest.nmse(winner),
        "The input responds to the output": seen.fed_back and contest.nmse(winner) > LITTLE_NOISE,
        "The input has too few distinct samples": seen.repeats and not seen.is_within_repeats,
    }
    cause = next((words for words, applies in reasons.items() if applies), None)
    return Verdict("unexplained", f"{cause}, so the models cannot be compared.") if cause else None


def _refitted(model: Any, samples: Samples, guidance: Guidance, is_quiet: bool) -> Any:
    """The findings, and the table, say what these warnings would."""
    settings, missing = inner(model), inner(model).missing
    with warnings.catch_warnings():
        for category in (LinAlgWarning, ConvergenceWarning) * is_quiet:
            warnings.simplefilter("ignore", category)
        # Its values have been checked, and a study marks its unused outputs as gaps.
        settings.set_params(missing="skip")
        fit_samples(model, samples, guidance)
    for each in settings, getattr(model, "model_", settings):
        each.set_params(missing=missing)
    return model


def _result(
    seen: Inspection,
    contest: Contest,
    winner: Entry,
    linear: Entry,
    best: Any,
    baseline: Any,
    verdict: Verdict,
) -> Identification:
    study, scored, is_held = seen.study, contest.scored, bool(seen.study.is_held.any())

    def listed(entry: Entry) -> Candidate:
        is_fitted, is_settled = study.is_known & ~study.is_held, study.settled([entry.system])
        is_used = is_fitted & is_settled if (is_fitted & is_settled).any() else is_fitted
        trained = float(contest.losses(entry, is_used).mean())
        return Candidate(
            entry.family,
            entry.system.n_parameters,
            contest.nmse(entry) if is_held else None,
            trained,
            entry.model,
        )

    candidates = {entry: listed(entry) for entry in contest.entries}
    rms = winner.losses.rms(scored)
    found: list[Finding] = (
        [findings.feedback_finding(study, seen.fed_back)] if seen.fed_back else []
    )
    found += [findings.periodic_finding(seen.repeats)] if seen.repeats else []
    found += [seen.slip.finding] if seen.slip else []
    found += findings.narrow_band(study) + findings.of_the_fit(
        best.system_, contest.explains(winner)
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
