"""The models that `identify` tries, cheapest first, and how much work each gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from volterrakit.analysis.identification.comparison import EXACT, Entry, ModelComparison
from volterrakit.analysis.validation import inner
from volterrakit.base.arguments import Floats
from volterrakit.bases import Basis, Laguerre
from volterrakit.estimators.counts import CountRegressor
from volterrakit.estimators.memory_polynomial import MemoryPolynomial
from volterrakit.estimators.perceptron import ThreeLayerPerceptron
from volterrakit.estimators.regressor import VolterraRegressor
from volterrakit.estimators.separable import SeparableVolterraNetwork
from volterrakit.estimators.state_space import StateSpaceNetwork
from volterrakit.estimators.threshold import ThresholdClassifier
from volterrakit.fitting.options import COLD_START, WarmStart
from volterrakit.fitting.poles import pole_size
from volterrakit.networks.trainer import widened
from volterrakit.signals import runs as rows
from volterrakit.state_space.trainer import COMMITTEE_EFFORT, SHORT_ROWS

NAMES = {
    "polynomial": "volterra",
    "separable": "svn",
    "perceptron": "tlp",
    "state space": "ssn",
    "memory polynomial": "gmp",
}
OUTPUTS = {"spikes": ThresholdClassifier, "counts": CountRegressor}
# Whole numbers are counts if they start near 0 and stay this low on average. Others are ADC codes.
MOST_MEAN_COUNT = 20
# In units of the least error: a polynomial that has missed the system, and a network that other
# poles could still bring to the lead.
MISSED, WITHIN_REACH = 1.5, 10
FEW_FUNCTIONS = 4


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


def kind_of_output(y: Floats) -> str:
    values = np.unique(y[np.isfinite(y)])
    if y.shape[1] > 1 or len(values) < 2:
        return "real"
    if len(values) == 2:
        return "spikes"
    is_whole = 0 <= values[0] <= 1 and np.array_equal(values, values.round())
    return "counts" if is_whole and np.nanmean(y) <= MOST_MEAN_COUNT else "real"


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

    def make(self, kind: Any, *sizes: Any, **own: Any) -> Any:
        model = kind(*sizes, **self.settings | own)
        return OUTPUTS[self.output](model) if self.output in OUTPUTS else model

    def linear(self, comparison: ModelComparison) -> Iterator[Any]:
        yield self.make(MemoryPolynomial if self.output == "complex" else VolterraRegressor, 1)
        if self.output == "real" and comparison.nmse(comparison.entries[-1]) > EXACT:
            yield self.make(StateSpaceNetwork, "auto", 0, random_state=self.seed)

    def nonlinear(self, comparison: ModelComparison) -> Iterator[Any]:
        """Each is asked for once the one before it has been tried."""
        effort = self.effort
        if self.output == "complex":
            yield self.make(MemoryPolynomial)
            return
        yield self.make(VolterraRegressor, effort.order)
        basis = shared_basis(comparison)
        if self.output == "real":
            yield self.make(StateSpaceNetwork, random_state=self.seed)
        own = {
            "basis": basis,
            "n_init": effort.n_init,
            "max_iter": effort.max_iter,
            "random_state": self.seed,
        }
        yield self.make(SeparableVolterraNetwork, "auto", "auto", **own)
        if has_doubtful_poles(comparison):
            other = own | {"basis": basis_of_units(comparison)}
            yield self.make(SeparableVolterraNetwork, "auto", "auto", **other)
            first, last = comparison.entries[-2:]
            if first.family == last.family:
                comparison.entries.remove(worse := max(first, last, key=comparison.nmse))
                own = other if worse is first else own
        yield self.make(
            ThreeLayerPerceptron, effort.n_sigmoids, **own | {"n_init": (effort.n_init + 1) // 2}
        )


def shared_basis(comparison: ModelComparison) -> Basis | list[Basis]:
    """On the last polynomial's poles."""
    entry = next(each for each in reversed(comparison.entries) if each.system.kind == "polynomial")
    return _widened(entry.system.filters.bases, comparison)


def has_doubtful_poles(comparison: ModelComparison) -> bool:
    """Whether the poles came from a polynomial that missed the system, and the network may win."""
    errors = {entry.family: comparison.nmse(entry) for entry in comparison.entries}
    least = min(errors.values())
    is_missed = errors.get("volterra", 0) > MISSED * least
    return is_missed and errors.get("svn", np.inf) < WITHIN_REACH * least


def basis_of_units(comparison: ModelComparison) -> Basis | list[Basis]:
    """On the Laguerre pole at which a few functions hold the most of the last network's filters."""
    system = comparison.entries[-1].system
    bases = []
    outputs: Any = system.outputs
    weights = np.vstack(
        [each.readout.weights * each.importances[:, None] ** 0.5 for each in outputs]
    )
    parts = np.hsplit(weights, np.cumsum(system.filters.widths)[:-1])
    for basis, own in zip(system.filters.bases, parts, strict=True):
        filters = own @ basis.impulse_responses(basis.reach)[:, basis.dead_time :]
        tried = [Laguerre(FEW_FUNCTIONS, pole_size(speed)) for speed in np.arange(0, 16, 0.5)]
        held = [np.linalg.norm(filters @ b.impulse_responses(filters.shape[1]).T) for b in tried]
        bases.append(Laguerre(8, tried[np.argmax(held)].pole, basis.dead_time))
    return _widened(bases, comparison)


def _widened(bases: Sequence[Basis], comparison: ModelComparison) -> Basis | list[Basis]:
    wide = widened(bases, rows.lengths(comparison.study.records).max() // 8)
    return wide[0] if len(wide) == 1 else list(wide)


def settled(
    entry: Entry, effort: float, missing: str, progress: bool | str
) -> tuple[Any, WarmStart]:
    """An unfitted copy that keeps what the entry's search found, and where its fit may start."""
    model = clone(entry.model)
    system = entry.system
    if isinstance(model, MemoryPolynomial):
        return model.set_params(
            missing=missing, progress=progress, **entry.model.sizes_
        ), COLD_START
    own: dict[str, Any] = {
        "missing": missing,
        "progress": progress,
        "delay": system.filters.public_delays(),
    }
    if isinstance(inner(model), StateSpaceNetwork):
        # Its own search has judged the levels, and better than a pilot could.
        has_levels = system.had_drift or system.baselines is not None
        own["baseline"] = "auto" if has_levels else "shared"
        if not entry.is_linear and system.n_rows <= SHORT_ROWS and effort >= COMMITTEE_EFFORT:
            # What was held out of a short record may be all that shows its extremes.
            return model.set_params(**own), WarmStart(effort=effort)
    else:
        own["basis"] = system.filters.public_bases()
    inner(model).set_params(**own)
    return model, WarmStart(None if isinstance(inner(model), VolterraRegressor) else system)
