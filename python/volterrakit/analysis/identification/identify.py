"""One call from a recording to its best model."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from scipy.linalg import LinAlgWarning
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from volterrakit.analysis.identification.comparison import (
    EFFORTS,
    EXACT,
    Families,
    ModelComparison,
    ScoredModel,
    Verdict,
    family_of,
    set_up_refit,
    verdict_of,
)
from volterrakit.analysis.identification.findings import OUTPUTS, Inspection, findings_of_fit
from volterrakit.analysis.identification.result import Candidate, Identification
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
from volterrakit.system.dynamics import MAX_CHANNELS

N_FAMILIES = 7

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
        inspection = Inspection.of(
            samples, output, delay, skips_missing(missing), amounts.n_rows, holdout, tail, work
        )
        is_in_loop = inspection.fed_back and inspection.output == "real"
        if is_in_loop and max(samples.n_inputs, samples.n_outputs) <= MAX_CHANNELS:
            inspection = replace(inspection, data=replace(inspection.data, is_one_step=True))
        data = inspection.data
        if output != "complex":
            delay = list(inspection.delays) if len(inspection.delays) > 1 else inspection.delays[0]
        shared = {"delay": delay, "missing": "skip", "n_jobs": n_jobs, "progress": False}
        families = Families(amounts, inspection.output, seed, shared)
        comparison = ModelComparison(data, amounts.share, inspection.fed_back)
        advance(1)
        given = None
        if tail is not None:
            given = comparison.add(family_of(model), _fit_given(model, samples, tail, inspection))
        _try_families(comparison, families, inspection, given is None, advance)
        candidates = comparison.candidates
        # A fading memory can match an integrator between its samples, but on no other record.
        integrating = [c for c in candidates if c.system.integrates]
        winner = given or comparison.best(
            integrating if candidates[-1] in integrating else candidates
        )

        comparison.reference = winner
        linear = comparison.best([c for c in candidates if c.family.startswith("linear")])
        linear = winner if winner.is_linear and not given else linear
        void = _voided(inspection, comparison.nmse(winner))
        verdict = void or verdict_of(comparison, families, winner, linear)
        if verdict.word == "nonlinear" and winner.is_linear and not given:
            # The simpler model is known to be wrong, so it no longer wins a tie.
            nmse = comparison.nmse(linear)
            better = [c for c in candidates if comparison.nmse(c) < nmse and not c.is_linear]
            winner = comparison.best(better) if better else winner
        if inspection.is_averaged:
            samples = data.samples()

        def final(candidate: ScoredModel) -> Any:
            if not refit or (candidate is given and not data.is_held.any()):
                return candidate.model
            if candidate is given:
                return _refitted(clone(model), samples, COLD_START, is_quiet=False)
            unfitted, warm_start = set_up_refit(candidate, amounts.share, missing, progress)
            return _refitted(unfitted, samples, warm_start, is_quiet=True)

        return _result(inspection, comparison, winner, linear, final, verdict)


def _fit_given(model: Any, samples: Samples, tail: Runs, inspection: Inspection) -> Any:
    """The user's model sees all the samples that are not held out, not only the validation data."""
    fitted = clone(model)
    if inspection.is_within_repeats:
        data = inspection.data
        return _refitted(fitted, data.samples(~data.is_held), COLD_START, is_quiet=True)
    head = rows.subtract(rows.as_runs(samples.x.records), tail)
    fit_samples(fitted, samples_in(samples, head) if len(tail) else samples)
    return fitted


def _try_families(
    comparison: ModelComparison,
    families: Families,
    inspection: Inspection,
    tries_all: bool,
    advance: Callable[[float], None],
) -> None:
    linear = zip(["linear", "linear ssn"], families.linear(comparison), strict=False)
    others = ((family_of(model), model) for model in families.nonlinear(comparison))
    models: Iterable[tuple[str, Any]] = chain(linear, others if tries_all else ())
    if inspection.data.is_one_step:
        models = islice(families.in_a_loop(), 2 if tries_all else 1)
    for index, (family, model) in enumerate(models):
        try:
            candidate = comparison.fit(family, model)
        except ValueError:
            # A recording can be too short, or have too many channels, for all but the first.
            if not index:
                raise
            continue
        advance(1)
        nmse = comparison.nmse(candidate)
        if family == "ssn" and candidate.system.integrates:
            break
        if nmse < EXACT or (family == "volterra" and _voided(inspection, nmse)):
            break


def _voided(inspection: Inspection, nmse: float) -> Verdict | None:
    """The verdict if a flaw voids the comparison, given the best model's NMSE."""
    if inspection.slip and inspection.slip.harm > HARMFUL_SLIP * nmse:
        cause = "The clocks drift apart"

    elif inspection.repeats and not inspection.is_within_repeats:
        cause = "The input has too few distinct samples"
    else:
        return None
    return Verdict("unexplained", f"{cause}, so the models cannot be compared.")


def _refitted(model: Any, samples: Samples, warm_start: WarmStart, is_quiet: bool) -> Any:
    """The findings, and the table, say what these warnings would."""
    settings = inner(model)
    missing = settings.missing
    with warnings.catch_warnings():
        if is_quiet:
            warnings.simplefilter("ignore", LinAlgWarning)
            warnings.simplefilter("ignore", ConvergenceWarning)
        # Its values have been checked, and validation data mark unused outputs as gaps.
        settings.set_params(missing="skip")
        fit_samples(model, samples, warm_start)
    settings.set_params(missing=missing)
    getattr(model, "model_", settings).set_params(missing=missing)
    return model


def _result(
    inspection: Inspection,
    comparison: ModelComparison,
    winner: ScoredModel,
    linear: ScoredModel,
    final: Callable[[ScoredModel], Any],
    verdict: Verdict,
) -> Identification:
    data = inspection.data
    is_held = data.is_held.any()

    def listed(candidate: ScoredModel) -> Candidate:
        is_fitted = data.is_known & ~data.is_held
        is_settled = data.settled([candidate.system])
        is_used = is_fitted & is_settled if (is_fitted & is_settled).any() else is_fitted
        trained = float(comparison.losses(candidate, is_used).mean())
        nmse = comparison.nmse(candidate) if is_held else None
        size = candidate.system.n_parameters
        return Candidate(candidate.family, size, nmse, trained, candidate.model)

    best = final(winner)
    candidates = {candidate: listed(candidate) for candidate in comparison.candidates}
    rms = winner.losses.rms(comparison.scored)
    return Identification(
        best,
        best if linear is winner else final(linear),
        candidates[winner],
        candidates[linear],
        list(candidates.values()),
        (rms[0] if best.system_.flat_output else rms) if is_held else None,
        verdict.word,
        verdict.reason,
        [*inspection.findings(), *findings_of_fit(best.system_, comparison.explains(winner))],
        int(comparison.scored.sum()) if is_held else 0,
        data,
    )
