"""Training a large network in rounds of doubling length, for as long as held-out error falls.

References
----------
Loshchilov and Hutter, *SGDR: stochastic gradient descent with warm restarts* (2017).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from volterrakit.base.arguments import Floats
from volterrakit.base.warn import warn
from volterrakit.fitting.noise import noises_of
from volterrakit.fitting.nuisance import subtract_levels
from volterrakit.fitting.onset import clear_lags
from volterrakit.fitting.selection import Score, log_error
from volterrakit.fitting.training import Training
from volterrakit.state_space.assembly import TrainedLoop, pole_limit, resting_inputs
from volterrakit.state_space.batch import START_ROWS, Batch, autocorrelation_time, mean_square
from volterrakit.state_space.large import start
from volterrakit.state_space.large.descent import descend
from volterrakit.state_space.large.gradients import Gradients
from volterrakit.state_space.large.pool import Pool
from volterrakit.state_space.search import (
    ERROR_FLOOR,
    FAR_BEHIND,
    MOST_PARAMETERS,
    MOST_STATES,
    MOST_UNITS,
    LoopSizes,
)
from volterrakit.state_space.searches import Searches
from volterrakit.state_space.stability import is_stable
from volterrakit.system.dynamics import MAX_STATES, Dynamics

# A record is long from this many rows.
LONG_ROWS = 20_000
# The states that are added to the linear model's, and the fewest units.
N_SPARE_STATES, LEAST_UNITS = 16, 32
# Sizes that are not given leave at least this many measured values for each weight.
VALUES_PER_WEIGHT = 8
# The first round's rate, and the share of it that each later one keeps.
RATE, RATE_DECAY = 0.01, 0.4
FIRST_STEPS, MOST_STEPS, N_RETRIES = 500, 7000, 4
# Further rounds are not expected to lower the first one's error this many times.
HOPELESS = 5.0
# In multiply-adds, at an effort of 1.
BUDGET = 1e12
# Training ends with a round that gains under this much, in the log of the error.
LEAST_GAIN = 0.1
# Gradients in float32 get no nearer than this share of the output's power.
GRADIENT_FLOOR = 1e-4


def n_weights(n_states: int, n_units: int, n_inputs: int, n_outputs: int) -> int:
    n_linear = n_states + n_inputs + 1
    return (n_states + n_outputs) * (n_linear + n_units) + n_units * n_linear


def is_past_the_search(sizes: LoopSizes) -> bool:
    return (sizes.n_states or 0) > MOST_STATES or (sizes.n_units or 0) > MOST_UNITS


def is_large(dynamics: Dynamics) -> bool:
    """Whether its training is to go on by gradients."""
    if dynamics.n_units:
        return all(np.array_equal(curve, start.SIGMOID) for curve in dynamics.curves)
    is_plain = dynamics.gain is None and not dynamics.n_integrators
    return is_plain and len(dynamics.flat) > MOST_PARAMETERS


@dataclass(frozen=True, eq=False)
class _Trained:
    dynamics: Dynamics
    losses: tuple[float, ...]
    # On the held-out rows.
    errors: Floats
    score: Score


@dataclass(eq=False)
class LargeTrainer:
    searches: Searches
    training: Training
    holds_ends: bool = False

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.searches.seed)

    @cached_property
    def _sample(self) -> Batch:
        levelled = subtract_levels(self.training)
        return start.spread_sample(Batch.sampled(levelled, start.LINEAR_ROWS))

    @cached_property
    def _linear(self) -> Dynamics:
        sizes = self.searches.sizes
        n_spare = 0 if sizes.n_units == 0 else N_SPARE_STATES
        most = sizes.n_states or self._affordable_states()
        most -= min(n_spare, most // 2)
        return start.linear_start(self._sample, max(1, most), pole_limit(self.training))

    def _weights(self, n_states: int, n_units: int) -> int:
        samples = self.training.samples
        return n_weights(n_states, n_units, samples.n_inputs, samples.n_outputs)

    def _is_affordable(self, n_states: int, n_units: int) -> bool:
        n_values = self.training.n_rows * self.training.samples.n_outputs
        return VALUES_PER_WEIGHT * self._weights(n_states, n_units) <= n_values

    def _affordable_states(self) -> int:
        n_units = self.searches.sizes.n_units
        n_units = LEAST_UNITS // 2 if n_units is None else n_units
        affordable = (n for n in range(1, MAX_STATES + 1) if self._is_affordable(n, n_units))
        return max(affordable, default=1)

    @property
    def is_needed(self) -> bool:
        """Whether the sizes, or else the linear dynamics alone, are too large for the search."""
        sizes = self.searches.sizes
        if is_past_the_search(sizes) or self.training.n_rows < LONG_ROWS:
            return is_past_the_search(sizes)
        if sizes.n_states is not None:
            n_units = sizes.n_units or 0
            return n_units > 0 and self._weights(sizes.n_states, n_units) > MOST_PARAMETERS
        if sizes.n_units == 0:
            return len(self._linear.flat) > MOST_PARAMETERS
        return sizes.n_units is None and self._linear.n_states > MOST_STATES

    def or_small(self, search: Callable[[Searches], TrainedLoop]) -> TrainedLoop:
        """The small network that `search` finds, unless a large one is clearly better.

        A first round of the large one sets a mark, and a search that stays far behind ends early.
        They are compared on later rows, since a large network can follow a sweep as a function of
        time.
        """
        is_open = self.searches.sizes == LoopSizes(None, None) and self.training.n_rows >= LONG_ROWS
        if not (is_open and self._leaves_response(self._linear)):
            return search(self.searches)
        self.holds_ends = True
        begun = self._in_rounds(self._first(), 0.0, 0)
        warm_start = self.searches.warm_start
        rival = min(warm_start.rival, np.exp(begun.score.error))
        small = search(replace(self.searches, warm_start=replace(warm_start, rival=rival)))
        if small.losses[-1] < GRADIENT_FLOOR and small.dynamics.gain is None:
            return small
        if small.levels is self.training.levels:
            return self._challenged(small, begun)
        again = LargeTrainer(self.searches, replace(self.training, levels=small.levels), True)
        return again._challenged(small, None)

    def _challenged(self, small: TrainedLoop, begun: _Trained | None) -> TrainedLoop:
        begun = begun or self._in_rounds(self._first(), 0.0, 0)
        dynamics = small.without_gain().dynamics
        to_beat = self._assessed(dynamics, ()).score
        mark = min(self.searches.warm_start.rival, np.exp(to_beat.error))
        is_hopeful = begun.score.error < log_error(HOPELESS * mark)
        if not (is_hopeful and (begun.score.beats(to_beat) or self._leaves_response(dynamics))):
            return small
        best = self._or_linear(self._in_rounds(begun, mark, 1))
        if not best.score.beats(to_beat):
            return small
        return LargeTrainer(self.searches, self.training).resumed(self._loop(best))

    def fit(self) -> TrainedLoop:
        first = self._first()
        best = self._in_rounds(first, np.inf, 0)
        if best is first and self.searches.sizes.n_units:
            warn(
                "No stable network was better than the linear start, so the units have no effect. "
                "Try fewer units, or another random_state.",
                ConvergenceWarning,
            )
        return self._loop(self._or_linear(best))

    def resumed(self, loop: TrainedLoop) -> TrainedLoop:
        straight = start.straightened(loop.dynamics, self._sample)
        self._linear = straight.stabilised(pole_limit(self.training))
        first = self._assessed(loop.dynamics, loop.losses)
        return self._loop(self._in_rounds(first, np.inf, 1))

    def _leaves_response(self, dynamics: Dynamics) -> bool:
        """Whether the input foretells the errors or their size, and gradients could lower them."""
        sample = self._sample
        starts = sample.starts(dynamics, GRADIENT_FLOOR, START_ROWS)
        errors = sample.errors(dynamics, starts)
        if not GRADIENT_FLOOR < mean_square(errors) < np.inf:
            return False
        lags = clear_lags(sample.v, np.hstack([errors, abs(errors)]), self.training.work)
        return any(map(len, lags))

    def _first(self) -> _Trained:
        sizes = self.searches.sizes
        n_states = sizes.n_states
        if n_states is None:
            n_states = self._linear.n_states + (0 if sizes.n_units == 0 else N_SPARE_STATES)
        n_units = sizes.n_units
        if n_units is None:
            counts = range(LEAST_UNITS // 2, max(LEAST_UNITS, n_states) + 1, 8)
            affordable = (count for count in counts if self._is_affordable(n_states, count))
            n_units = max(affordable, default=counts[0])
        longest = self._pool.length / 2
        wide = start.widened(self._linear, self._sample, n_states, n_units, longest, self.rng)
        return self._assessed(wide, ())

    def _or_linear(self, best: _Trained) -> _Trained:
        """The units may only have helped the linear part along."""
        if self.searches.sizes.n_units is not None:
            return best
        straight = start.straightened(best.dynamics, self._sample).stabilised(self._pool.slowest)
        linear = self._in_rounds(self._assessed(straight, ()), 0.0, 0)
        if best.score.beats(linear.score):
            return best
        return replace(linear, losses=(*best.losses, *linear.losses))

    def _in_rounds(self, best: _Trained, rival: float, first_round: int) -> _Trained:
        """The best stable network, once a round gains little or leaves it far behind `rival`.

        Training goes on through an unstable one, which is mostly one that is half trained.
        """
        pool = self._pool
        gradients = Gradients(pool.fitted, best.dynamics, pool.length, pool.run_in, self.rng)
        budget = self.searches.warm_start.effort * BUDGET
        n_left = int(np.clip(budget / gradients.cost, FIRST_STEPS, MOST_STEPS))
        rests = resting_inputs(self.training)
        n_steps = FIRST_STEPS * 2**first_round
        rate = RATE * RATE_DECAY**first_round
        first = current = best
        n_retries = N_RETRIES
        while True:
            n_steps = n_steps if 2 * n_steps < n_left else max(n_left, FIRST_STEPS // 2)
            n_left -= n_steps
            with np.errstate(all="ignore"):
                dynamics, losses = descend(
                    current.dynamics, gradients, n_steps, rate, pool.slowest, self.searches.advance
                )
                trial = self._assessed(dynamics, (*current.losses, *losses))
                is_better = trial.score.error < best.score.error
                if is_better and is_stable(dynamics, self._sample.v, pool.fitted.y, rests):
                    best = trial
            gain = current.score.error - trial.score.error
            current = trial if gain > 0 else current
            is_behind = current.score.error > log_error(FAR_BEHIND * rival)
            if gain > LEAST_GAIN and n_left > 0 and not is_behind:
                n_steps *= 2
                rate *= RATE_DECAY
            elif n_retries and best.score.error > current.score.error + LEAST_GAIN:
                n_retries -= 1
                n_left = 0
            elif current is first and gain < -LEAST_GAIN and n_retries == N_RETRIES:
                # The rate was too high for so good a start.
                n_retries -= 1
                rate *= RATE_DECAY**2
            else:
                return best

    @cached_property
    def _pool(self) -> Pool:
        return Pool.of(self.training, self._linear, self.holds_ends)

    def _assessed(self, dynamics: Dynamics, losses: tuple[float, ...]) -> _Trained:
        held = self._pool.held
        known = held.is_known
        errors = held.errors(dynamics, np.zeros((len(held.spans), dynamics.n_states)))[known]
        score = Score(
            log_error(mean_square(errors)),
            len(errors),
            lambda: noises_of(errors, held.times[known]),
        )
        return _Trained(dynamics, losses, errors, score)

    def _loop(self, best: _Trained) -> TrainedLoop:
        error = max(float(np.mean(best.errors**2)), ERROR_FLOOR)
        dynamics = start.by_importance(best.dynamics, self._sample)
        noise = error * autocorrelation_time(best.errors)
        return TrainedLoop(dynamics, best.losses or (error,), noise, self.training.levels)
