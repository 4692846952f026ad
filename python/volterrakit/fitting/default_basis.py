"""Choosing the default basis: its kind, its poles, its dead times and its sizes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from volterrakit import _core
from volterrakit.base import packed
from volterrakit.base.caching import cached
from volterrakit.bases.recursive import Kautz, Laguerre, Recursive, Unchosen
from volterrakit.fitting.basis_search import MARGINS, BasisConstraints, BasisSearch, is_short
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.noise import CRITICAL_DEVIANCE, DECISIVE, Noise, adjusted_deviance
from volterrakit.fitting.onset import find_onsets
from volterrakit.fitting.poles import (
    best_complex,
    best_real,
    coarse_real,
    linear_poles,
    pole_size,
    pole_speed,
)
from volterrakit.fitting.ridge import RidgeFit
from volterrakit.fitting.training import Training
from volterrakit.system.filters import InputFilters

# Functions at orders 1 and 2. Poles are compared at TRIAL, and the winners climb the ladder.
LADDER = [(2, 2), (4, 4), (8, 8), (12, 10), (16, 12), (24, 16), (32, 20), (48, 24)]
TRIAL, ROUGH = (12, 6), (8, 4)
# Many inputs share this many functions at order 2 of those trials.
TRIAL_FUNCTIONS = 14
# The most terms of one order, for each input and in all.
ORDER_TERMS, MOST_ORDER_TERMS = 300, 1500
# The states of the linear models whose poles are tried.
STATE_COUNTS = (2, 4, 6, 8)
# More inputs than these share their poles.
N_OWN_POLES = 8
N_WINDOWS = 3


@dataclass(frozen=True)
class BasisCandidate:
    """For each input, its poles and its dead time; and the functions at orders 1 and 2."""

    poles: tuple[tuple[complex, ...], ...]
    dead_times: tuple[int, ...]
    sizes: tuple[int, int]

    def shared(self, *poles: complex) -> Self:
        return replace(self, poles=(poles,) * len(self.poles))

    def bases(self, order: int) -> tuple[Recursive, ...]:
        sizes = sizes_by_order(self.sizes, order, len(self.poles))
        pairs = zip(self.poles, self.dead_times, strict=True)
        return tuple(
            Laguerre(sizes, poles[0].real, dead_time)
            if len(poles) == 1 and not poles[0].imag
            else Kautz(sizes, [pole if pole.imag else pole.real for pole in poles], dead_time)
            for poles, dead_time in pairs
        )


def sizes_by_order(rung: tuple[int, int], order: int, n_inputs: int) -> list[int]:
    """Each input's functions at each order. Higher orders get fewer, since their terms multiply."""
    sizes = [rung[0]]
    budget = min(ORDER_TERMS * n_inputs, MOST_ORDER_TERMS)
    for q in range(2, order + 1):
        size = min(sizes[-1], rung[1] if q == 2 else max(8, round(0.65 * sizes[-1])))
        while size > 2 and packed.n_tuples(size * n_inputs, q) > budget:
            size -= 1
        sizes.append(size)
    return sizes


def search_for(
    training: Training, constraints: BasisConstraints, advance: Callable[[float], None]
) -> BasisSearch:
    kind = DefaultSearch if isinstance(training.filters.bases[0], Unchosen) else BasisSearch
    return kind(training, constraints, advance)


class DefaultSearch(BasisSearch):
    def __init__(
        self, training: Training, constraints: BasisConstraints, advance: Callable[[float], None]
    ) -> None:
        self.onsets = find_onsets(training)
        self.fit = cached(self._fit)
        self.noises = cached(self._noises)
        super().__init__(training, constraints, advance, self.onsets)

    def rough(self) -> InputFilters:
        return self._filters(min(map(self._coarse, self._starts(ROUGH)), key=self.error))

    def set_levels(self, levels: Levels | None) -> None:
        super().set_levels(levels)
        self.fit.cache_clear()

    def refined(self) -> InputFilters:
        starts = [self._coarse(start) for start in self._starts(TRIAL)]
        real = self._first_best([self._refined(start) for start in starts])
        finalists = [
            real,
            self._first_best(
                [c for start in starts for c in self._rational(start, STATE_COUNTS[:2])]
            ),
        ]
        if self.constraints.order > 1 and self._is_mostly_nonlinear(real):
            # With no linear part there are no poles to find, so one is searched for.
            small = replace(real, sizes=(4, 4))
            pole = best_complex(lambda pole: self.error(small.shared(pole)), self.slowest)
            finalists.append(real.shared(pole))
        best = self._first_best(
            [self._sized(self._shortened(self._pruned(each))) for each in finalists]
        )
        # With the nonlinear part of the output known, weaker poles stand out.
        rivals = [replace(c, sizes=best.sizes) for c in self._rational(best, STATE_COUNTS, True)]
        if (rival := self._first_best([best, *rivals])) is not best:
            best = self._first_best([best, self._sized(self._pruned(rival))])
        if any(best.dead_times):
            # A shorter dead time may pay only with more functions.
            larger = next((rung for rung in LADDER if rung > best.sizes), best.sizes)
            rival = self._shortened(replace(best, sizes=larger))
            best = (
                self._first_best([best, self._sized(rival)])
                if rival.dead_times != best.dead_times
                else best
            )
        if all(len(poles) == 1 and not poles[0].imag for poles in best.poles):
            best = self._quickened(self._refined(best))
        filters = self._filters(self._own_poles(best))
        if self.constraints.sizes_by_order:
            return filters
        return replace(
            filters, bases=tuple(b.set_params(n_functions=b.size) for b in filters.bases)
        )

    def _starts(self, sizes: tuple[int, int]) -> list[BasisCandidate]:
        """With no dead time, and with one just short of each input's onset."""
        late = tuple(onset - 2 if onset > 3 else 0 for onset in self.onsets)
        sizes = sizes[0], min(sizes[1], max(2, TRIAL_FUNCTIONS // len(late)))
        return [
            BasisCandidate(((0j,),) * len(late), each, sizes)
            for each in dict.fromkeys([(0,) * len(late), late])
        ]

    def _coarse(self, start: BasisCandidate) -> BasisCandidate:
        return start.shared(coarse_real(lambda pole: self.error(start.shared(pole)), self.slowest))

    def _refined(self, start: BasisCandidate) -> BasisCandidate:
        near = start.poles[0][0].real
        return start.shared(
            best_real(lambda pole: self.error(start.shared(pole)), self.slowest, near)
        )

    def _quickened(self, best: BasisCandidate) -> BasisCandidate:
        """Past the longest record nothing decides a kernel, so the fastest of equal poles wins."""
        if self._filters(best).n_lags <= self.training.lengths.max():
            return best
        speeds = pole_speed(best.poles[0][0].real) - np.arange(3, 0, -0.5)
        return self._first_best([*(best.shared(pole_size(s)) for s in speeds[speeds > 0]), best])

    def _own_poles(self, best: BasisCandidate) -> BasisCandidate:
        """Lets each of a few inputs swap the shared poles for a real one of its own."""
        n_inputs = len(best.poles)
        small = 8, max(1, 8 // n_inputs)
        for index in range(n_inputs if 1 < n_inputs <= N_OWN_POLES else 0):

            def own(
                pole: complex, base: BasisCandidate = best, index: int = index
            ) -> BasisCandidate:
                return replace(base, poles=(*base.poles[:index], (pole,), *base.poles[index + 1 :]))

            def error(pole: complex) -> float:
                return self.error(replace(own(pole), sizes=small))

            # Only a pole that pays with few functions is worth a trial with all of them.
            pole = coarse_real(error, self.slowest)
            gain = self.error(replace(best, sizes=small)) - error(pole)
            if gain * self.pilot.n_rows > CRITICAL_DEVIANCE:
                best = self._first_best([best, own(pole)])
        return best

    def _rational(
        self, start: BasisCandidate, counts: Sequence[int], cleans: bool = False
    ) -> Iterator[BasisCandidate]:
        """Kautz functions on the poles of linear models. A first pole at 0 allows a direct path."""
        pilot = self.scorer
        filters = self._filters(start)
        excerpt, units = pilot.sample, pilot.output_units
        y = (excerpt.y - units.centre) / units.scale
        if cleans and self.fit(start) and self.constraints.order > 1:
            readouts = cast(RidgeFit, self.fit(start)).readouts
            is_higher = np.r_[False, readouts[0].layout.term_degrees > 1]
            higher = [
                (replace(each, coefs=each.coefs * is_higher).compile(), 0.0, 1.0)
                for each in readouts
            ]
            nonlinear = np.empty(y.shape)
            _core.Predictor(filters.compiled, higher).predict(excerpt.x, nonlinear, excerpt.threads)
            y -= nonlinear
        counts = [count for count in counts if 60 * count < pilot.n_rows]
        for own in y.T[:3]:
            known = np.flatnonzero(np.isfinite(own))
            values = own[known, None]
            values = (
                pilot.levels.removed(pilot.sample.origins[known], values)
                if pilot.levels
                else values
            )
            filled = replace(
                excerpt, y=np.interp(np.arange(len(own)), known, values[:, 0])[:, None]
            )
            for poles in linear_poles(
                filled, filters, counts, 0.0 if cleans else start.poles[0][0].real, self.slowest
            ):
                size = 1 + sum(1 + bool(pole.imag) for pole in poles)
                yield replace(start, sizes=(max(TRIAL[0], 2 * size), max(TRIAL[1], size))).shared(
                    0j, *poles
                )
        yield start

    def _is_mostly_nonlinear(self, candidate: BasisCandidate) -> bool:
        """Whether a linear model explains nothing, or under half of what the nonlinear one does."""
        filters = self._filters(candidate)
        errors = (
            self.scorer.fit(filters, self.layout(filters).keep([1])).error,
            self.error(candidate),
        )
        linear, both = 1 - np.exp(errors)
        return bool(linear < max(both / 2, CRITICAL_DEVIANCE / self.pilot.n_rows))

    def _pruned(self, best: BasisCandidate) -> BasisCandidate:
        """Without the poles that the linear model had no use for."""
        for pole in best.poles[0][1:]:
            if len(others := [own for own in best.poles[0] if own != pole]) > 1:
                best = self._first_best([best.shared(*others), best])
        return best

    def _shortened(self, best: BasisCandidate) -> BasisCandidate:
        """The best of some dead times. The shortest of equals wins, since it cuts nothing off."""
        if not any(best.dead_times):
            return best
        times = [tuple(max(0, onset - margin) for onset in self.onsets) for margin in MARGINS[::-1]]
        return self._first_best([replace(best, dead_times=each) for each in dict.fromkeys(times)])

    def _sized(self, best: BasisCandidate) -> BasisCandidate:
        """Climbs the ladder until two rungs in a row gain nothing."""
        rungs = [replace(best, sizes=rung) for rung in LADDER[2 * self.constraints.is_penalised :]]
        rungs = [rung for rung in rungs if self._is_allowed(rung)] or [
            replace(best, sizes=LADDER[0])
        ]
        best = rungs[0]
        n_idle = 0
        for rung in rungs[1:]:
            best = self._first_best([best, rung])
            if (n_idle := 0 if best is rung else n_idle + 1) == 2:
                break
        return best

    def _is_allowed(self, candidate: BasisCandidate) -> bool:
        filters = self._filters(candidate)
        # Without a penalty, the rows must also be enough for the terms.
        most = min(
            self.constraints.most_terms,
            np.inf if self.constraints.is_penalised else self.pilot.n_rows / 2,
        )
        fits = (
            filters.width <= self.constraints.most_functions
            and self.layout(filters).n_terms <= most
        )
        return fits and all(map(is_short, filters.bases))

    def _first_best(self, candidates: Sequence[BasisCandidate]) -> BasisCandidate:
        """The first that the best does not surely beat."""
        best = min(candidates, key=self.error)
        n_rows = self.pilot.n_rows

        def is_beaten(other: BasisCandidate) -> bool:
            if (
                not (
                    gain := n_rows * (self.error(other) - self.error(best)) if other != best else 0
                )
                > CRITICAL_DEVIANCE
            ):
                return False
            if gain > DECISIVE * n_rows:
                return True
            pairs = zip(self.noises(best), self.noises(other), strict=True)
            return max(adjusted_deviance(gain, *pair, n_rows) for pair in pairs) > CRITICAL_DEVIANCE

        return next(candidate for candidate in candidates if not is_beaten(candidate))

    def _noises(self, candidate: BasisCandidate) -> list[Noise]:
        pilot = self.scorer
        fit = cast(RidgeFit, self.fit(candidate))
        residuals = pilot.centred(pilot.residuals(self._filters(candidate), fit.readouts))
        return [Noise.of(own, pilot.sample.times) for own in residuals.T]

    def _filters(self, candidate: BasisCandidate) -> InputFilters:
        return replace(self.filters, bases=candidate.bases(self.constraints.n_orders))

    def error(self, candidate: BasisCandidate) -> float:
        return fit.error if (fit := self.fit(candidate)) else np.inf

    def _fit(self, candidate: BasisCandidate) -> RidgeFit | None:
        filters = self._filters(candidate)
        return self.ridge_fit(filters) if all(map(is_short, filters.bases)) else None


def basis_for_windows(
    training: Training, constraints: BasisConstraints, advance: Callable[[float], None]
) -> InputFilters:
    """Of the bases that suit a few windows, the one that suits them all best.

    A fit to the whole record would miss a kernel that changes its sign.
    """
    searches = [search_for(window, constraints, advance) for window in training.windows(N_WINDOWS)]
    return min(
        (search.best() for search in searches),
        key=lambda filters: sum(search.ridge_fit(filters).error for search in searches),
    )
