"""Whether the system is linear, given the comparison and what the linear model leaves."""

import warnings
from dataclasses import dataclass

import numpy as np

from volterrakit.analysis.identification.comparison import EXACT, Entry, ModelComparison
from volterrakit.analysis.identification.families import Families
from volterrakit.estimators.estimator import fit_samples
from volterrakit.estimators.regressor import VolterraRegressor
from volterrakit.system.feed_forward import FeedForwardSystem

# On the residuals, an order must gain this many standard errors, and this much deviance: five folds
# give a loose standard error, and the basis was chosen for its gain. Order 1 must gain this share.
SURE, LEAST_DEVIANCE, LEAST_LINEAR_GAIN = 3.0, 30.0, 0.05


@dataclass(frozen=True)
class Verdict:
    word: str
    reason: str


def judge(comparison: ModelComparison, families: Families, winner: Entry, linear: Entry) -> Verdict:
    best = comparison.best([winner, linear])
    is_held = comparison.study.is_held.any()
    if is_held and not best.is_linear and comparison.explains(best):
        ratio = max(comparison.nmse(linear), EXACT) / max(comparison.nmse(best), EXACT)
        times = f"{ratio:.3g} times" if ratio < 1000 else "over 1,000 times"
        factor = times if ratio > 1.5 else f"{1 - 1 / ratio:.1%}"
        return Verdict(
            "nonlinear", f"The held-out error is {factor} smaller than the best linear model's."
        )
    left = orders_left(comparison, families, linear)
    if higher := [q for q in left if q > 1]:
        reason = f"The linear model's errors hold a response of order {higher[0]}"
        unused = ", but no model predicts the held-out samples clearly better" * bool(is_held)
        return Verdict("nonlinear", f"{reason}{unused}.")
    if not comparison.explains(best):
        return Verdict(
            "unexplained",
            "No model predicts the output better than its mean does. Check the channels, and that "
            "the input drives the system.",
        )
    if left:
        return Verdict(
            "unexplained",
            "The input explains some of the linear model's errors, but no model that was tried "
            "makes use of that.",
        )
    return Verdict("linear", "The input explains nothing in the errors of the linear model.")


def orders_left(comparison: ModelComparison, families: Families, linear: Entry) -> list[int]:
    """The orders at which the input predicts the linear model's residuals, on all the rows."""
    study = comparison.study
    is_used = study.settled([linear.system])
    if linear.losses.at(is_used).mean() < EXACT:
        return []
    # For complex signals too: on I and Q, it sees what no memory polynomial can, such as an image.
    model = VolterraRegressor(3, outliers="keep", extrapolation="polynomial", **families.settings)
    residuals = np.where(is_used[:, None], linear.losses.residuals(), np.nan)
    with warnings.catch_warnings(action="ignore"):
        fit_samples(model, study.samples(y=residuals))
    left = _sure_orders(model.system_, SURE)
    if linear.system.link:
        # The errors of spikes show an order far less clearly than a fit under their own loss does.
        fits = (each.system for each in comparison.entries if each.family == "volterra")
        left |= {q for system in fits for q in _sure_orders(system, SURE - 1) if q > 1}
    return sorted(left)


def _sure_orders(system: FeedForwardSystem, sure: float) -> set[int]:
    return {
        q
        for output in system.outputs
        for q, (gain, error) in output.evidence.items()
        if q in output.orders
        and gain > max(sure * error, LEAST_DEVIANCE / system.n_rows, LEAST_LINEAR_GAIN * (q == 1))
    }
