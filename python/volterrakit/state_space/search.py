"""Growing a network from a linear model, one move at a time, while held-out error falls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from volterrakit.base.arguments import Floats
from volterrakit.base.work import Work
from volterrakit.fitting.levels import Levels
from volterrakit.fitting.noise import CRITICAL_DEVIANCE
from volterrakit.signals import runs as rows
from volterrakit.signals.runs import Runs
from volterrakit.state_space.batch import Batch, autocorrelation_time, mean_square
from volterrakit.state_space.guards import is_stable
from volterrakit.state_space.moves import (
    with_a_unit_unfiltered,
    with_finer_curves,
    with_new_states,
    with_new_unit,
    without_a_state,
    without_a_unit,
)
from volterrakit.state_space.objective import Fit, Objective
from volterrakit.state_space.subspace import subspace_fit
from volterrakit.state_space.tidy import tidied
from volterrakit.system.feedback.dynamics import MAX_STATES, MAX_UNITS

LINEAR_SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
# In the log of the error: a linear model this near the best will do, and a move must gain this.
LINEAR_TIE, LEAST_GAIN = 0.05, 0.03
# A linear fit may miss this many states. To be believed, they must gain this much.
MOST_HIDDEN, CLEAR_GAIN = 3, 0.25
# The units that a fresh start adds.
RESTART_UNITS = 2
# Errors are white, and so near the noise, if fewer rows than this are worth one.
WHITE = 1.2
# Candidates race for so many steps, after which so many go on.
ROUNDS = ((6, 3), (8, 2), (12, 1))
# All but the last heat are run on this many rows.
ROUND_ROWS = 4000
N_UNIT_CANDIDATES = 5
# The steps between tidyings, and the gain per step at which a descent ends.
ROUND_STEPS, TOLERANCE = 20, 1e-3
POLISH_STEPS = 60
# A parameter's price counts at most this many rows as one.
MOST_AUTOCORRELATION_TIME = 15
# A slow pole that buys nothing drifts later, so each factor e in its time constant costs this.
SLOWNESS_PRICE = 0.03
# Errors below this share of the output's power count as equal.
ERROR_FLOOR = 1e-12
# The rows that set the state when a whole record is simulated.
START_ROWS = 50
# The search adds nothing past this many parameters.
MOST_PARAMETERS = 700
# It tries no more moves once it has spent this many multiply-adds, times its `effort`.
BUDGET = 1e11
# After a third of that, it ends if its error is still this many times a rival's.
FAR_BEHIND = 2.0


@dataclass(frozen=True)
class Sizes:
    """None is automatic."""

    n_states: int | None
    n_units: int | None

    @property
    def is_fixed(self) -> bool:
        return None not in (self.n_states, self.n_units)


@dataclass(frozen=True, eq=False)
class ScoredFit:
    fit: Fit
    # The mean squared error on held-out rows, and what candidates are compared by.
    held_error: float
    score: float
    # The variance that one row's error counts with.
    noise: float


_score = attrgetter("score")


@dataclass(eq=False)
class Search:
    """Fits to the stretches `spans` of `whole`, without its `held` rows, and scores on those."""

    whole: Batch
    spans: Runs
    held: Runs
    sizes: Sizes
    slowest: float
    # The inputs at which the network must settle.
    rests: Floats
    rng: np.random.Generator
    work: Work
    advance: Callable[[float], None]
    # The records whose levels are fitted again as the network improves.
    levels: Levels | None = None
    # An error that is not worth going below.
    floor: float = ERROR_FLOOR

    effort: float = 1.0
    spent: float = 0.0
    # An error that another model has reached.
    rival: float = np.inf

    def __post_init__(self) -> None:
        batch = self.whole.without(self.held).take(self.spans)
        self.objective = Objective(batch, self.slowest, self.work, self._spend)
        share = min(1, ROUND_ROWS / len(batch.x))
        firsts = batch.spans[:, 0]
        lengths = np.ceil(share * rows.lengths(batch.spans)).astype(np.int64)
        self.brief = replace(
            self.objective, batch=batch.take(np.column_stack([firsts, firsts + lengths]))
        )

    def _spend(self, cost: float) -> None:
        self.spent += cost
        self.advance(1)

    def run(self) -> ScoredFit:
        smallest, *larger = self.linear_models()
        if (wanted := self.sizes.n_units) == 0:
            return self.pruned(self.grown(smallest))
        first = self.polished(self.successive_halving(self._units(smallest.fit)))
        # Distortion hides states from a linear fit, so larger ones get a unit too.
        for linear in larger if wanted or first.noise > WHITE * first.held_error else []:
            if linear.fit.dynamics.n_states <= first.fit.dynamics.n_states + MOST_HIDDEN:
                rival = self.polished(self.successive_halving(self._units(linear.fit)))
                first = rival if rival.score < first.score - CLEAR_GAIN else first
        best = self._forced(smallest, first) if wanted or self._pays(first, smallest) else smallest
        while best.fit.dynamics.n_units < (wanted or 0):
            best = self._forced(best, self.polished(self.successive_halving(self._units(best.fit))))
        return self.pruned(self.grown(best))

    def linear_models(self) -> list[ScoredFit]:
        """The smallest that is nearly the best, and the next two sizes."""
        found: list[ScoredFit] = []
        for size in LINEAR_SIZES if self.sizes.n_states is None else [self.sizes.n_states]:
            is_too_large = 2 * size * (1 + self.whole.x.shape[1]) > self.n_rows / 3
            if found and (is_too_large or size > self._most_states):
                break
            fit = subspace_fit(self.objective.batch, size, self.slowest)
            fit = self.descend(
                replace(fit, losses=found[-1].fit.losses if found else ()), ROUND_STEPS
            )
            if found and fit.losses[-1] > 1.1 * (last := found[-1].fit).losses[-1]:
                grown = with_new_states(last, size - last.dynamics.n_states, self.rng)[1]
                fit = self.descend(grown, ROUND_STEPS)
            found.append(self.judge(fit))
            least = min(map(_score, found))
            chosen = next(i for i, each in enumerate(found) if each.score <= least + LINEAR_TIE)
            if len(found) - chosen > 2 - (size >= 8) and size >= 4:
                break
        return found[chosen : chosen + 3]

    def grown(self, best: ScoredFit) -> ScoredFit:
        """Takes the best move, until neither it nor the one after it gains."""
        current = best
        n_idle = 0
        while n_idle < 2 and best.held_error > self.floor:
            if self.spent > self.effort * BUDGET / 3 and best.held_error > FAR_BEHIND * self.rival:
                break
            if self.levels and current is best:
                current = best = self.relevelled(best)
            moves = []
            for fits in filter(None, self._moves(current.fit)):
                moves.append(self.successive_halving(fits))
                # The moves come cheapest first, so a clear gain ends the round.
                if moves[-1].score < best.score - CLEAR_GAIN:
                    break
            if not np.isfinite(min(map(_score, moves), default=np.inf)):
                break
            # The earliest of equals is the simplest.
            least = min(map(_score, moves))
            current = self.polished(next(m for m in moves if m.score < least + LEAST_GAIN))
            best, n_idle = (current, 0) if self._pays(current, best) else (best, n_idle + 1)
            # Near the noise, or with only knots to add, a second move has nothing to find.
            n_idle += n_idle and (self.sizes.is_fixed or best.noise < WHITE * best.held_error)
        return best

    def restart_larger(self, best: ScoredFit) -> ScoredFit:
        """Starts again with several more states and units, which may pay only together."""
        dynamics = best.fit.dynamics
        has_sizes = self.sizes != Sizes(None, None)
        sizes = Sizes(dynamics.n_states + MOST_HIDDEN, dynamics.n_units + RESTART_UNITS)
        is_large = (
            len(dynamics.flat) > MOST_PARAMETERS / 4 or dynamics.n_units + RESTART_UNITS > MAX_UNITS
        )
        if has_sizes or is_large or not dynamics.n_units or best.noise < WHITE * best.held_error:
            return best
        rival = replace(self, sizes=sizes, spent=0).run()
        return self.pruned(rival) if self._pays(rival, best) else best

    def pruned(self, best: ScoredFit) -> ScoredFit:
        """Without the states and the units that the descent no longer needs."""
        least = best.score
        while True:
            trials = (self.judge(self.descend(fit, ROUND_STEPS)) for fit in self._smaller(best.fit))
            if not (found := next((t for t in trials if t.score < least + LEAST_GAIN / 2), None)):
                return best
            best = found
            least = min(least, found.score)

    def _smaller(self, fit: Fit) -> Iterator[Fit]:
        if self.sizes.n_states is None and fit.dynamics.n_states:
            smaller = without_a_state(fit)
            yield replace(smaller, dynamics=smaller.dynamics.stabilised(self.slowest))
        if self.sizes.n_units is None and fit.dynamics.n_units > 1:
            yield from (without_a_unit(fit, unit) for unit in range(fit.dynamics.n_units))

    def _moves(self, fit: Fit) -> Iterator[list[Fit]]:
        dynamics, sizes = fit.dynamics, self.sizes
        if len(dynamics.flat) > MOST_PARAMETERS or dynamics.n_parameters > self.n_rows / 3:
            return
        # Finer curves cost little, so they are tried whatever has been spent.
        yield (
            with_finer_curves(fit, self.objective.batch)
            if self.spent < 2 * self.effort * BUDGET
            else []
        )
        if self._has_budget:
            yield with_a_unit_unfiltered(fit, self.objective.batch)
        room = self._most_states - dynamics.n_states if sizes.n_states is None else 0
        if room > 0 and self._has_budget:
            yield with_new_states(fit, 1, self.rng)
        if sizes.n_units is None and dynamics.n_units < MAX_UNITS and self._has_budget:
            yield self._units(fit)
        if room > 1 and self._has_budget:
            yield with_new_states(fit, 2, self.rng)

    @property
    def _most_states(self) -> int:
        """Each stretch has its own starting state, which must not be able to explain it all."""
        return min(MAX_STATES, self.n_rows // len(self.spans) // 3)

    @property
    def _has_budget(self) -> bool:
        return self.spent < self.effort * BUDGET

    def _units(self, fit: Fit, count: int = N_UNIT_CANDIDATES) -> list[Fit]:
        return with_new_unit(fit, self.objective.batch, self.rng, count)

    def _forced(self, best: ScoredFit, grown: ScoredFit) -> ScoredFit:
        """A unit that was asked for, and that misbehaves, is kept without any effect."""
        if np.isfinite(grown.score):
            return grown
        idle = self._units(best.fit, 1)[0]
        idle.dynamics.matrix[:, -1] = 0
        return replace(best, fit=idle)

    def _pays(self, larger: ScoredFit, smaller: ScoredFit) -> bool:
        chance = CRITICAL_DEVIANCE / (self.n_rows + rows.count(self.held))
        gain = smaller.score - larger.score
        return gain > max(LEAST_GAIN, chance) and larger.held_error < smaller.held_error

    @property
    def n_rows(self) -> int:
        return int(np.count_nonzero(self.objective.batch.is_known))

    def successive_halving(self, fits: Sequence[Fit]) -> ScoredFit:
        for n_steps, n_kept in ROUNDS:
            if n_kept > 1 and len(fits) == 1:
                continue
            objective = self.brief if n_kept > 1 else self.objective
            finalists = [descend(objective, fit, n_steps, TOLERANCE, self.floor) for fit in fits]
            fits = sorted(finalists, key=lambda fit: fit.losses[-1])[:n_kept]
        return min(map(self.judge, finalists), key=_score)

    def polished(self, best: ScoredFit) -> ScoredFit:
        return min(best, self.judge(self.descend(best.fit, POLISH_STEPS)), key=_score)

    def descend(self, fit: Fit, n_steps: int) -> Fit:
        return descend(self.objective, fit, n_steps, TOLERANCE, self.floor)

    def judge(self, fit: Fit) -> ScoredFit:
        """The geometric mean of the training and the held-out error, raised for each parameter."""
        dynamics, batch, whole = fit.dynamics, self.objective.batch, self.whole
        errors = batch.errors(dynamics, fit.starts)
        error, tau = mean_square(errors), autocorrelation_time(errors)
        unseen = self.whole_errors(fit, error * tau)[rows.indices(self.held)]
        unseen = errors if np.isnan(unseen).all() else unseen
        # A fit can whiten its own errors by overfitting, but not those that it has not seen.
        held = mean_square(unseen)
        tau = max(tau, autocorrelation_time(unseen))
        score = np.log(max(error, self.floor) * max(held, self.floor)) / 2
        score += 2 * dynamics.n_parameters * min(tau, MOST_AUTOCORRELATION_TIME) / whole.y.size
        score -= SLOWNESS_PRICE * np.log(max(1 - dynamics.radius, 1e-9))
        is_sound = (
            np.isfinite(score)
            and dynamics.radius < 1
            and is_stable(dynamics, batch.x, whole.y, self.rests)
        )
        return ScoredFit(
            fit, held, float(score) if is_sound else np.inf, max(error, ERROR_FLOOR) * tau
        )

    def whole_errors(self, fit: Fit, noise: float) -> Floats:
        guesses = np.zeros((len(self.whole.spans), fit.dynamics.n_states))
        _, own, shared = np.intersect1d(self.whole.bounds, self.spans[:, 0], return_indices=True)
        guesses[own] = fit.starts[shared]
        if len(own) < len(guesses):
            guesses = self.whole.starts(fit.dynamics, noise, START_ROWS, guesses)
        return self.whole.errors(fit.dynamics, guesses)

    def relevelled(self, best: ScoredFit) -> ScoredFit:
        """Takes out of the outputs whatever levels this network's errors still have."""
        assert self.levels is not None
        assert self.levels.coefs is not None
        for _ in range(3):
            whole = self.whole
            errors = self.whole_errors(best.fit, best.noise)
            known = whole.is_known
            roots = np.ones((len(known), 1)) if whole.roots is None else whole.roots
            left = -errors[known] / roots[known]
            weights = roots[known, 0] ** 2
            coefs = self.levels.sums(whole.times[known], left, weights).solve(
                len(self.levels.records)
            )
            self.whole = replace(
                whole, y=whole.y - replace(self.levels, coefs=coefs).at(whole.times)
            )
            self.levels = replace(self.levels, coefs=self.levels.coefs + coefs)
            self.__post_init__()
            best = min(map(self.judge, [best.fit, self.descend(best.fit, ROUND_STEPS)]), key=_score)
        return best


def descend(
    objective: Objective, fit: Fit, n_steps: int, tolerance: float, floor: float = ERROR_FLOOR
) -> Fit:
    """In rounds. Each tidies the network, and sets the penalty from the errors that are left."""
    batch = objective.batch
    while n_steps > 0:
        errors, trace = batch.trace(fit.dynamics, fit.starts)
        if not (before := mean_square(errors)) < 1e12:
            return replace(fit, losses=(*fit.losses, np.inf))
        noise = min(max(before, ERROR_FLOOR), *fit.losses[-1:], 1) * autocorrelation_time(errors)
        tidy = tidied(fit, trace, objective.slowest)
        length = min(n_steps, ROUND_STEPS)
        if (
            fit.dynamics.n_units
            and not mean_square(batch.errors(tidy.dynamics, tidy.starts)) < 1.1 * before
        ):
            # The descent has narrowed a unit's range, to put its knots close around a kink.
            tidy = tidied(fit, trace, objective.slowest, slack=np.inf)
        fit, has_stopped = objective.descend(tidy, max(noise, ERROR_FLOOR), length, tolerance)
        # A penalty that was set for a far larger error may be what stopped it.
        if fit.losses[-1] < floor or (has_stopped and fit.losses[-1] > before / 2):
            break
        n_steps -= length
    return fit
