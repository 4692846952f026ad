"""Trying bases on a pilot, and choosing the poles that a given basis leaves open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import cast

import numpy as np

from volterrakit.bases.basis import Basis
from volterrakit.bases.recursive import Recursive
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.options import capped_warmup
from volterrakit.fitting.pilot import PILOT_ROWS, Pilot
from volterrakit.fitting.poles import (
    MAX_REACH,
    best_complex,
    best_real,
    coarse_real,
    slowest_pole,
)
from volterrakit.fitting.ridge import RidgeFit
from volterrakit.fitting.training import Training
from volterrakit.system.filters import InputFilters
from volterrakit.system.terms import TermLayout

# A response is under way before it stands out from the noise, so dead times this much shorter are
# tried.
MARGINS = (0, 1, 2, 4, 8, 32)

# A pilot that decides only a warning has this many rows, which show levels of 1% of the error.
WARNING_ROWS = 5000


@dataclass(frozen=True)
class BasisConstraints:
    """What a trainer asks of a basis."""

    order: int
    # The orders that sizes are listed for, which may be more than are fitted.
    n_orders: int
    # Whether each order may have its own size, and whether surplus functions are harmless.
    sizes_by_order: bool = True
    is_penalised: bool = True
    # The most functions over all inputs, and the most terms.
    most_functions: float = np.inf
    most_terms: float = np.inf
    # Whether only the pilots will use the basis, so that rough poles will do.
    is_rough: bool = False


class BasisSearch:
    def __init__(
        self,
        training: Training,
        constraints: BasisConstraints,
        advance: Callable[[float], None],
        onsets: Sequence[int] | int = 0,
    ) -> None:
        self.training = training
        self.constraints = constraints
        self.advance = advance
        self.slowest = slowest_pole(training)
        self.filters = training.filters
        self._automatic = [i for i, basis in enumerate(self.filters.bases) if basis.is_automatic]
        # Automatic functions are tried with this much history, and after as much warm-up.
        known = [b.dead_time if b.is_automatic else b.reach for b in self.filters.bases]
        lags = int(np.max(np.add(self.filters.delays, np.maximum(known, onsets))))
        depth = lags + (MAX_REACH if self._automatic else 0)
        unseen = [b.reach if b.is_finite else b.dead_time for b in self.filters.bases]
        least = int(np.max(np.add(self.filters.delays, np.maximum(unseen, onsets))))
        warmup = min(depth, capped_warmup(training.warmup_cap, least)) if least < depth else depth
        only_warns = training.options.baseline == "warn" and depth == lags
        self.pilot = Pilot.of(training, warmup, depth, WARNING_ROWS if only_warns else PILOT_ROWS)

    def rough(self) -> InputFilters:
        """Filters that are good enough to show the output's levels."""
        pole = coarse_real(partial(self._error_at, self.filters, self._automatic), self.slowest)
        return self._with_pole(self.filters, self._automatic, pole)

    def set_levels(self, levels: Levels | None) -> None:
        self.pilot = replace(self.pilot, levels=levels)

    def best(self) -> InputFilters:
        return self.rough() if self.constraints.is_rough else self.refined()

    def layout(self, filters: InputFilters) -> TermLayout:
        """The terms of a pilot. Orders above the one asked for are cut from given sizes."""
        listed = [len(basis.sizes) for basis in filters.bases if isinstance(basis.sizes, list)]
        layout = TermLayout.of(filters.bases, max(listed, default=self.constraints.order))
        return layout.keep(range(self.constraints.order + 1))

    @property
    def scorer(self) -> Pilot:
        return self.pilot.few_outputs()

    def ridge_fit(self, filters: InputFilters) -> RidgeFit:
        """The part of a response that outlasts every record is unseen, so it counts as error."""
        self.advance(1)
        fit = self.scorer.fit(filters, self.layout(filters))
        longest = int(self.training.lengths.max())
        order = fit.readouts[0].layout.orders[0]
        if filters.n_lags <= longest or order.degree > 1:
            return fit
        weights = np.zeros((len(fit.readouts), filters.width))
        weights[:, order.variables] = [readout.coefs[order.span] for readout in fit.readouts]
        parts = np.hsplit(weights, np.cumsum(filters.widths)[:-1])
        unseen = sum(
            np.sum((part @ basis.impulse_responses(filters.n_lags)[:, longest:]) ** 2, axis=1)
            for part, basis in zip(parts, filters.bases, strict=True)
        )
        return replace(fit, errors=fit.errors + self.pilot.n_rows * unseen)

    def error_of(self, filters: InputFilters) -> float:
        return self.scorer.score(self.ridge_fit(filters), filters).error

    def _with_pole(self, filters: InputFilters, indexes: list[int], pole: complex) -> InputFilters:
        for index in indexes:
            basis = cast(Recursive, filters.bases[index])
            filters = filters.with_basis(index, basis.with_pole(pole))
        return filters

    def _error_at(self, filters: InputFilters, indexes: list[int], pole: complex) -> float:
        if not indexes:
            return 0.0
        trial = self._with_pole(filters, indexes, pole)
        is_allowed = all(is_short(trial.bases[i]) for i in indexes)
        return self.error_of(trial) if is_allowed else np.inf

    def refined(self) -> InputFilters:
        filters = self.rough()
        indexes = self._automatic
        # The first inputs' poles are chosen again once the others have theirs.
        for index in indexes + indexes[: min(len(indexes) - 1, 3)]:
            search = best_complex if cast(Recursive, filters.bases[index]).rings else best_real
            error = cache(partial(self._error_at, filters, [index]))
            filters = self._with_pole(filters, [index], search(error, self.slowest))
        return filters


def is_short(basis: Basis) -> bool:
    """Whether automatic functions are within the limit on their reach."""
    return basis.reach - basis.dead_time <= MAX_REACH
