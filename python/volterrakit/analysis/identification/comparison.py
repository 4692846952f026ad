"""The models that `identify` tries, cheapest first, their comparison, and its verdict."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from volterrakit.analysis.identification.findings import OUTPUTS
from volterrakit.analysis.identification.validation_data import (
    Losses,
    Mask,
    ValidationData,
    activity_of,
)
from volterrakit.analysis.validation import inner
from volterrakit.base.arguments import Floats
from volterrakit.bases import Basis, Laguerre
from volterrakit.estimators.estimator import fit_samples
from volterrakit.estimators.memory_polynomial import MemoryPolynomial
from volterrakit.estimators.perceptron import ThreeLayerPerceptron
from volterrakit.estimators.regressor import VolterraRegressor
from volterrakit.estimators.separable import SeparableVolterraNetwork
from volterrakit.estimators.state_space import StateSpaceNetwork
from volterrakit.fitting.folds import cut_folds
from volterrakit.fitting.options import COLD_START, WarmStart
from volterrakit.fitting.poles import pole_size
from volterrakit.networks.trainer import widened
from volterrakit.signals import runs as rows
from volterrakit.state_space.trainer import COMMITTEE_EFFORT, SHORT_ROWS
from volterrakit.system.feed_forward import FeedForwardSystem

# Held-out rows are compared in about this many blocks, since neighbours share their errors.
N_BLOCKS = 24
# A model is beaten if its error is higher by this many standard errors and this ratio, or by that.
SURE, LEAST_RATIO, DECISIVE_RATIO = 2.0, 1.002, 2.0
# Below this NMSE, errors are rounding.
EXACT = 1e-11
WITH_ERROR_BARS = "linear", "volterra"

NAMES = {
    "polynomial": "volterra",
    "separable": "svn",
    "perceptron": "tlp",
    "state space": "ssn",
    "memory polynomial": "gmp",
}
# In units of the least error: a polynomial that has missed the system, and a network that other
# poles could still bring to the lead.
MISSED, WITHIN_REACH = 1.5, 10
FEW_FUNCTIONS = 4

# On the residuals, an order must gain this many standard errors, and this much deviance: five folds
# give a loose standard error, and the basis was chosen for its gain. Order 1 must gain this share.
SURE_ORDER, LEAST_DEVIANCE, LEAST_LINEAR_GAIN = 3.0, 30.0, 0.05


@dataclass(frozen=True, eq=False)
class ScoredModel:
    """A candidate, with its loss on each row of the validation data."""

    family: str
    model: Any
    losses: Losses

    @property
    def system(self) -> Any:
        return self.model.system_

    @property
    def is_linear(self) -> bool:
        return self.system.is_linear

    @property
    def complexity(self) -> tuple[bool, bool, int]:
        """A linear model comes first, and then one with error bars."""
        return not self.is_linear, self.family not in WITH_ERROR_BARS, self.system.n_parameters


@dataclass(eq=False)
class ModelComparison:
    data: ValidationData
    effort: float
    fed_back: tuple[int, ...] = ()
    candidates: list[ScoredModel] = field(default_factory=list)
    # All errors are shares of what this one's levels leave of the output. By default, the first.
    reference: ScoredModel | None = None

    def fit(self, family: str, model: Any) -> ScoredModel:
        """Fits a copy of the model. What it warns of is left for the winner's last fit to say."""
        rival = min(map(self.nmse, self.candidates), default=np.inf)
        fitted = clone(model)
        with warnings.catch_warnings(action="ignore"):
            training = self.data.samples(~self.data.is_held)
            fit_samples(fitted, training, WarmStart(None, rival, self.effort, self.fed_back))
        return self.add(family, fitted)

    def add(self, family: str, fitted: Any) -> ScoredModel:
        self.candidates.append(ScoredModel(family, fitted, self.data.losses(fitted.system_)))
        return self.candidates[-1]

    @property
    def scored(self) -> Mask:
        """The held-out rows that all can be compared on; with none held out, all rows."""
        is_settled = self.data.settled([candidate.system for candidate in self.candidates])
        if not self.data.is_held.any():
            return is_settled
        is_held = self.data.is_held & self.data.is_known
        if np.count_nonzero(is_held) < 2:
            raise ValueError("Gaps leave no held-out sample to score. Hold out another share.")
        return is_held & is_settled if np.count_nonzero(is_held & is_settled) > 2 else is_held

    def losses(self, candidate: ScoredModel, is_used: Mask | None = None) -> Floats:
        against = (self.reference or self.candidates[0]).losses
        return candidate.losses.at(self.scored if is_used is None else is_used, against)

    def nmse(self, candidate: ScoredModel) -> float:
        return float(np.nan_to_num(self.losses(candidate).mean(), nan=np.inf))

    def best(self, candidates: list[ScoredModel]) -> ScoredModel:
        """The simplest that the one with the least error does not surely beat."""
        least = self.losses(min(candidates, key=self.nmse))
        ranked = sorted(candidates, key=lambda candidate: candidate.complexity)
        return next(simple for simple in ranked if not self._beats(least, self.losses(simple)))

    def explains(self, candidate: ScoredModel) -> bool:
        """Whether the model surely does better than a constant."""
        constant = candidate.losses.at(self.scored, is_constant=True)
        return self._beats(candidate.losses.at(self.scored), constant, SURE + 1, 1.01)

    def _beats(
        self, losses: Floats, others: Floats, sure: float = SURE, least: float = LEAST_RATIO
    ) -> bool:
        """A paired test on the log of each block's loss, which no single loud block can decide."""
        ratio = (others.mean() + EXACT) / (losses.mean() + EXACT)
        if not least < ratio < DECISIVE_RATIO:
            return not ratio <= least
        # Models differ only where the input is active, so the blocks share its energy.
        count = int(np.clip(len(losses) // 4, 2, N_BLOCKS))
        every = rows.as_runs([0, len(losses)])
        blocks = cut_folds(every, activity_of(self.data.x[self.scored]), n_folds=count).held
        by_block = np.array([losses[slice(*block[0])].mean() for block in blocks])
        others_by_block = np.array([others[slice(*block[0])].mean() for block in blocks])
        # Quiet blocks have large ratios by chance, so each is counted against a floor.
        floor = by_block.mean()
        gains = np.log((others_by_block + floor) / (by_block + floor + 1e-300))
        return bool(gains.mean() > sure * gains.std(ddof=1) / np.sqrt(count))


@dataclass(frozen=True)
class Effort:
    # The rows that models are compared on.
    n_rows: int
    order: int
    # A network's random starts, its steps in one descent, and a perceptron's units.
    n_init: int
    max_iter: int
    n_sigmoids: int
    # The share of its usual work that a state-space search gets.
    share: float


EFFORTS = {
    "quick": Effort(8000, 3, 1, 20, 4, 0.03),
    "normal": Effort(40_000, 3, 4, 60, 8, 0.4),
    "thorough": Effort(125_000, 4, 9, 200, 12, 1.0),
}


def family_of(model: Any) -> str:
    return NAMES[inner(model).kind]


@dataclass(frozen=True)
class Families:
    effort: Effort
    # "real", "spikes", "counts" or "complex"
    output: str
    seed: int
    # What all models are given.
    settings: dict[str, Any]

    def _make(self, kind: Any, *sizes: Any, **settings: Any) -> Any:
        model = kind(*sizes, **self.settings | settings)
        return OUTPUTS[self.output](model) if self.output in OUTPUTS else model

    def linear(self, comparison: ModelComparison) -> Iterator[Any]:
        yield self._make(MemoryPolynomial if self.output == "complex" else VolterraRegressor, 1)
        if self.output == "real" and comparison.nmse(comparison.candidates[-1]) > EXACT:
            yield self._make(StateSpaceNetwork, "auto", 0, random_state=self.seed)

    def in_a_loop(self) -> Iterator[tuple[str, Any]]:
        """The families that stay consistent under feedback."""
        network = partial(self._make, StateSpaceNetwork, noise="innovation", random_state=self.seed)
        yield "linear ssn", network("auto", 0)
        yield "ssn", network()

    def nonlinear(self, comparison: ModelComparison) -> Iterator[Any]:
        """Each is asked for once the one before it has been tried."""
        effort = self.effort
        if self.output == "complex":
            yield self._make(MemoryPolynomial)
            return
        yield self._make(VolterraRegressor, effort.order)
        # The networks get the last polynomial's poles.
        systems = (candidate.system for candidate in reversed(comparison.candidates))
        polynomial = next(system for system in systems if system.kind == "polynomial")
        basis = _widened(polynomial.filters.bases, comparison)
        if self.output == "real":
            yield self._make(StateSpaceNetwork, random_state=self.seed)
        network = partial(self._make, max_iter=effort.max_iter, random_state=self.seed)
        separable = partial(network, SeparableVolterraNetwork, "auto", "auto", n_init=effort.n_init)
        yield separable(basis=basis)
        if _has_doubtful_poles(comparison):
            second_basis = _basis_of_units(comparison)
            yield separable(basis=second_basis)
            first, last = comparison.candidates[-2:]
            if first.family == last.family:
                worse = max(first, last, key=comparison.nmse)
                comparison.candidates.remove(worse)
                basis = second_basis if worse is first else basis
        n_init = (effort.n_init + 1) // 2
        yield network(ThreeLayerPerceptron, effort.n_sigmoids, basis=basis, n_init=n_init)


def _has_doubtful_poles(comparison: ModelComparison) -> bool:
    """Whether the poles came from a polynomial that missed the system, and the network may win."""
    errors = {candidate.family: comparison.nmse(candidate) for candidate in comparison.candidates}
    least = min(errors.values())
    is_missed = errors.get("volterra", 0) > MISSED * least
    return is_missed and errors.get("svn", np.inf) < WITHIN_REACH * least


def _basis_of_units(comparison: ModelComparison) -> Basis | list[Basis]:
    """On the Laguerre pole at which a few functions hold the most of the last network's filters."""
    system = comparison.candidates[-1].system
    bases = []
    fits = system.outputs
    weights = np.vstack([fit.readout.weights * fit.importances[:, None] ** 0.5 for fit in fits])
    parts = np.hsplit(weights, np.cumsum(system.filters.widths)[:-1])
    for basis, part in zip(system.filters.bases, parts, strict=True):
        filters = part @ basis.impulse_responses(basis.reach)[:, basis.dead_time :]
        tried = [Laguerre(FEW_FUNCTIONS, pole_size(speed)) for speed in np.arange(0, 16, 0.5)]
        held = [np.linalg.norm(filters @ b.impulse_responses(filters.shape[1]).T) for b in tried]
        bases.append(Laguerre(8, tried[np.argmax(held)].pole, basis.dead_time))
    return _widened(bases, comparison)


def _widened(bases: Sequence[Basis], comparison: ModelComparison) -> Basis | list[Basis]:
    wide = widened(bases, rows.lengths(comparison.data.records).max() // 8)
    return wide[0] if len(wide) == 1 else list(wide)


def set_up_refit(
    candidate: ScoredModel, effort: float, missing: str, progress: bool | str
) -> tuple[Any, WarmStart]:
    """An unfitted copy with what the candidate's search found, and where its fit may start."""
    model = clone(candidate.model)
    system = candidate.system
    settings: dict[str, Any] = {"missing": missing, "progress": progress}
    if isinstance(model, MemoryPolynomial):
        return model.set_params(**settings, **candidate.model.sizes_), COLD_START
    settings["delay"] = system.filters.public_delays()
    if isinstance(inner(model), StateSpaceNetwork):
        # Its own search has judged the levels, and better than a pilot could.
        has_levels = system.had_drift or system.baselines is not None
        settings["baseline"] = "auto" if has_levels else "shared"
        is_short = system.n_rows <= SHORT_ROWS and effort >= COMMITTEE_EFFORT
        if is_short and (system.fed_back or not candidate.is_linear):
            # What was held out of a short record may be all that shows its extremes.
            return model.set_params(**settings), WarmStart(effort=effort, fed_back=system.fed_back)
    else:
        settings["basis"] = system.filters.public_bases()
    inner(model).set_params(**settings)
    is_polynomial = isinstance(inner(model), VolterraRegressor)
    return model, WarmStart(is_basis_chosen=True) if is_polynomial else WarmStart(system)


class Verdict(NamedTuple):
    word: str
    reason: str


def verdict_of(
    comparison: ModelComparison, families: Families, winner: ScoredModel, linear: ScoredModel
) -> Verdict:
    best = comparison.best([winner, linear])
    is_held = comparison.data.is_held.any()
    if is_held and not best.is_linear and comparison.explains(best):
        ratio = max(comparison.nmse(linear), EXACT) / max(comparison.nmse(best), EXACT)
        times = f"{ratio:.3g} times" if ratio < 1000 else "over 1,000 times"
        factor = times if ratio > 1.5 else f"{1 - 1 / ratio:.1%}"
        reason = f"The held-out error is {factor} smaller than the best linear model's."
        return Verdict("nonlinear", reason)
    left = _orders_left(comparison, families, linear)
    if higher := [q for q in left if q > 1]:
        reason = f"The linear model's errors hold a response of order {higher[0]}"
        unused = ", but no model predicts the held-out samples clearly better" if is_held else ""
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


def _orders_left(comparison: ModelComparison, families: Families, linear: ScoredModel) -> list[int]:
    """The orders at which the input predicts the linear model's residuals, on all the rows."""
    data = comparison.data
    is_used = data.settled([linear.system])
    if linear.losses.at(is_used).mean() < EXACT:
        return []
    # For complex signals too: on I and Q, it sees what no memory polynomial can, such as an image.
    model = VolterraRegressor(3, outliers="keep", extrapolation="polynomial", **families.settings)
    if data.is_one_step:
        # The controller answers the present error.
        model.set_params(delay=np.maximum(model.delay, 1).tolist())
    residuals = np.where(is_used[:, None], linear.losses.residuals(), np.nan)
    with warnings.catch_warnings(action="ignore"):
        fit_samples(model, data.samples(y=residuals))
    left = _sure_orders(model.system_, SURE_ORDER)
    if linear.system.link:
        # The errors of spikes show an order far less clearly than a fit under their own loss does.
        fits = (tried.system for tried in comparison.candidates if tried.family == "volterra")
        left |= {q for system in fits for q in _sure_orders(system, SURE_ORDER - 1) if q > 1}
    return sorted(left)


def _sure_orders(system: FeedForwardSystem, sure: float) -> set[int]:
    return {
        q
        for output in system.outputs
        for q, (gain, error) in output.evidence.items()
        if q in output.orders
        and gain > max(sure * error, LEAST_DEVIANCE / system.n_rows, LEAST_LINEAR_GAIN * (q == 1))
    }
